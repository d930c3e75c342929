"""Stands in for a GPU, so that Triton kernels run on the PTX interpreter."""
