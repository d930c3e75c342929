"""The shortcuts that a kernel's arithmetic may take. reference/numbers/grade.hpp has the same names."""

from __future__ import annotations

import functools

from conformance.worker import library

Allowances = frozenset[str]

FAST_INTRINSICS = "fast_intrinsics"
STORED_INTERMEDIATES = "stored_intermediates"
TF32 = "tf32"
HARDWARE_TANH = "hardware_tanh"
CHUNKED_RECURRENCE = "chunked_recurrence"
REARRANGED = "rearranged"
# Those that let less through come first.
MEANINGS = {
    FAST_INTRINSICS: "use fast intrinsics",
    HARDWARE_TANH: "use the hardware's tanh",
    TF32: "multiply in TF32",
    STORED_INTERMEDIATES: "round its intermediates to 16 bits",
    REARRANGED: "rearrange the formula",
    CHUNKED_RECURRENCE: "run its recurrence in chunks",
}
ALL = tuple(MEANINGS)


@functools.cache
def grades() -> dict[str, Allowances]:
    """From the tightest to the loosest."""
    return {name: frozenset(allowed) for name, allowed in library.ask("grades")}
