"""Checks GPU kernels against PyTorch functions."""

# Each function takes the place of its package as an attribute, so that must not be imported later.
from conformance.check import check
from conformance.cuda_kernel import CudaKernel
from conformance.errors import CheckError, CheckWarning, Failure
from conformance.judge import judge

__all__ = ["CheckError", "CheckWarning", "CudaKernel", "Failure", "check", "judge"]
