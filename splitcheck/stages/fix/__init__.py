"""Rewrites of an exported program that let an unpatched Torch-TensorRT fuse it. `rewriter` chooses among `rules`."""
