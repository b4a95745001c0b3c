"""Converting an engine to a TensorRT network, and building or simulating that."""
