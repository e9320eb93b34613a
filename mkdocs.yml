site_name: jaxucb
theme: readthedocs
exclude_docs: docstrings.py
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
markdown_extensions:
  # A star that ends a word, as in V*, starts no italics.
  - pymdownx.betterem: {smart_enable: all}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/docstrings.py]
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            heading_level: 3
            filters: ["!^_"]
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
nav:
  - index.md
  - tutorial.md
  - How to:
      - models.md
      - files.md
      - operations.md
      - environments.md
      - planning.md
      - agents.md
      - extending.md
      - running.md
      - sweeps.md
      - command.md
      - results.md
      - baselines.md
      - time_to_learn.md
      - inside.md
      - audits.md
      - theory.md
  - Settings:
      - ssp.md
      - pure_exploration.md
      - offline.md
      - constrained.md
      - nonstationary.md
      - multitask.md
      - curricula.md
      - factored.md
      - causal.md
      - linear.md
      - lq.md
      - pomdp.md
      - games.md
  - Reference:
      - glossary.md
      - api.md
      - formats.md
      - published.md
      - bibliography.md
      - speed.md
      - architecture.md
