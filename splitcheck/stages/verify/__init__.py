"""Whether the compiled model computes what the original does: first its lowered graph, then its engines' layers."""
