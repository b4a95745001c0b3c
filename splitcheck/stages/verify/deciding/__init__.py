"""From values to a verdict. It reads tensors and plain results, and neither runs nor lowers anything."""
