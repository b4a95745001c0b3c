version: 1
defaults:
  policies: [stock]
  recipe: true
  gate: {baseline: baseline.json, require_verify: true}
models:
  - {path: fixed.pt2}
