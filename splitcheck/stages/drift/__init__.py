"""What each resize of a model does to the numbers when it is fused, or done by another library."""
