version: 1
defaults:
  policies: [stock]
  precision: float16
  ship_as: [saved]
  gate: {baseline: baseline.json, max_relative_error: 0.02}
models:
  - {path: fixed.pt2}
