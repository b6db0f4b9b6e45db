site_name: jaxtrack
site_dir: build/site
use_directory_urls: false # The site also opens from the file system.
hooks: [docs/site/hooks.py] # Adds the README, the notebooks, the reference and the navigation.
exclude_docs: site/
watch: [README.md, CHANGELOG.md, jaxtrack, notebooks]

theme:
  name: readthedocs
  highlightjs: false # Pygments highlights the code, so the pages need no network.

validation:
  anchors: warn

markdown_extensions:
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences
  - toc: { permalink: true, slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } } }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: { warnings: false }
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
