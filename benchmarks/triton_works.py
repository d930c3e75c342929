"""Times three Triton kernels on the host's tensors, and prints JSON. interpreter.py runs it in each way."""

import json
import time
from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl

Timed = tuple[Callable[[], Any], torch.Tensor, torch.Tensor]


@triton.jit  # type: ignore
def norm_kernel(x: tl.tensor, scale: tl.tensor, y: tl.tensor, width: tl.constexpr) -> None:
    columns = tl.arange(0, width)
    values = tl.load(x + tl.program_id(0) * width + columns)
    normalised = values * tl.rsqrt(tl.sum(values * values) / width + 1e-6)
    tl.store(y + tl.program_id(0) * width + columns, normalised * tl.load(scale + columns))


@triton.jit  # type: ignore
def product_kernel(a: tl.tensor, b: tl.tensor, c: tl.tensor, size: tl.constexpr) -> None:
    rows, columns = tl.program_id(0) * 64 + tl.arange(0, 64), tl.program_id(1) * 64 + tl.arange(0, 64)
    total = tl.zeros((64, 64), tl.float32)
    for start in range(0, size, 32):
        inner = start + tl.arange(0, 32)
        left = tl.load(a + rows[:, None] * size + inner[None, :])
        total += tl.dot(left, tl.load(b + inner[:, None] * size + columns[None, :]))
    tl.store(c + rows[:, None] * size + columns[None, :], total)


@triton.jit  # type: ignore
def attention_kernel(q: tl.tensor, k: tl.tensor, v: tl.tensor, out: tl.tensor, length: tl.constexpr) -> None:
    tile = tl.program_id(1) * length * 64 + tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    queries = tl.load(q + tl.program_id(0) * 4096 + tile)
    largest, total = tl.full((64,), -1e30, tl.float32), tl.zeros((64,), tl.float32)
    mixed = tl.zeros((64, 64), tl.float32)
    for start in range(0, length * 64, 4096):
        scores = tl.dot(queries, tl.trans(tl.load(k + start + tile))) * 0.125
        new_largest = tl.maximum(largest, tl.max(scores, 1))
        weights, kept = tl.exp(scores - new_largest[:, None]), tl.exp(largest - new_largest)
        mixed = mixed * kept[:, None] + tl.dot(weights.to(tl.float16), tl.load(v + start + tile))
        largest, total = new_largest, total * kept + tl.sum(weights, 1)
    tl.store(out + tl.program_id(0) * 4096 + tile, mixed / total[:, None])


def norm() -> Timed:
    x, scale, y = torch.randn(2048, 1024), torch.randn(1024), torch.empty(2048, 1024)
    expected = x * torch.rsqrt(x.square().mean(1, keepdim=True) + 1e-6) * scale
    return lambda: norm_kernel[(len(x),)](x, scale, y, 1024), y, expected


def product() -> Timed:
    a, b, c = torch.randn(512, 512).half(), torch.randn(512, 512).half(), torch.empty(512, 512)
    return lambda: product_kernel[(8, 8)](a, b, c, 512), c, a.float() @ b.float()


def attention() -> Timed:
    (q, k, v), out = torch.randn(3, 4, 512, 64).half(), torch.empty(4, 512, 64)
    expected = torch.softmax(q.float() @ k.float().mT / 8, -1) @ v.float()
    return lambda: attention_kernel[(8, 4)](q, k, v, out, 512), out, expected


def main() -> None:
    # Under conformance-emulate there is a GPU. Triton's own interpreter takes the CPU's tensors.
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    torch.set_num_threads(1)
    results = {}
    for work in (norm, product, attention):
        samples = []
        for _ in range(4):
            # A launch on the same tensors would be recorded, and then replayed.
            launch, actual, expected = work()
            started = time.perf_counter()
            launch()
            samples.append(time.perf_counter() - started)
        torch.testing.assert_close(actual, expected, atol=2e-3, rtol=2e-3)
        results[work.__name__] = min(samples)
    print(json.dumps(results))


if __name__ == "__main__":
    main()
