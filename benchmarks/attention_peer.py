"""Times the built-in attention decode beside PyTorch's scaled_dot_product_attention, in one run."""

import re
import statistics
import subprocess
import sys

import torch

LAYERS = 8
TARGET = 2


def pytorch_seconds() -> float:
    def random(heads: int, tokens: int) -> torch.Tensor:
        return torch.randn(1, heads, tokens, 256, dtype=torch.bfloat16, device="cuda")

    layers = [(random(16, 1), random(2, 32768), random(2, 32768)) for _ in range(LAYERS)]

    def step() -> None:
        for layer in layers:
            torch.nn.functional.scaled_dot_product_attention(*layer, enable_gqa=True)

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    samples = []
    for _ in range(15):
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(10):
            graph.replay()
        stop.record()
        stop.synchronize()
        samples.append(start.elapsed_time(stop) / 1e4 / LAYERS)
    return float(statistics.median(samples))


def builtin_seconds(program: str) -> float:
    command = [program, "--bench", "--case", "group_query_attention/decode"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return float(re.findall(r"kernels +([\d.]+) us", output)[0]) / 1e6 / LAYERS


if __name__ == "__main__":
    own, peer = builtin_seconds(sys.argv[1]), pytorch_seconds()
    print(f"built-in {own * 1e6:.1f} us, PyTorch {peer * 1e6:.1f} us: {own / peer:.2f} (target <= {TARGET})")
