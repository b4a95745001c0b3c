"""Evaluating a TensorRT network on the CPU, layer by layer, by the rules that TensorRT documents.

Each family of layers has a file, whose `LAYERS` holds a function of the layer and its inputs for each kind.
"""
