"""The test that one would otherwise write: random inputs, float64 on the CPU, one GPU run, assert_close.

Prints the seconds that each of REPEATS tests of ROWS x 128 took on average, imports and a first call aside.
"""

import sys
import time

import torch


def gated_norm(x: torch.Tensor, scale: torch.Tensor, gate: torch.Tensor) -> torch.Tensor:
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-5) * scale * torch.nn.functional.silu(gate)


def test(rows: int) -> None:
    inputs = [
        torch.empty(shape, dtype=torch.bfloat16).uniform_(-3, 3)
        for shape in ((rows, 128), (128,), (rows, 128))
    ]
    expected = gated_norm(*(tensor.double() for tensor in inputs))
    actual = gated_norm(*(tensor.cuda().float() for tensor in inputs)).bfloat16()
    torch.testing.assert_close(actual.cpu(), expected.bfloat16())


if __name__ == "__main__":
    rows, repeats = map(int, sys.argv[1:])
    test(128)
    started = time.perf_counter()
    for _ in range(repeats):
        test(rows)
    print((time.perf_counter() - started) / repeats)
