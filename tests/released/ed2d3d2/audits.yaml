version: 1
defaults:
  policies: [stock]
  recipe: true
  gate: {baseline: baseline.json, require_verify: true, max_engines: 1, max_torch_segments: 0}
models:
  - {path: fixed.pt2}
