"""Exported programs, with no TensorRT: reading, describing and running them."""
