site_name: jaxchoice
strict: true
hooks: [scripts/api_pages.py]
theme:
  name: readthedocs
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            separate_signature: true
            merge_init_into_class: true
            docstring_style: numpy
            docstring_section_style: list
            heading_level: 3
            filters: ["!^_"]
nav:
  - A ten-minute start: index.md
  - Preparing:
      - designs.md
      - data.md
      - utilities.md
      - command-line.md
  - Models:
      - choice-models.md
      - regret.md
      - binary-and-ordered.md
      - continuous.md
      - heterogeneity.md
      - hierarchical-bayes.md
      - hybrid.md
      - consumption.md
      - screening.md
      - constraints.md
      - endogeneity.md
      - penalties.md
      - custom.md
  - Studies:
      - fit-or-hit.md
      - selection.md
      - replications.md
      - rivals.md
      - devices.md
      - clusters.md
  - After the fit:
      - tests.md
      - effects.md
      - appraisal.md
      - diagnostics.md
      - results.md
  - By field:
      - surveys.md
      - conjoint.md
      - catalogues.md
  - Reference:
      - conventions.md
      - coming-from.md
      - benchmarks.md
      - checks.md
      - file-format.md
      - add-a-model.md
      - api.md
