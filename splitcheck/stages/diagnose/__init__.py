"""Why a node runs in PyTorch. The partitioner has already decided that it does; this only explains."""
