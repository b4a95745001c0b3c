"""Which steps to keep in float32, so that a model in half precision gives the right outputs.

A real trial lowers the model, which is slow. So an emulation of autocast proposes, and only a real trial decides.
"""
