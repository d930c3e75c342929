"""In the worker: presents a kernel on PyTorch's tensors as an implementation's function."""

from __future__ import annotations

import functools
import importlib
import os
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import torch

from conformance import torch_without_gpu
from conformance.checking.sending import unpack
from conformance.tensor import to_torch
from conformance.tracing.host_mode import Tensors
from conformance.tracing.reference import UPDATED, Arguments, name_results, positional_parameters

USES_TRITON = 10


@dataclass(frozen=True)
class Layout:
    """How a strided example lies, in terms that hold for other sizes too."""

    # Axes, innermost first, each with the elements that are skipped before it.
    gaps: tuple[tuple[int, int], ...]

    @classmethod
    def of(cls, tensor: Any) -> Layout | None:
        """None for a dense tensor, and for one whose elements overlap."""
        gaps, covered = [], 1
        for axis in sorted(range(tensor.dim()), key=lambda axis: (tensor.stride(axis), -axis)):
            if tensor.shape[axis] == 1:
                gaps.append((axis, 0))
                continue
            gaps.append((axis, tensor.stride(axis) - covered))
            covered = tensor.stride(axis) * tensor.shape[axis]
        return None if tensor.is_contiguous() or any(gap < 0 for _, gap in gaps) else cls(tuple(gaps))

    def holding(self, tensor: Any) -> Any:
        strides, covered = [0] * tensor.dim(), 1
        for axis, gap in self.gaps:
            strides[axis] = covered + gap
            covered = strides[axis] * tensor.shape[axis]
        return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)


@dataclass
class Kernel:
    function: Callable[..., Any]
    arguments: Arguments
    layouts: dict[str, Layout]
    overwrites: tuple[str, ...]
    # The names of the reference's results, in order.
    results: tuple[str, ...]

    @functools.cached_property
    def _spare_parameters(self) -> int:
        """How many more arguments it requires than the example has."""
        required = [p for p in positional_parameters(self.function) if p.default is p.empty]
        return len(required) - len(self.arguments.positional) - len(self.arguments.keywords)

    def __call__(
        self, inputs: dict[str, Any], outputs: dict[str, Any], attributes: dict[str, Any]
    ) -> Tensors:
        given = {name: to_torch(tensor) for name, tensor in inputs.items()}
        updated = [name for name in given if name + UPDATED in outputs]
        tensors = {}
        for name, tensor in given.items():
            if name in self.layouts:
                tensors[name] = self.layouts[name].holding(tensor)
            elif name in updated:
                tensors[name] = to_torch(outputs[name + UPDATED]).copy_(tensor)
            else:
                tensors[name] = tensor.clone() if name in self.overwrites else tensor
        returned_names = [name for name in self.results if name.removesuffix(UPDATED) not in updated]
        takes_outputs = self._spare_parameters == len(returned_names)
        buffers = [to_torch(outputs[name]) for name in returned_names if takes_outputs]
        returned = self._call(tensors, buffers)
        # A change to a strided copy must show as a change to the input.
        for name in self.layouts.keys() - {*updated, *self.overwrites}:
            given[name].copy_(tensors[name])
        if returned is None or buffers:
            returned = buffers or [tensors[name] for name in self.overwrites]
        results = name_results(returned, {name: tensors[name] for name in updated})
        if len(results) != len(self.results):
            raise RuntimeError(f"it gave {len(results)} results, and the reference {len(self.results)}")
        return (
            results
            if set(results) == set(self.results)
            else dict(zip(self.results, results.values(), strict=True))
        )

    def _call(self, tensors: Tensors, buffers: list[Any]) -> Any:
        try:
            with torch.no_grad():
                return self.arguments.call(self.function, tensors, *buffers)
        except (AssertionError, ValueError) as refusal:
            raise NotImplementedError(f"{type(refusal).__name__}: {refusal}") from refusal


def load_kernels(file: str, on_gpu: bool = False) -> dict[str, Kernel]:
    """From the pickle beside that file."""
    kernels: dict[str, Kernel] = unpack(Path(file).with_suffix(".pickle").read_bytes())
    if on_gpu:
        for kernel in kernels.values():
            if isinstance(kernel.function, torch.nn.Module):
                kernel.function.cuda()
        torch.cuda.synchronize()
    return kernels


def main(file: str, arguments: list[str]) -> NoReturn:
    """Runs the kernel on its example, to tell by the exit code whether it uses Triton."""
    try:
        torch_without_gpu.activate()
        # Whatever compiles, tunes or launches a kernel asks for the driver.
        driver = importlib.import_module("triton").runtime.driver
        type(driver).active = property(lambda _: os._exit(USES_TRITON))
        reference = next(iter(unpack(Path(file).with_name("reference.pickle").read_bytes()).values()))
        example = {name: tensor.clone() for name, tensor in reference.example.items()}
        outputs = reference.results({name: tensor.clone() for name, tensor in example.items()})
        next(iter(load_kernels(file).values()))(example, outputs, {})
    except BaseException:
        traceback.print_exc(file=sys.stderr)
    os._exit(0)
