"""Each kernel's work in PyTorch, with the shapes at which the two are compared."""

import functools
import importlib.util
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

Shapes = dict[str, tuple[int, ...]]
Function = Callable[..., object]
FLOAT32_INPUTS = ("dt_bias", "decay_scale")
# Uniform, and otherwise from -1 to 1. A delta rule is stable only with keys of about unit length.
RANGES = {"key": (-0.15, 0.15), "decay": (-0.1, 0.0), "beta": (0.0, 1.0)}


@dataclass(frozen=True)
class Work:
    op: str
    size: str
    # It is timed eagerly and compiled.
    function: Function | None
    # Of the function's arguments, under their contract names. All are bfloat16, but for FLOAT32_INPUTS.
    shapes: Shapes
    # Calls in one graph, each with tensors of its own.
    layers: int = 1
    # Further members of the case, and inputs that only the contract has.
    case: dict[str, Any] = field(default_factory=dict)
    inputs: dict[str, Any] = field(default_factory=dict)
    # The most that each bundled implementation may take, as a multiple of the fastest peer's time.
    limits: dict[str, float | None] = field(default_factory=lambda: {"builtin": 1.03})
    libraries: dict[str, Function] = field(default_factory=dict)

    def peers(self) -> dict[str, Function]:
        if self.function is None:
            return self.libraries
        return {
            "eager": self.function,
            "compiled": torch.compile(self.function, dynamic=False),
            **self.libraries,
        }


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


def fla_rule(name: str) -> dict[str, Function]:
    """Empty without fla-core."""

    def rule(q: Tensor, k: Tensor, v: Tensor, past: Tensor, decay: Tensor, beta: Tensor) -> object:
        function = getattr(importlib.import_module("fla.ops.gated_delta_rule"), name)
        heads = (tensor.unflatten(2, (-1, 128)) for tensor in (q, k, v))
        return function(*heads, g=decay, beta=beta, initial_state=past, output_final_state=True)

    return {"fla-core": rule} if importlib.util.find_spec("fla") else {}


def attention(backend: SDPBackend, size: int, *tensors: Tensor) -> Tensor:
    """Of a prompt, or of one token on a cache. Unlike ours, it does not store the new keys and values."""
    q, k, v = (t.unflatten(2, (-1, size)).transpose(1, 2) if t.dim() == 3 else t for t in tensors)
    with sdpa_kernel(backend):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=q.shape[2] > 1, enable_gqa=True)


def softmax(x: Tensor) -> Tensor:
    return x.softmax(-1)


