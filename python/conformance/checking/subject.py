"""A kernel and its reference as operators, and the folder from which conformance-run loads them."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import torch

from conformance.checking.cases import EXAMPLE, CaseWriter, Variations
from conformance.checking.gradients import GRADIENT, Backward
from conformance.checking.sending import Packed, pack
from conformance.checking.worker import Kernel, Layout
from conformance.errors import CheckError
from conformance.tracing.answers import copy_on_host, lacking_rule, trace_example
from conformance.tracing.estimate import run_on_host
from conformance.tracing.host_mode import Tensors
from conformance.tracing.reference import Arguments, Axes, DefinitionError, Reference, Slot

FORWARD, BACKWARD = "kernel", "backward"

_KERNEL_FILE = """from conformance.checking.worker import load_kernels

DEVICE = {device!r}
ALIGNMENT = {alignment}
globals().update(load_kernels(__file__, on_gpu={on_gpu}))
"""
_REFERENCE_FILE = """from pathlib import Path

from conformance.checking.sending import unpack

EXAMPLES = unpack(Path(__file__).with_suffix(".pickle").read_bytes())
"""


def _packed(what: str, item: Any) -> Packed:
    try:
        return pack(item)
    except Exception as error:
        raise CheckError(
            f"the {what} cannot be sent to another process: {type(error).__name__}: {error}. "
            "Make that object inside the function, or at the top of a module that can be imported"
        ) from error


class Subject:
    def __init__(
        self, kernel: Any, reference: Any, example: Any, axes: Axes, overwrites: Collection[str]
    ) -> None:
        arguments, self._given = Arguments.of(reference, example)
        self.refuse_unknown("overwrites", overwrites)
        tensors = {name: copy_on_host(tensor) for name, tensor in self._given.items()}
        self.references: dict[str, Reference] = {}
        # Operators without a rule.
        self.lacking: set[str] = set()
        self._kernels: dict[str, Kernel] = {}
        self._layouts = {name: layout for name, t in self._given.items() if (layout := Layout.of(t))}
        self._add(FORWARD, kernel, Reference(reference, arguments, tensors, axes), tuple(overwrites))

    def refuse_unknown(self, option: str, names: Collection[str]) -> None:
        if unknown := set(names) - set(self._given):
            raise DefinitionError(
                f"{option} names {min(unknown)!r}, but the tensors are {', '.join(self._given)}"
            )

    def _add(self, op: str, kernel: Any, reference: Reference, overwrites: tuple[str, ...]) -> None:
        outputs = trace_example(reference)
        self.lacking |= {lacking_rule(outputs)} - {""}
        self.references[op] = reference
        self._kernels[op] = Kernel(kernel, reference.arguments, self._layouts, overwrites, tuple(outputs))

    def add_backward(self, seed: int) -> None:
        """For the inputs that require a gradient, or else for all floats."""
        forward, kernel = self.references[FORWARD], self._kernels[FORWARD]
        floats = [name for name, tensor in self._given.items() if tensor.is_floating_point()]
        wanted = tuple([name for name in floats if self._given[name].requires_grad] or floats)
        example = _with_gradients(forward.example, run_on_host(forward.results, forward.example), seed)
        slots = Arguments({}, {name: Slot(name) for name in example})
        reference = Reference(Backward(forward.function, forward.arguments, wanted), slots, example)
        # Many a backward pass works in the gradient that it is given.
        overwrites = (*kernel.overwrites, *(example.keys() - forward.example.keys()))
        self._add(BACKWARD, Backward(kernel.function, forward.arguments, wanted), reference, overwrites)

    def _valid_cases(self, keep: Collection[str], seed: int) -> Iterator[tuple[str, str, Tensors]]:
        forward = self.references[FORWARD]
        for name, tensors in Variations(forward, keep, seed):
            try:
                results = run_on_host(forward.results, tensors)
            except Exception:
                continue
            yield FORWARD, name, tensors
            # Zero times an infinity is NaN in one formula for a gradient, and never computed in another.
            is_finite = name == EXAMPLE or all(
                tensor.double().isfinite().all() for tensor in tensors.values()
            )
            if BACKWARD in self.references and is_finite:
                yield BACKWARD, name, _with_gradients(tensors, results, seed)

    def write_cases(self, folder: Path, keep: Collection[str], seed: int) -> Path:
        writer, names = CaseWriter(folder), []
        for op, name, tensors in self._valid_cases(keep, seed):
            writer.add(op, name, tensors)
            names.append(name)
        for axis in self.references[FORWARD].sizes:
            if not any(re.fullmatch(rf"{re.escape(axis)}_\d+", name) for name in names):
                raise DefinitionError(f"the reference takes no other size along the axis {axis!r}")
        return writer.finish()

    def write_code(self, folder: Path) -> list[Path]:
        """Returns the kernel's extension modules."""
        kernels = _packed("kernel", self._kernels)
        (folder / "kernel.pickle").write_bytes(kernels.data)
        (folder / "reference.pickle").write_bytes(_packed("reference", self.references).data)
        (folder / "reference.py").write_text(_REFERENCE_FILE)
        return kernels.extensions

    @staticmethod
    def write_implementation(folder: Path, backend: str, alignment: int) -> None:
        device = "cpu" if backend == "cpu" else "cuda"
        (folder / "kernel.py").write_text(
            _KERNEL_FILE.format(device=device, alignment=int(alignment), on_gpu=backend == "cuda")
        )


def _with_gradients(inputs: Tensors, results: Tensors, seed: int) -> Tensors:
    generator = torch.Generator().manual_seed(seed + 1)
    return inputs | {
        GRADIENT + name: torch.randn(result.shape, generator=generator).to(result.dtype)
        for name, result in results.items()
        if result.is_floating_point()
    }
