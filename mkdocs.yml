site_name: fuseops
site_description: A compiler that makes unchanged NumPy code fast
use_directory_urls: false  # so that the built pages also work when they are opened as files

theme:
  name: readthedocs
  highlightjs: false  # Pygments colours the code, so the pages fetch nothing
extra_css: [site.css]

nav:
  - Start here:
      - fuseops: index.md
      - Tutorial: tutorial.md
      - Examples: examples.md
      - From Numba, JAX or numexpr: coming-from.md
  - Guide:
      - How it works: terms.md
      - The contract: contract.md
      - What fuses: what-fuses.md
      - Loops: loops.md
      - Programs with state: state.md
      - explain and check: explain.md
      - Threads, caches and memory: runtime.md
  - Numerics:
      - Matrix products: products.md
      - Linear algebra: linalg.md
      - Complex numbers and FFTs: complex.md
      - Sorting and counting: order.md
      - Gradients: gradients.md
      - Batches, Jacobians and Hessians: transforms.md
      - scan and random numbers: scan.md
      - Neural networks: nn.md
  - With other libraries:
      - SciPy: scipy.md
      - pandas and xarray: arrays.md
      - Dask: dask.md
      - Numba: numba.md
      - CUDA: gpu.md
      - Your own ops and ufuncs: ops.md
  - Reference:
      - API: api.md
      - Platforms: platforms.md
      - Benchmark of formulas: benchmark.md
      - Benchmark of whole programs: programs.md
      - Changelog: changelog.md
  - Development:
      - Contributing: contributing.md
      - Architecture: architecture.md
      - Extending the compiler: extending.md

not_in_nav: examples/*

validation:
  nav:
    omitted_files: warn
  links:
    anchors: warn
    absolute_links: warn
    unrecognized_links: warn

hooks:
  - tools/site_pages.py

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            heading_level: 3
            members_order: source
            separate_signature: true
            show_bases: false
            show_overloads: false
            show_root_heading: true
            show_source: false
