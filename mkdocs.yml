# pip install mkdocs 'mkdocstrings[python]' && mkdocs serve
site_name: dualgp
theme:
  name: readthedocs
  highlightjs: false
nav:
  - index.md
  - install.md
  - Tutorials:
      - tutorials/table.md
      - tutorials/forecast.md
      - tutorials/map.md
      - tutorials/emulator.md
      - tutorials/campaign.md
      - coming-from.md
  - Jobs:
      - tabular.md
      - series.md
      - maps.md
      - outputs.md
      - campaigns.md
      - thompson.md
  - Modelling:
      - judging.md
      - kernels.md
      - targets.md
      - models.md
      - pictures.md
  - Running:
      - tables.md
      - command-line.md
      - python.md
      - python-reference.md
      - devices.md
      - large-jobs.md
  - Background:
      - solvers.md
      - benchmarks.md
      - model-file.md
      - architecture.md
      - releasing.md
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            allow_inspection: false
            docstring_style: numpy
            docstring_options: { warnings: false }
            docstring_section_style: list
            filters: ["!^_"]
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false
