"""Stores what an implementation's function returns in the call's outputs."""

from __future__ import annotations

import importlib
from collections.abc import Mapping, Sequence
from typing import Any

from conformance.worker.tensor import Tensor, to_torch


class Output(Tensor):
    """Notes whether the function has taken its memory: then what it returns does not replace that."""

    is_taken = False

    def __getattribute__(self, name: str) -> Any:
        if name == "address":
            object.__setattr__(self, "is_taken", True)
        return super().__getattribute__(name)


def _is_array(value: object) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype")


def _store(name: str, value: Any, output: Tensor) -> None:
    dtype, shape = str(value.dtype).removeprefix("torch."), tuple(value.shape)
    if (dtype, shape) != (output.dtype, output.shape):
        raise RuntimeError(
            f"it returned {dtype}{list(shape)} for {name}, which is {output.dtype}{list(output.shape)}"
        )
    if hasattr(value, "copy_"):
        to_torch(output).copy_(value.detach())
    elif output.device == "cuda":
        cupy = importlib.import_module("cupy")
        cupy.from_dlpack(output)[...] = cupy.from_dlpack(value)
    else:
        importlib.import_module("numpy").asarray(output)[...] = value


def store_returned(returned: Any, outputs: Mapping[str, Tensor], order: Sequence[str]) -> None:
    """Takes one array, several in the contract's order, or a dict of them by name."""
    untouched = {
        name for name, output in outputs.items() if isinstance(output, Output) and not output.is_taken
    }
    if isinstance(returned, Mapping):
        by_name = dict(returned)
    else:
        by_name = dict(
            zip(order, returned if isinstance(returned, tuple | list) else [returned], strict=False)
        )
    for name, value in by_name.items():
        if name in untouched and _is_array(value):
            _store(name, value, outputs[name])
