"""Stands in for a GPU: kernels run on the PTX interpreter, and PyTorch's own operators on the CPU."""
