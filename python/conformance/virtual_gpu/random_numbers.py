"""Draws as PyTorch does on a GPU, so that a test with a seed gets the inputs that its author has seen."""

from __future__ import annotations

import contextlib
import ctypes
import math
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from conformance.virtual_gpu import interpreter

_BLOCK = 256
# Those that an A100 holds at once. Up to so many elements, all GPUs draw the same.
_MOST_THREADS = 108 * 2048
# Beyond this range, PyTorch takes two words for an integer.
_LEAST_WIDE_RANGE = 1 << 28


def _generator_in(arguments: Mapping[str, Any]) -> Any:
    generator = arguments.get("generator") or torch.cuda.default_generators[0]
    if generator.device.type != "cuda":
        raise RuntimeError(f"Expected a 'cuda' device type for generator but found '{generator.device.type}'")
    return generator


def _philox(seed: int, counter: int, threads: int) -> Any:
    """Four words for each thread."""
    words = torch.empty(4, threads, dtype=torch.int64, device="cpu")
    numbers = (ctypes.c_uint64(own) for own in (seed, counter, threads, words.data_ptr()))
    interpreter.library().conformance_ptx_philox(*numbers)
    return words


def _uniform(words: Any) -> Any:
    return words.float() * 2.0**-32 + 2.0**-33


def _values(name: str, arguments: Mapping[str, Any], words: Any) -> Any:
    if name == "random_":
        return words % (arguments["to"] - arguments.get("from", 0)) + arguments.get("from", 0)
    if name == "uniform_":
        least, most = arguments.get("from", 0.0), arguments.get("to", 1.0)
        values = (_uniform(words).double() * (most - least) + least).to(arguments["self"].dtype)
        return values.masked_fill(values == most, least)
    radius, angle = (-2 * _uniform(words[0::2]).log()).sqrt(), _uniform(words[1::2]) * (2 * math.pi)
    normal = torch.stack([radius * angle.sin(), radius * angle.cos()], 1).flatten(0, 1)
    return normal * arguments.get("std", 1.0) + arguments.get("mean", 0.0)


def is_drawn_here(name: str, arguments: Mapping[str, Any]) -> bool:
    """These are what rand, randn and randint call."""
    if name == "random_":
        end = arguments.get("to")
        return end is not None and 0 < end - arguments.get("from", 0) < _LEAST_WIDE_RANGE
    if name not in ("uniform_", "normal_"):
        return False
    is_valid = arguments.get("std", 1) >= 0 and arguments.get("from", 0) <= arguments.get("to", 1)
    return is_valid and arguments["self"].dtype in (torch.float32, torch.float16, torch.bfloat16)


def draw(name: str, arguments: Mapping[str, Any]) -> Any:
    """Fills the argument `self`, which is on the CPU, in the order of its memory."""
    tensor, generator = arguments["self"], _generator_in(arguments)
    threads = min(-(-tensor.numel() // _BLOCK) * _BLOCK, _MOST_THREADS)
    rounds, offset = -(-tensor.numel() // max(4 * threads, 1)), generator.get_offset()
    generator.set_offset(offset + 4 * rounds)
    values = torch.empty(rounds, 4, threads, dtype=tensor.dtype, device="cpu")
    for number, own in enumerate(values):
        own.copy_(_values(name, arguments, _philox(generator.initial_seed(), offset // 4 + number, threads)))
    ordered = tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True))
    ordered.copy_(values.view(-1)[: tensor.numel()].view(ordered.shape))
    return tensor


@contextlib.contextmanager
def following_the_gpu(arguments: Mapping[str, Any]) -> Iterator[None]:
    """For any other operator: the CPU's generator gets its seed from the GPU's, which then goes on."""
    generator = _generator_in(arguments)
    state, offset = torch.default_generator.get_state(), generator.get_offset()
    generator.set_offset(offset + 4)
    torch.default_generator.manual_seed(zlib.crc32(f"{generator.initial_seed()} {offset}".encode()))
    try:
        yield
    finally:
        torch.default_generator.set_state(state)
