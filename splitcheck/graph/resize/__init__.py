"""Resize arithmetic, in NumPy alone."""
