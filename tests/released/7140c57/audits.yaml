version: 1
defaults:
  policies: [stock, default]
  settings: {min_block_size: 1}
  targets: standard
  gate: {baseline: baseline.json, max_crossing_bytes: 9000000, require_verify: true}
models:
  - {path: camera_encoder.pt2, releases: "2.15"}
  - branch.pt2
