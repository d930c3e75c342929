"""Checks GPU kernels against PyTorch functions."""

from conformance.errors import CheckError, CheckWarning, Failure

__all__ = ["CheckError", "CheckWarning", "Failure"]
