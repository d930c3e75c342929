"""Repeats a long program of small steps as a CUDA graph, since launching them takes longer than they do."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import torch

from conformance.tracing.host_mode import Tensors
from conformance.tracing.program import Program

_FEWEST_STEPS, _LARGEST_TENSOR = 200, 1 << 20


class Captures:
    """Those of one program."""

    def __init__(self, program: Program) -> None:
        is_plain = not (
            program.has_indices or program.reads_values or any(own.is_foreign for own in program.steps)
        )
        self._pays = (
            is_plain and len(program.steps) >= _FEWEST_STEPS and program.work.largest <= _LARGEST_TENSOR
        )
        self._seen: set[Hashable] = set()
        self._graphs: dict[Hashable, tuple[Any, Tensors, Tensors]] = {}

    def run(self, key: Hashable, evaluate: Callable[[Tensors], Tensors], inputs: Tensors) -> Tensors:
        """Evaluations with one key must launch the same work. The second of them is captured."""
        if self._pays and key in self._seen and key not in self._graphs:
            self._capture(key, evaluate, inputs)
        self._seen.add(key)
        if key not in self._graphs:
            return evaluate(inputs)
        graph, own, results = self._graphs[key]
        for name, tensor in inputs.items():
            own[name].copy_(tensor)
        graph.replay()
        return {name: tensor.clone() for name, tensor in results.items()}

    def _capture(self, key: Hashable, evaluate: Callable[[Tensors], Tensors], inputs: Tensors) -> None:
        graph, own = torch.cuda.CUDAGraph(), {name: tensor.clone() for name, tensor in inputs.items()}
        stream = torch.cuda.current_stream()
        try:
            with torch.cuda.graph(graph):
                results = evaluate(own)
            self._graphs[key] = (graph, own, results)
        except RuntimeError:
            # Some operators wait for the GPU.
            self._pays = False
            torch.cuda.set_stream(stream)
