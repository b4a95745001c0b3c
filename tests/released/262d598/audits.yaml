version: 1
x-lenient: &lenient {max_engines: 3, min_engine_share: 0.1}
defaults:
  policies: [stock, default]
  settings: {min_block_size: 1}
  imports: []
  compute_capability: 8.9
  rounds: 30
  warmup: 10
  seed: 3
  gate:
    <<: *lenient
    max_torch_segments: 3
    deny: [uint8-select, unknown]
    deny_ops: aten.sort
    baseline: baseline.json
    waivers:
      - {reason: uint8-select, note: the clip is indexed once}
models:
  - camera_encoder.pt2
  - path: resize_*.pt2
    drift: true
    gate: {require_build: true, max_uint8_flips: 0.5}
  - path: branch.pt2
