"""Whether the compiled model computes what the original does: its lowered graph, its engines and its outputs."""
