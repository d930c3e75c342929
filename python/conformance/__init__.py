"""Checks GPU kernels against PyTorch functions. The rest of the package is what conformance-run starts."""

import importlib
from typing import TYPE_CHECKING, Any

from conformance.errors import CheckError, CheckWarning, Failure

if TYPE_CHECKING:
    from conformance.checking.check import check

__all__ = ["CheckError", "CheckWarning", "Failure", "check"]


def __getattr__(name: str) -> Any:
    """Only `check` needs PyTorch."""
    if name != "check":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module("conformance.checking.check").check
