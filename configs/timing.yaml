# yaml-language-server: $schema=schema.json
# Needs a GPU. Fusing the resize must be faster than splitting at it, and keep the outputs.
version: 1
defaults:
  policies: [default]
  settings:
    min_block_size: 1
  gate:
    min_speedup: 1.0
    max_error: 0.01
models:
  - path: ../examples/resize_*.pt2
