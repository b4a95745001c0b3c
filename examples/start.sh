#!/usr/bin/env bash
# The commands of docs/start.md. Run it from the root of a checkout, in a new virtual environment.
set -euo pipefail

pip install . transformers scikit-image
python examples/start_export.py
splitcheck camera.pt2 --policy stock
splitcheck fix camera.pt2 --output fixed.pt2 --precision float16
splitcheck verify fixed.pt2 --recipe --max-engines 1 --max-torch-segments 0 --min-half-share 0.9 --reference camera.pt2 --ship-as saved
