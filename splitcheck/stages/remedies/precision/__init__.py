"""Which steps to keep in float32, so that a model in half precision gives the right outputs.

Lowering is slow. So the typed graph is searched in PyTorch, and only what that proposes is lowered and verified.
"""
