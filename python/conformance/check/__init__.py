"""`conformance.check`, in the caller's process. docs/internals/check.md follows one call through it."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from conformance.errors import CheckError, CheckWarning, Failure


def check(
    kernel: Callable[..., Any],
    reference: Callable[..., Any],
    example_inputs: Any,
    *,
    precision: str = "standard",
    allow: Collection[str] = (),
    non_finite: bool = True,
    waive: Mapping[str, str] | None = None,
    axes: Mapping[str, Sequence[str | None]] | None = None,
    strides: bool = True,
    keep: Collection[str] = (),
    ranges: Mapping[str, tuple[float, float]] | None = None,
    huge: bool = False,
    overwrites: Collection[str] = (),
    backward: bool | None = None,
    deterministic: bool | None = None,
    graphs: bool = True,
    alignment: int = 16,
    backend: str = "auto",
    arch: str | None = None,
    cases: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    shrink: bool = True,
    seed: int = 0,
    timeout: float = 60,
) -> dict[str, Any]:
    """Returns the JSON report, or raises Failure or CheckError. docs/reference/check.md has the options."""
    __tracebackhide__ = True
    given = dict(locals())
    # Only now, since the rest of the package serves without PyTorch.
    from conformance.check.procedure import run_check

    try:
        report, notes = run_check(kernel, reference, example_inputs, given, sys._getframe(1).f_code)
    except (Failure, CheckError) as error:
        # Its text says where the cause lies, and that is not in this package.
        raise error.with_traceback(None) from error.__cause__
    for note in notes:
        warnings.warn(note, CheckWarning, stacklevel=2)
    return report
