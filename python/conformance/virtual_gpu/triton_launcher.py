"""Turns the arguments of a Triton kernel into a launch on the PTX interpreter."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from conformance.virtual_gpu import interpreter

# Of a huge tensor's elements. And the blocks beyond their share, for a grid that takes its tiles in groups.
_MOST_FOR_A_BLOCK, _MORE_BLOCKS = 1 << 20, 64
_MOST_BLOCKS_ACROSS = 65535
BEYOND_THE_GRID = "its grid would be beyond CUDA's limits"
_FLOATS = {"fp16": "<e", "fp32": "<f", "f32": "<f", "fp64": "<d"}
# Of cudaLaunchAttributeID.
_COOPERATIVE, _CLUSTER, _STARTS_EARLY = 2, 4, 6


def _array(code: str, numbers: Any) -> bytes:
    return struct.pack(f"<{len(numbers)}{code}", *numbers)


def _tensor_map(descriptor: Any, form: dict[str, Any]) -> bytes:
    """`form` is what Triton's compiler has settled. CUDA counts the axes from the innermost."""
    element = importlib.import_module("triton.backends.nvidia.driver").TMA_DTYPE_DEVICE_TO_HOST
    strides = [stride * form["elem_size"] for stride in descriptor.strides[-2::-1]]
    made, axes = ctypes.create_string_buffer(128), len(descriptor.shape)
    interpreter.call(
        "cuTensorMapEncodeTiled",
        made,
        element[form["elem_type"]],
        axes,
        ctypes.c_void_p.from_buffer_copy(_bytes_of("a descriptor", "*", descriptor.base)),
        _array("q", descriptor.shape[::-1]),
        _array("q", strides),
        _array("I", form["block_size"][::-1]),
        _array("I", [1] * axes),
        0,
        form["swizzle"],
        0,
        getattr(descriptor, "padding", "") == "nan",
    )
    return made.raw


def _parameters(name: str, kind: Any, value: Any, forms: Iterator[Any]) -> Iterator[tuple[str, str, Any]]:
    """`forms` has one for each descriptor, or before Hopper none."""
    if isinstance(kind, tuple):
        for own_kind, own_value in zip(kind, value, strict=True):
            yield from _parameters(name, own_kind, own_value, forms)
    elif kind.startswith("tensordesc"):
        sizes = [(name, "i64", number) for number in (*value.shape, *value.strides)]
        if form := next(forms, None):
            yield name, "map", _tensor_map(value, form)
        else:
            yield from [(name, "*", value.base), *sizes, (name, "i1", value.padding == "nan")]
        yield from sizes
    elif kind != "constexpr":
        yield name, kind, value


def _bytes_of(name: str, kind: str, value: Any) -> bytes:
    if kind == "map":
        return bytes(value)
    if kind in _FLOATS:
        return struct.pack(_FLOATS[kind], value if kind == "fp64" else ctypes.c_float(value).value)
    if kind == "bf16":
        return struct.pack("<f", ctypes.c_float(value).value)[2:]
    number = value.data_ptr() if hasattr(value, "data_ptr") else int(value or 0)
    is_on_cpu = getattr(getattr(value, "device", None), "type", "") == "cpu"
    if is_on_cpu and number and not interpreter.library().conformance_ptx_on_the_host(number):
        raise ValueError(f"Pointer argument ({name}) cannot be accessed from Triton (cpu tensor?)")
    return struct.pack("<Q", number % 2**64)


@dataclass
class Sampling:
    """For a call on huge tensors: which blocks of its launches run."""

    # Of each long axis of a grid, at either end. 0 runs all, and None runs none and only notes the grids.
    share: float | None
    # Those of the same call on tensors of half the size.
    grids: list[tuple[int, ...]] = field(default_factory=list)

    @contextlib.contextmanager
    def in_force(self) -> Iterator[None]:
        Launcher.sampling = self
        try:
            yield
        finally:
            Launcher.sampling = None
            interpreter.library().conformance_ptx_run_ends(0, 0, 0)

    def blocks_at_each_end(self, grid: tuple[int, ...], values: list[Any]) -> list[int] | None:
        """None if the launch is left out."""
        if max(grid[1:]) > _MOST_BLOCKS_ACROSS or grid[0] >= 2**31:
            raise NotImplementedError(BEYOND_THE_GRID)
        if self.share is None:
            self.grids.append(grid)
            return None
        has_grown = not self.grids or self.grids.pop(0) != grid
        largest = max((own.numel() for own in values if hasattr(own, "numel")), default=0)
        if self.share and largest > _MOST_FOR_A_BLOCK * (math.prod(grid) if has_grown else 1):
            raise NotImplementedError("blocks that loop over a huge tensor need a GPU")
        return [math.ceil(size * self.share) + _MORE_BLOCKS if self.share else 0 for size in grid]


class Launcher:
    sampling: Sampling | None = None

    def __init__(self, source: Any, metadata: Any) -> None:
        self._signature, self._metadata = source.signature, metadata

    def __call__(self, x: int, y: int, z: int, stream: int, kernel: int, *rest: Any) -> None:
        _, launch_metadata, on_enter, on_exit, *arguments = rest
        if x * y * z == 0:
            return
        metadata = self._metadata
        forms = iter(getattr(metadata, "tensordesc_meta", None) or ())
        parameters = [
            parameter
            for (name, kind), value in zip(self._signature.items(), arguments, strict=True)
            for parameter in _parameters(name, kind, value, forms)
        ]
        scratch = None
        if scratch_bytes := x * y * z * metadata.num_ctas * metadata.global_scratch_size:
            allocate = importlib.import_module("triton.runtime._allocation")._allocator
            # It is a context variable from Triton 3.5 on.
            allocate = allocate if callable(allocate) else allocate.get()
            scratch = allocate(scratch_bytes, metadata.global_scratch_align, stream)
        parameters += [("global_scratch", "*", scratch), ("profile_scratch", "*", None)]
        values = (ctypes.c_char_p * len(parameters))(*(_bytes_of(*own) for own in parameters))
        ends = self.sampling.blocks_at_each_end((x, y, z), arguments) if self.sampling else [0, 0, 0]
        if ends is None:
            return
        if on_enter is not None:
            on_enter(launch_metadata)
        if self.sampling:
            interpreter.call("conformance_ptx_run_ends", *ends)
        self._launch((x * metadata.num_ctas, y, z), stream, kernel, values)
        if on_exit is not None:
            on_exit(launch_metadata)

    def _launch(self, grid: tuple[int, int, int], stream: int, kernel: int, values: Any) -> None:
        metadata = self._metadata
        settings = {
            _COOPERATIVE: (metadata.launch_cooperative_grid, 0, 0),
            _STARTS_EARLY: (metadata.launch_pdl, 0, 0),
        }
        if metadata.num_ctas > 1:
            settings[_CLUSTER] = (metadata.num_ctas, 1, 1)
        # As cudaLaunchAttribute and cudaLaunchConfig_t.
        attributes = ctypes.create_string_buffer(
            b"".join(struct.pack("<i4x3I52x", number, *value) for number, value in settings.items())
        )
        configuration = struct.pack(
            "<6I3QI4x",
            *(size % 2**32 for size in grid),
            *(32 * metadata.num_warps, 1, 1),
            metadata.shared,
            stream,
            ctypes.addressof(attributes),
            len(settings),
        )
        interpreter.call("cudaLaunchKernelExC", configuration, ctypes.c_void_p(kernel), values)
