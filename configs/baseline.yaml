# yaml-language-server: $schema=schema.json
# Accept today's splits, and fail when one gets worse. To accept a change:
#   splitcheck batch configs/baseline.yaml --update-baseline
version: 1
defaults:
  policies: [stock]
  gate:
    baseline: baseline.json
models:
  - path: ../examples/camera_encoder.pt2
