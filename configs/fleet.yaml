# yaml-language-server: $schema=schema.json
# Many models under one set of limits, with an exception for one of them.
version: 1
defaults:
  settings:
    min_block_size: 1
    convert_antialiased_resize: true
  gate:
    max_engines: 1
    deny: [no-converter, uint8-cast, unknown]
models:
  - path: ../examples/*.pt2
  - path: ../examples/camera_encoder.pt2
    gate:
      max_engines: 2
      waivers:
        - reason: uint8-cast
          note: the encoder was trained on whole levels
