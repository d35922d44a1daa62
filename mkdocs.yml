site_name: pgm
site_description: One inference engine for probabilistic graphical models
use_directory_urls: false # so that the built site also opens from a folder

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
  - pymdownx.snippets: { base_path: [docs], check_paths: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., models]
          options:
            docstring_section_style: list
            extensions: [docs/stub_exports.py]
            # Docstrings leave out what the signature or a neighbouring entry already says.
            docstring_options: { warn_missing_types: false, warn_unknown_params: false }
            filters: public
            inherited_members: true
            line_length: 100
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_source: false
            show_symbol_type_toc: true

nav:
  - Home: index.md
  - Start:
      - tutorial.md
      - Worked examples: examples/index.md
      - models/gallery.md
      - guide/coming-from.md
  - The engine:
      - guide/graphs.md
      - guide/families.md
      - guide/groups.md
      - guide/inference.md
      - guide/queries.md
      - guide/frames.md
      - guide/editing.md
      - guide/decisions.md
      - guide/causes.md
      - guide/gaussian.md
      - guide/anytime.md
      - guide/approximate.md
      - guide/hidden-reals.md
      - guide/learning.md
      - guide/learning-structure.md
      - Gradients and Bayesian learning: guide/gradients.md
      - guide/bayesian.md
      - guide/structure.md
      - guide/scaling.md
  - Models:
      - models/mixtures.md
      - models/sequences.md
      - Factor and state-space models: models/factor-models.md
      - models/regression.md
      - Bayes classifiers: models/classifiers.md
      - models/neural-networks.md
      - Experts, trees and committees: models/experts.md
      - Boltzmann machines: models/boltzmann.md
      - models/belief-nets.md
  - Checking:
      - guide/verifying.md
      - guide/reductions.md
      - guide/identifiability.md
      - guide/property-testing.md
  - Files and tools:
      - reference/formats.md
      - guide/data.md
      - reference/saved-format.md
      - reference/command-line.md
      - guide/pictures.md
  - Reference:
      - reference/limits.md
      - Performance: internals/performance.md
      - reference/concepts.md
      - API:
          - pgm: reference/api.md
          - pgm.learn: reference/api-learn.md
          - Queries, files and tools: reference/api-tools.md
          - Checks: reference/api-verify.md
          - pgm_models: reference/api-models.md
      - internals/architecture.md
      - internals/contributing.md
