site_name: keras-csvae
theme: readthedocs
site_dir: dist/docs
nav:
  - index.md
  - install.md
  - walkthrough.md
  - Training: [keras.md, extending.md, sklearn.md, columns.md, command.md, tuning.md]
  - Deciding: [costs.md, reasons.md, evaluation.md, monitoring.md]
  - Deploying: [deployment.md, batches.md, runtimes.md, mlflow.md, javascript.md]
  - Reference: [method.md, benchmarks.md, papers.md, limits.md, api.md, code.md]
validation:
  links:
    not_found: info # Some links lead out of docs/, to scripts. A test checks them all.
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: { warnings: false }
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            members: false
            merge_init_into_class: true
            preload_modules: [csvae_core]
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
