"""The modes of the calling thread that change what a kernel does."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import Any

import torch

from conformance.virtual_gpu import interpreter


@dataclass(frozen=True)
class Modes:
    is_inference: bool
    has_grad: bool
    # A type, or None.
    autocast: Any
    makes_on_gpu: bool

    @classmethod
    def of_this_thread(cls, is_example_on_gpu: bool) -> Modes:
        """Autocast follows an example that is moved to the GPU."""
        devices = ["cuda"] if is_example_on_gpu else ["cuda", "cpu"]
        types = [torch.get_autocast_dtype(device) for device in devices if torch.is_autocast_enabled(device)]
        return cls(
            torch.is_inference_mode_enabled(),
            torch.is_grad_enabled(),
            next(iter(types), None),
            torch.get_default_device().type == "cuda",
        )

    def autocasting(self, device: str) -> Any:
        # A cache would give one call the casts of another's weights.
        return (
            torch.autocast(device, self.autocast, cache_enabled=False)
            if self.autocast
            else contextlib.nullcontext()
        )

    def enter(self, scopes: contextlib.ExitStack, device: str, allows_grad: bool) -> None:
        """From within `plain_modes`."""
        if self.is_inference:
            scopes.enter_context(torch.inference_mode())
        elif self.has_grad and allows_grad:
            scopes.enter_context(torch.enable_grad())
        if self.autocast:
            scopes.enter_context(self.autocasting(device))
            # A library that was imported with no GPU asks for the CPU's.
            scopes.enter_context(
                self.autocasting("cpu") if interpreter.is_loaded() else contextlib.nullcontext()
            )
        if self.makes_on_gpu and device == "cuda":
            scopes.enter_context(torch.device("cuda"))


def plain_modes() -> contextlib.ExitStack:
    """For the harness's own work."""
    scopes = contextlib.ExitStack()
    scopes.enter_context(torch.inference_mode(False))
    scopes.enter_context(torch.no_grad())
    for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
        scopes.enter_context(torch.autocast(device, enabled=False))
    if torch.get_default_device().type != "cpu":
        scopes.enter_context(torch.device("cpu"))
    return scopes
