"""Each kernel's work in PyTorch, with the shapes at which the two are compared."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Shapes = dict[str, tuple[int, ...]]
FLOAT32_INPUTS = ("dt_bias", "decay_scale")


@dataclass(frozen=True)
class Work:
    op: str
    size: str
    function: Callable[..., object]
    # Of the function's arguments, under their contract names. All are bfloat16, but for FLOAT32_INPUTS.
    shapes: Shapes
    # Calls in one graph, each with tensors of its own.
    layers: int = 1
    # Further members of the case, and inputs that only the contract has.
    case: dict[str, Any] = field(default_factory=dict)
    inputs: dict[str, Any] = field(default_factory=dict)
    # The most that the built-in kernel may take, as a multiple of the last time that is measured.
    limit: float | None = 1.03
    eager_only: bool = False


def gate(a: Tensor, bias: Tensor, scale: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    return (scale * functional.softplus(a.float() + bias)).bfloat16(), b.sigmoid()


def normalised(x: Tensor, scale: Tensor) -> Tensor:
    return x.float() * torch.rsqrt(x.float().square().mean(-1, keepdim=True) + 1e-5) * scale


def norm(x: Tensor, scale: Tensor) -> Tensor:
    return normalised(x, scale).bfloat16()


def gated_norm(x: Tensor, scale: Tensor, gate: Tensor) -> Tensor:
    return (normalised(x, scale) * functional.silu(gate.float())).bfloat16()


def gated_add(x: Tensor, y: Tensor, gate: Tensor) -> Tensor:
    return x + y * gate


def widen(x: Tensor) -> Tensor:
    return x.float()


def rotary(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    u, v = x.float().unflatten(-1, (32, 128)).chunk(2, -1)
    cos, sin = cos.unsqueeze(2), sin.unsqueeze(2)
    return torch.cat((u * cos - v * sin, v * cos + u * sin), -1).bfloat16()


def convolution(x: Tensor, weight: Tensor, past: Tensor) -> tuple[Tensor, Tensor]:
    history = torch.cat((past, x), -1)
    total = sum(weight[:, :, k].float() * history[..., k : k + x.shape[-1]] for k in range(4))
    return functional.silu(total).bfloat16(), history[..., -3:].contiguous()


def delta_step(
    q: Tensor, k: Tensor, v: Tensor, past: Tensor, decay: Tensor, beta: Tensor
) -> tuple[Tensor, Tensor]:
    q, k = (tensor.float().view(-1, 16, 128, 1).repeat_interleave(2, 1) for tensor in (q, k))
    state = past * decay.float().exp().view(-1, 32, 1, 1)
    state = state + k * beta.view(-1, 32, 1, 1) * (v.view(-1, 32, 1, 128) - (k * state).sum(2, keepdim=True))
    return ((q * state).sum(2) / 128**0.5).bfloat16(), state.bfloat16()


def attention(q: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    return functional.scaled_dot_product_attention(q.view(1, 16, 1, 256), keys, values, enable_gqa=True)


def elementwise_and_norms(size: str, tokens: int, layers: int) -> list[Work]:
    wide, narrow, heads = (tokens, 4096), (tokens * 32, 128), (tokens * (128 if tokens > 4 else 1), 32)
    table = (1, tokens, 64)
    listed: list[tuple[str, Callable[..., object], Shapes, dict[str, Any]]] = [
        (
            "linear_attention_gate",
            gate,
            {"a": heads, "dt_bias": (32,), "decay_scale": (32,), "b": heads},
            {"outputs": ["decay", "beta"]},
        ),
        ("gated_rms_norm", gated_norm, {"X": narrow, "scale": (128,), "gate": narrow}, {}),
        ("gated_add", gated_add, {"X": wide, "Y": wide, "gate": (tokens, 1)}, {}),
        ("rms_norm", norm, {"X": wide, "scale": (4096,)}, {}),
        (
            "rotary_embedding",
            rotary,
            {"X": (1, *wide), "cos_cache": table, "sin_cache": table},
            {"attrs": {"num_heads": 32}},
        ),
        ("add", torch.add, {"A": wide, "B": wide}, {}),
        ("mul", torch.mul, {"A": wide, "B": wide}, {}),
        ("cast", widen, {"input": wide}, {"attrs": {"to": "float32"}}),
        ("sigmoid", torch.sigmoid, {"X": wide}, {}),
        ("softplus", functional.softplus, {"X": wide}, {}),
    ]
    return [Work(op, size, function, shapes, layers, case) for op, function, shapes, case in listed]


def _integers(value: int) -> dict[str, Any]:
    return {"dtype": "int32", "shape": [1], "values": [value]}


_NEW_ROW = {"dtype": "bfloat16", "shape": [1, 1, 512], "fill": {"uniform": [-1, 1]}}
WORKS = [
    *elementwise_and_norms("decode", 4, 32),
    *elementwise_and_norms("large", 1 << 15, 1),
    Work(
        "causal_conv_with_state",
        "large",
        convolution,
        {"input": (1, 8192, 32768), "weight": (8192, 1, 4), "past_state": (1, 8192, 3)},
        case={"attrs": {"activation": "silu"}},
        limit=None,
    ),
    Work(
        "linear_attention",
        "decode",
        delta_step,
        {
            "query": (256, 1, 2048),
            "key": (256, 1, 2048),
            "value": (256, 1, 4096),
            "past_state": (256, 32, 128, 128),
            "decay": (256, 1, 32),
            "beta": (256, 1, 32),
        },
        case={"attrs": {"q_num_heads": 16, "kv_num_heads": 32}},
        limit=None,
    ),
    Work(
        "group_query_attention",
        "decode",
        attention,
        {"query": (1, 1, 4096), "past_key": (1, 2, 32768, 256), "past_value": (1, 2, 32768, 256)},
        layers=8,
        case={
            "attrs": {"num_heads": 16, "kv_num_heads": 2},
            "outputs": {
                "output": {},
                "present_key": {"alias": "past_key"},
                "present_value": {"alias": "past_value"},
            },
        },
        inputs={
            "key": _NEW_ROW,
            "value": _NEW_ROW,
            "seqlens_k": _integers(32767),
            "total_sequence_length": _integers(32768),
        },
        limit=2,
        eager_only=True,
    ),
]


def dtype_of(name: str) -> str:
    return "float32" if name in FLOAT32_INPUTS else "bfloat16"


class Graph:
    """A work's calls, captured so that Python's own time does not count."""

    def __init__(self, work: Work, compiled: bool) -> None:
        function = torch.compile(work.function, dynamic=False) if compiled else work.function
        self._layers = [
            [
                torch.empty(shape, dtype=getattr(torch, dtype_of(name)), device="cuda").uniform_(-1, 1)
                for name, shape in work.shapes.items()
            ]
            for _ in range(work.layers)
        ]
        function(*self._layers[0])
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph):
            self._results = [function(*layer) for layer in self._layers]

    def seconds_per_call(self) -> float:
        """As --bench does it: the median of 15 samples of about 3 ms."""
        replays = min(max(int(3e-3 / self._sample(3)), 3), 100)
        return statistics.median(self._sample(replays) for _ in range(15)) / len(self._layers)

    def _sample(self, replays: int) -> float:
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(replays):
            self._graph.replay()
        stop.record()
        stop.synchronize()
        return float(start.elapsed_time(stop)) / 1e3 / replays
