site_name: modeling_elmo
site_description: ELMo for Hugging Face transformers

# Because of this hook, the paths in `nav` start at the repository's root.
hooks:
  - scripts/mkdocs_hooks.py

nav:
  - Home: README.md
  - Tutorial: docs/tutorial.md
  - Guides:
      - Embedding: docs/embedding.md
      - Fine-tuning: docs/finetuning.md
      - Predicting and evaluating: docs/prediction.md
      - Serving without PyTorch: docs/serving.md
      - Annotation tools and spaCy: docs/annotations.md
      - Input files: docs/files.md
      - Pretraining: docs/pretraining.md
      - Word vectors and distillation: docs/distillation.md
      - With transformers: docs/transformers.md
      - Inspecting a model: docs/inspecting.md
      - Proteins: docs/proteins.md
      - Checkpoints: docs/checkpoints.md
      - Migration: docs/migration.md
      - Speed and hardware: docs/speed.md
  - Reference:
      - Architecture: docs/architecture.md
      - Measurements: docs/measurements.md
      - API: docs/api.md
      - Model card: model_card.md
  - Built-in models:
      - english: modeling_elmo/english/README.md
      - english-ner: modeling_elmo/english-ner/README.md
      - starter: modeling_elmo/starter/README.md
  - Development:
      - Changelog: CHANGELOG.md
      - Contributing: CONTRIBUTING.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # This makes the same anchors as GitHub does.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            show_symbol_type_toc: true

watch:
  - modeling_elmo
