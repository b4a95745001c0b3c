"""Everything that touches Torch-TensorRT: finding it, importing it, and asking it to lower, partition and build."""
