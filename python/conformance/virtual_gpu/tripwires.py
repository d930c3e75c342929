"""Notices when code that was taken for the CPU's asks for a GPU, by a way that reading it did not show."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from typing import Any

from conformance.worker.sources import is_library


def install(trip: Callable[[], object]) -> None:
    """For the rest of this process."""
    torch = importlib.import_module("torch")

    def unless_a_library_asks(usual: Callable[..., Any]) -> Callable[..., Any]:
        def watched(*arguments: Any) -> Any:
            if not is_library(sys._getframe(1).f_globals.get("__name__")):
                trip()
            return usual(*arguments)

        return watched

    torch.Tensor.is_cuda = property(unless_a_library_asks(torch._C.TensorBase.is_cuda.__get__))
    torch.cuda.is_available = unless_a_library_asks(torch.cuda.is_available)
    torch.cuda._lazy_init = trip
    # Whatever compiles, tunes or launches a Triton kernel asks for the driver.
    driver = type(importlib.import_module("triton").runtime.driver)
    driver.active = property(lambda _: trip())
