site_name: Tilewright
site_dir: build/site
use_directory_urls: false  # so that the site can be read from a folder

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, toc.follow]

hooks: [scripts/site_hooks.py]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}  # the anchors that GitHub makes

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            heading_level: 3
            filters: public
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            docstring_section_style: list
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}  # for an entry such as "warmup, rep"
            line_length: 100
            show_bases: false
            show_overloads: false
            show_root_full_path: false
            show_root_toc_entry: false
            show_source: false

nav:
  - index.md
  - Getting started: [install.md, tutorial.md, reference/glossary.md]
  - The language: [language.md, python-values.md, hints.md, limits.md]
  - Running kernels: [jit.md, cache.md, tuning.md, deployment.md]
  - Targets: [gpu.md, blackwell.md, targets.md, cpu.md, performance.md]
  - Debugging: [debugging.md, simulator.md, explain.md, profile.md, lower-trace.md]
  - API reference:
      - reference/functions.md
      - reference/tiles.md
      - reference/scalars.md
      - reference/layouts.md
      - reference/by-hand.md
      - reference/other-spellings.md
      - reference/host.md
  - Moving from TileLang: [moving.md, compatibility.md]
  - Working on Tilewright:
      [architecture.md, ir.md, extending.md, instrumentation.md, fuzzing.md, sanitizers.md, releasing.md]
