"""Lowering a program and partitioning it, with Torch-TensorRT's own code."""
