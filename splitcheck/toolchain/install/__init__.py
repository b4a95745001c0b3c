"""Finding and fetching a Torch-TensorRT, and what this machine and that release have."""
