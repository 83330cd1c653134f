site_name: mlejax
theme: readthedocs
nav:
  - Start: index.md
  - Writing a model: models.md
  - Recipes: recipes.md
  - Ready-made models and censoring: ready-made.md
  - Fitting: fitting.md
  - Formulas: formulas.md
  - Verdicts: verdicts.md
  - Inference: inference.md
  - Penalties and constraints: penalties.md
  - Latent variables: latent.md
  - Random parameters: random.md
  - Batches and scale: scale.md
  - Saving results: saving.md
  - Coming from other tools: other-tools.md
  - Performance: performance.md
  - API: api.md
  - Architecture: architecture.md
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_source: false
            show_root_heading: true
            show_root_full_path: false
            heading_level: 3
            inherited_members: true
            filters: ["!^_"]
