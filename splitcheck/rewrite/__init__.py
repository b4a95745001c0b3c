"""Rewrites of an exported program that let an unpatched Torch-TensorRT fuse it. Each kind has a file of its own."""
