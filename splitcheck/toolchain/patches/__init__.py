"""The changes that splitcheck makes to torch or Torch-TensorRT while it lowers, partitions and converts.

Each is a context manager that restores what it found, says why it is needed, and raises if its target has moved.
"""
