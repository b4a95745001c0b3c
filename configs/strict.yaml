# yaml-language-server: $schema=schema.json
# One engine and nothing left in PyTorch, and it must build.
# The default policy is emulated, so the report says that the compile must run inside `splitcheck.policy("default")`.
version: 1
defaults:
  policies: [default]
  gate:
    max_engines: 1
    max_torch_segments: 0
    require_conversion: true
    require_build: true
models:
  - path: ../examples/camera_encoder.pt2
