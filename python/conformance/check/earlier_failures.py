"""Remembers the case on which a check has failed, so that its next run can try that first."""

from __future__ import annotations

import contextlib
import hashlib
import os
from dataclasses import asdict, replace
from pathlib import Path
from types import CodeType

import torch

from conformance.cases.recipe import AGAIN, Change, Recipe
from conformance.check import journal
from conformance.check.subject import Subject
from conformance.tracing.host_mode import Tensors

_MOST_KEPT = 64
# Of a larger case only the name is kept.
_MOST_BYTES = 4 << 20


class EarlierFailure:
    """A file in the user's cache. A check that cannot use it is none the worse for that."""

    def __init__(self, subject: Subject, caller: CodeType) -> None:
        self._variations = variations = subject.job.variations
        # No line number, which a mend would change.
        check = (caller.co_filename, caller.co_name, journal.current_test(), subject.name)
        inputs = [(name, tensor.dtype, tensor.shape) for name, tensor in variations.layouts.example.items()]
        # An option may put the case outside the kernel's domain.
        own = subject.job.options
        domain = (
            variations.axes.names,
            own.keep,
            own.ranges,
            own.strides,
            own.huge,
            own.non_finite,
            own.graphs,
        )
        key = repr((check, inputs, domain, own.seed))
        cache = Path(
            os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "conformance/failures"
        )
        self._file = cache / f"{hashlib.sha256(key.encode(errors='replace')).hexdigest()[:32]}.pt"

    def of(self, op: str) -> Recipe | None:
        """That case again, with the values that it had, since an example is often drawn anew for each run."""
        try:
            fields = torch.load(self._file, weights_only=True)
            recipe = Recipe(**fields | {"change": fields["change"] and Change(**fields["change"])})
        except Exception:
            return None
        return recipe if recipe.op == op else None

    def forget(self) -> None:
        with contextlib.suppress(OSError):
            self._file.unlink()

    def remember(self, recipe: Recipe, tensors: Tensors) -> None:
        # The others may have to match something that the kernel holds, and so are taken from the new example.
        free = {name: tensors[name].clone() for name in self._variations.free}
        is_small = sum(tensor.nbytes for tensor in free.values()) <= _MOST_BYTES
        with contextlib.suppress(OSError, RuntimeError):
            self._file.parent.mkdir(parents=True, exist_ok=True)
            torch.save(asdict(replace(recipe, tensors=free if is_small else {}, suffix=AGAIN)), self._file)
            for old in sorted(self._file.parent.iterdir(), key=os.path.getmtime)[:-_MOST_KEPT]:
                old.unlink()
