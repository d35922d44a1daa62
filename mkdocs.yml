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
      - gallery.md
      - coming-from.md
  - The engine:
      - graphs.md
      - families.md
      - groups.md
      - inference.md
      - queries.md
      - frames.md
      - editing.md
      - decisions.md
      - causes.md
      - gaussian.md
      - approximate.md
      - learning.md
      - learning-structure.md
      - Gradients and Bayesian learning: gradients.md
      - structure.md
      - scaling.md
  - Models:
      - mixtures.md
      - sequences.md
      - Factor and state-space models: factor-models.md
      - regression.md
      - Bayes classifiers: classifiers.md
      - neural-networks.md
      - Experts, trees and committees: experts.md
      - Boltzmann machines: boltzmann.md
      - belief-nets.md
  - Checking:
      - verifying.md
      - reductions.md
      - identifiability.md
      - property-testing.md
  - Files and tools:
      - formats.md
      - data.md
      - saved-format.md
      - command-line.md
      - pictures.md
  - Reference:
      - limits.md
      - Performance: performance.md
      - concepts.md
      - API:
          - pgm: api.md
          - pgm.learn: api-learn.md
          - Queries, files and tools: api-tools.md
          - Checks: api-verify.md
          - pgm_models: api-models.md
      - architecture.md
      - contributing.md
