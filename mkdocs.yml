site_name: pgm
site_description: One inference engine for probabilistic graphical models

theme:
  name: material
  font: false # the site loads nothing from another host
  icon:
    logo: material/graph-outline
  favicon: images/gallery/gaussian_mixture.svg
  palette:
    primary: blue grey
    accent: blue
  features: [content.code.copy, navigation.footer, navigation.sections, toc.follow]
extra_css: [style.css]
extra:
  polyfills: [iframe-worker.js] # in place of the one that the offline plugin fetches
exclude_docs: |
  /*.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - admonition
  - attr_list
  - md_in_html
  - toc: { permalink: true, toc_depth: 3 }
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.snippets:
      base_path: !relative $docs_dir
      check_paths: true

plugins:
  - search
  - offline
  - mkdocstrings:
      handlers:
        python:
          paths: [., models]
          options:
            docstring_section_style: list
            extensions: [docs/api_reference.py]
            # Docstrings leave out what the signature or a neighbouring entry already says.
            docstring_options: { warn_missing_types: false, warn_unknown_params: false }
            filters: public
            inherited_members: true
            line_length: 100
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_heading: true
            show_source: false
            show_symbol_type_toc: true

nav:
  - Home: index.md
  - Start:
      - tutorial.md
      - guide/coming-from.md
      - examples/index.md
  - Build:
      - guide/graphs.md
      - guide/families.md
      - guide/groups.md
      - guide/editing.md
      - guide/data.md
      - guide/structure.md
      - guide/pictures.md
  - Ask:
      - guide/inference.md
      - guide/queries.md
      - guide/frames.md
      - guide/gaussian.md
      - guide/hidden-reals.md
      - guide/anytime.md
      - guide/approximate.md
      - guide/decisions.md
      - guide/causes.md
  - Learn:
      - guide/learning.md
      - guide/learning-structure.md
      - guide/gradients.md
      - guide/bayesian.md
      - guide/scaling.md
  - Check:
      - guide/verifying.md
      - guide/reductions.md
      - guide/property-testing.md
  - Models:
      - models/recipes.md
      - models/gallery.md
      - models/mixtures.md
      - models/sequences.md
      - models/factor-models.md
      - models/regression.md
      - models/classifiers.md
      - models/neural-networks.md
      - models/experts.md
      - models/boltzmann.md
  - Reference:
      - reference/limits.md
      - reference/command-line.md
      - reference/formats.md
      - reference/saved-format.md
      - reference/concepts.md
      - API:
          - pgm: reference/api.md
          - pgm.learn: reference/api-learn.md
          - Queries, files and tools: reference/api-tools.md
          - Checks: reference/api-verify.md
          - pgm_models: reference/api-models.md
  - Internals:
      - internals/architecture.md
      - internals/performance.md
      - internals/contributing.md