def layer_norm(x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    return functional.layer_norm(x, scale.shape, scale, bias)


def add_norm(x: Tensor, residual: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    return norm(x + residual, scale), x + residual


def silu_and_mul(x: Tensor) -> Tensor:
    return functional.silu(x.chunk(2, -1)[0]) * x.chunk(2, -1)[1]


def quantize(x: Tensor) -> tuple[Tensor, Tensor]:
    scale = (x.float().abs().amax(-1, keepdim=True) / 448).clamp(min=1 / (448 * 512))
    return (x / scale).to(torch.float8_e4m3fn), scale


def elementwise_and_norms(size: str, tokens: int, layers: int) -> list[Work]:
    wide, narrow, heads = (tokens, 4096), (tokens * 32, 128), (tokens * (128 if tokens > 4 else 1), 32)
    table = (1, tokens, 64)
    listed: list[tuple[str, Function, Shapes, dict[str, Any]]] = [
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
    rows: list[tuple[str, Function, Shapes]] = [
        ("softmax", softmax, {"X": wide}),
        ("layer_norm", layer_norm, {"X": wide, "scale": (4096,), "bias": (4096,)}),
        ("add_rms_norm", add_norm, {"X": wide, "residual": wide, "scale": (4096,)}),
        ("silu_and_mul", silu_and_mul, {"X": wide}),
        ("quantize_fp8", quantize, {"X": wide}),
    ]
    return [Work(op, size, function, shapes, layers, case) for op, function, shapes, case in listed] + [
        Work(op, size, function, shapes, layers, limits={"builtin": None}) for op, function, shapes in rows
    ]


def convolution_work(size: str, batch: int, tokens: int, layers: int) -> Work:
    shapes: Shapes = {"input": (batch, 8192, tokens), "weight": (8192, 1, 4), "past_state": (batch, 8192, 3)}
    case = {"attrs": {"activation": "silu"}}
    return Work("causal_conv_with_state", size, convolution, shapes, layers, case, limits={"builtin": None})


def delta_work(batch: int, tokens: int, key_heads: int, limit: float | None) -> Work:
    shapes: Shapes = {
        "query": (batch, tokens, key_heads * 128),
        "key": (batch, tokens, key_heads * 128),
        "value": (batch, tokens, 4096),
        "past_state": (batch, 32, 128, 128),
        "decay": (batch, tokens, 32),
        "beta": (batch, tokens, 32),
    }
    return Work(
        "linear_attention",
        f"{'decode' if tokens == 1 else 'prefill'} {batch} x {tokens}",
        delta_step if tokens == 1 else None,
        shapes,
        case={"attrs": {"q_num_heads": key_heads, "kv_num_heads": 32}},
        limits={"builtin": None, "tensor_core": limit},
        libraries=fla_rule("fused_recurrent_gated_delta_rule" if tokens == 1 else "chunk_gated_delta_rule"),
    )


def attention_work(
    phase: str, batch: int, keys: int, heads: tuple[int, int, int], limits: tuple[float | None, float | None]
) -> Work:
    """`heads` are those of the queries and of the keys, and their size."""
    query_heads, key_heads, size = heads
    tokens = keys if phase == "prefill" else 1
    new, cache = (batch, tokens, key_heads * size), (batch, key_heads, keys, size)
    case: dict[str, Any] = {"attrs": {"num_heads": query_heads, "kv_num_heads": key_heads}}
    inputs: dict[str, Any] = {
        name: {"dtype": "int32", "shape": [len(values)], "values": values}
        for name, values in (("seqlens_k", [keys - 1] * batch), ("total_sequence_length", [keys]))
    }
    shapes: Shapes = {"query": (batch, tokens, query_heads * size)}
    if phase == "prefill":
        shapes |= {"key": new, "value": new}
    else:
        shapes |= {"past_key": cache, "past_value": cache}
        inputs |= {name: definition(name, new) for name in ("key", "value")}
        case["outputs"] = {"output": {}} | {
            f"present_{kind}": {"alias": f"past_{kind}"} for kind in ("key", "value")
        }
    backends = {"flash": SDPBackend.FLASH_ATTENTION, "cuDNN": SDPBackend.CUDNN_ATTENTION}
    return Work(
        "group_query_attention",
        f"{phase} {batch} x {keys}, {query_heads}/{key_heads} of {size}",
        None,
        shapes,
        layers=8 if phase == "decode" and batch == 1 else 1,  # So that no cache stays in the L2.
        case=case,
        inputs=inputs,
        limits={"builtin": limits[0], "tensor_core": limits[1]},
        libraries={name: functools.partial(attention, backend, size) for name, backend in backends.items()},
    )


def dtype_of(name: str) -> str:
    return "float32" if name in FLOAT32_INPUTS else "bfloat16"


def definition(name: str, shape: tuple[int, ...]) -> dict[str, Any]:
    return {"dtype": dtype_of(name), "shape": shape, "fill": {"uniform": RANGES.get(name, (-1, 1))}}


WORKS = [
    *elementwise_and_norms("decode", 4, 32),
    *elementwise_and_norms("large", 1 << 15, 1),
    Work("softmax", "16 x 151936", softmax, {"X": (16, 151936)}, limits={"builtin": 1.0}),
    convolution_work("decode", 4, 1, 32),
    convolution_work("large", 1, 1 << 15, 1),
    delta_work(256, 1, 16, None),
    delta_work(1, 4096, 32, 1.2),
    delta_work(16, 256, 32, None),
    attention_work("decode", 1, 32768, (16, 2, 256), (2, 1.0)),
    attention_work("decode", 64, 4096, (32, 8, 128), (None, 1.05)),
    attention_work("prefill", 1, 4096, (32, 8, 128), (None, 1.15)),
    attention_work("prefill", 1, 4096, (16, 2, 256), (None, None)),
]


class Graph:
    """A work's calls, captured so that Python's own time does not count."""

    def __init__(self, work: Work, function: Function) -> None:
        self._layers = [
            [
                torch.empty(shape, dtype=getattr(torch, dtype_of(name)), device="cuda").uniform_(
                    *RANGES.get(name, (-1, 1))
                )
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
