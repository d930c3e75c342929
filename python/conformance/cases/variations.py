"""From one example, the inputs that its author would not have tried."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy
import torch

from conformance.tracing.graph import name_of
from conformance.tracing.host_mode import Tensors
from conformance.tracing.reference import Reference

Stress = Callable[[Any], Any]

EXAMPLE = "example"
# Each of so many float inputs is stressed alone too.
_MOST_SINGLED_OUT = 3
# A case may have this many elements in its largest tensor, or four times the example's.
_ROOM = 1 << 15


def _spread(x: Any) -> float:
    finite = x[x.isfinite()]
    return float(finite.square().mean().sqrt().nan_to_num()) or 1.0


def _patched(place: Callable[[Any], Any], value: Callable[[Any], float]) -> Stress:
    def stress(x: Any) -> Any:
        patched = torch.atleast_2d(x.clone()).flatten(0, -2)
        place(patched).fill_(value(x))
        return patched.view(x.shape)

    return stress


class Variations:
    """Inputs by the name of their case. Those in `keep`, and integers, have only their example's values."""

    def __init__(self, reference: Reference, keep: Collection[str], seed: int) -> None:
        self._reference = reference
        self._generator = torch.Generator().manual_seed(seed)
        self._free = [
            name
            for name, tensor in reference.example.items()
            if tensor.is_floating_point() and tensor.numel() > 0 and name not in keep
        ]

    def __iter__(self) -> Iterator[tuple[str, Tensors]]:
        example = self._reference.example
        yield EXAMPLE, example
        if self._free:
            for name, stress in self._stresses().items():
                yield name, self._stressed(example, stress, self._free)
        for free in self._free[:_MOST_SINGLED_OUT]:
            for name, stress in self._lone_stresses().items():
                yield f"{name}_{free}", self._stressed(example, stress, [free])
        for axis in self._reference.sizes:
            yield from self._sizes(axis)

    def _random(self, low: int, high: int, shape: Any) -> Any:
        return torch.randint(low, high + 1, tuple(shape), generator=self._generator)

    def _stresses(self) -> dict[str, Stress]:
        """For all free inputs at once."""
        return {
            "tiny": lambda x: x * 2.0**-20,
            "small": lambda x: x * 2.0**-8,
            "large": lambda x: x * 2.0**4,
            "larger": lambda x: x * 2.0**7,
            "largest": lambda x: x * 2.0**12,
            "mixed_magnitudes": lambda x: x * 2.0 ** self._random(-8, 8, x.shape),
            "mixed_rows": lambda x: x * 2.0 ** self._random(-12, 6, [*x.shape[:-1], 1][: x.dim()]),
            "positive": torch.abs,
            "negative": lambda x: -x.abs() - _spread(x),
            # Far enough for a sum of squares to cancel, and near enough for the type to keep the spread.
            "offset": lambda x: x + 30 * _spread(x),
            "far_offset": lambda x: x + 2000 * _spread(x),
            "exact_sums": lambda x: (2 * x / _spread(x)).round(),
            "halves": lambda x: (4 * x / _spread(x)).round() / 2,
            "four_bits": lambda x: torch.ldexp((16 * x.frexp().mantissa).round() / 16, x.frexp().exponent),
            "constant": lambda x: torch.full_like(x, 0.1),
            "ascending": lambda x: x.sort().values,
        }

    def _lone_stresses(self) -> dict[str, Stress]:
        return {
            "far_below": lambda x: (x - 8) * 2.0**14,
            "zero_row": _patched(lambda rows: rows[0], lambda x: 0),
            "spike": _patched(lambda rows: rows[:, -1], lambda x: 200 * _spread(x)),
            "nan_in": _patched(lambda rows: rows[-1, 0], lambda x: math.nan),
            "infinity_in": _patched(lambda rows: rows[0, -1], lambda x: math.inf),
            "masked": _patched(lambda rows: rows[0, : rows.shape[1] * 3 // 4], lambda x: -math.inf),
        }

    @staticmethod
    def _stressed(tensors: Tensors, stress: Stress, names: Collection[str]) -> Tensors:
        def within_range(tensor: Any) -> Any:
            values, largest = stress(tensor.double()), torch.finfo(tensor.dtype).max
            return torch.where(values.isfinite(), values.clamp(-largest, largest), values).to(tensor.dtype)

        return {name: within_range(tensor) if name in names else tensor for name, tensor in tensors.items()}

    def _resized(self, sizes: Mapping[str, int]) -> Tensors:
        """With the example's own values, drawn at random."""
        resized = {}
        for name, shape in self._reference.shapes_at(sizes).items():
            example = self._reference.example[name]
            is_same = shape == example.shape or example.numel() == 0
            resized[name] = (
                example if is_same else example.flatten()[self._random(0, example.numel() - 1, shape)]
            )
        return resized

    def _sizes(self, axis: str) -> Iterator[tuple[str, Tensors]]:
        own = self._reference.sizes[axis]
        room = max(_ROOM, 4 * max(tensor.numel() for tensor in self._reference.example.values()))
        powers = [1 << bits for bits in range(3, max(2 * own, 1024).bit_length() + 1)]
        sizes = {1, 2, 3, own - 1, own + 1, *(power + step for power in powers for step in (-1, 0, 1))}
        few = {other: min(size, 3) for other, size in self._reference.sizes.items()}
        for size in sorted(sizes - {0, -1, own}):
            # The other axes are made short, unless that would leave too few elements to show a fault.
            for others in ({}, few) if size <= own + 1 else (few,):
                if max(map(math.prod, self._reference.shapes_at({**others, axis: size}).values())) <= room:
                    tensors = self._resized({**others, axis: size})
                    yield f"{axis}_{size}", tensors
                    # A masked lane that counts as zero shows only beside negative values.
                    if self._free and size in (3, own + 1):
                        yield (
                            f"{axis}_{size}_negative",
                            self._stressed(tensors, self._stresses()["negative"], self._free),
                        )
                    break


class CaseWriter:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._cases: list[dict[str, Any]] = []
        self._files: dict[int, tuple[Any, str]] = {}
        (folder / "tensors").mkdir()

    def add(self, op: str, name: str, tensors: Tensors) -> None:
        inputs = {own: {"dtype": name_of(t.dtype), "file": self._saved(t)} for own, t in tensors.items()}
        case = {"op": op, "name": name, "inputs": inputs}
        self._cases.append(case if name == EXAMPLE else case | {"weak": "It is made from the example."})

    def _saved(self, tensor: Any) -> str:
        if id(tensor) not in self._files:
            self._files[id(tensor)] = (tensor, f"tensors/{len(self._files)}.npy")
            is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
            numpy.save(
                self._folder / self._files[id(tensor)][1], (tensor.float() if is_narrow else tensor).numpy()
            )
        return self._files[id(tensor)][1]

    def finish(self) -> Path:
        path = self._folder / "cases.json"
        path.write_text(json.dumps({"format": 1, "cases": self._cases}, indent=1))
        return path
