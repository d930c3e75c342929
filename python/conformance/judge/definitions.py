"""Tasks in the JSON of FlashInfer-Bench and SOL-ExecBench: a definition, and one task for each workload."""

from __future__ import annotations

import importlib
import inspect
import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from conformance.errors import CheckError
from conformance.judge.request import Request, Source, text_in
from conformance.judge.tasks import Instance, MadeOn, Sizes, names_made_by

Json = dict[str, Any]


def in_declared_order(returned: Any, outputs: Mapping[str, object]) -> Any:
    """Either format lets a function return a dict, a sequence or one tensor."""
    if isinstance(returned, Mapping):
        returned = [returned[name] for name in outputs]
    if not isinstance(returned, list | tuple):
        return returned
    return returned[0] if len(returned) == 1 else tuple(returned)


def _drawn(dtype: Any, shape: list[int], device: Any) -> Any:
    if dtype.is_floating_point:
        values = torch.randn(shape, device=device)
        return (values.clamp(-2, 2) if dtype.itemsize == 1 else values).to(dtype)
    least, most = (0, 2) if dtype == torch.bool else (-128, 128) if dtype.itemsize == 1 else (-1024, 1024)
    return torch.randint(least, most, shape, device=device).to(dtype)


class WorkloadTask:
    entry, built_in = "run", frozenset[int]()

    def __init__(self, source: Source, definition: Json, workload: Json, file: Path) -> None:
        self._definition, self._workload, self._file = definition, workload, file
        self._names = names_made_by(definition["reference"], definition["reference"], source.name)
        is_stored = any(own["type"] == "safetensors" for own in workload["inputs"].values())
        self.sizes: Sizes = {} if is_stored else dict(workload["axes"])

    def _axes(self, sizes: Sizes) -> Sizes:
        declared = self._definition["axes"].items()
        axes = {name: own["value"] for name, own in declared if own["type"] == "const"}
        axes |= self._workload["axes"] | sizes
        for name, own in declared:
            if own["type"] == "expr":
                axes[name] = eval(own["expression"], {}, dict(axes))
        return axes

    def _stored(self, given: Json, device: Any) -> Any:
        """Its path starts at the top of its collection."""
        files = [folder / given["path"] for folder in self._file.parents]
        if (file := next(filter(Path.is_file, files), None)) is None:
            raise CheckError(f"{self._file} names {given['path']}, which no folder above it holds")
        return importlib.import_module("safetensors.torch").load_file(file)[given["tensor_key"]].to(device)

    def with_own_reference(self, sizes: Sizes, device: Any, seed: int) -> Instance:
        reference = self.instance(self.sizes, "meta", 0).reference
        return replace(self.instance(sizes, device, seed), reference=reference)

    def instance(self, sizes: Sizes, device: Any, seed: int, spreads: bool = False) -> Instance:
        definition, axes, given = self._definition, self._axes(sizes), self._workload["inputs"]

        def kind_of(declared: Json) -> tuple[Any, list[int]]:
            shape = [axes[own] if own in axes else int(own) for own in declared["shape"] or ()]
            return getattr(torch, declared["dtype"]), shape

        torch.manual_seed(seed)
        values = {name: own["value"] for name, own in given.items() if own["type"] == "scalar"}
        if maker := definition.get("custom_inputs_entrypoint"):
            with MadeOn(device, spreads):
                made = self._names[maker](axes | values, torch.device(device))
            values |= {name: made[name] for name, own in given.items() if own["type"] == "custom"}
        for name, declared in definition["inputs"].items():
            if given.get(name, {}).get("type") == "safetensors":
                values[name] = self._stored(given[name], device)
            elif name not in values:
                is_number = declared["shape"] is None
                drawn = _drawn(*kind_of(declared), "cpu" if is_number else device)
                values[name] = drawn.item() if is_number else drawn
        outputs = {name: kind_of(own) for name, own in definition["outputs"].items()}
        run, types = self._names["run"], [dtype for dtype, _ in outputs.values()]

        def reference(*inputs: Any) -> Any:
            results = in_declared_order(run(*inputs), outputs)
            pairs = zip(results if isinstance(results, tuple) else [results], types, strict=True)
            return in_declared_order([own.to(dtype) for own, dtype in pairs], outputs)

        reference.__signature__ = inspect.signature(run)  # type: ignore[attr-defined]
        return Instance(reference, [values[name] for name in definition["inputs"]], None, outputs)


def _workloads_in(file: Path, name: str) -> Iterator[Json]:
    for number, line in enumerate(text_in(file).split("\n"), 1):
        try:
            entry = json.loads(line) if line.strip() else None
            if entry is not None and entry.get("definition", name) == name:
                workload = entry.get("workload", entry)
                yield {"axes": dict(workload["axes"]), "inputs": dict(workload["inputs"])}
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise CheckError(f"{file}:{number} is no workload: {error!r}") from None


def tasks_of(request: Request) -> list[WorkloadTask]:
    """Raises CheckError."""
    source = request.task
    try:
        definition = json.loads(source.text)
    except ValueError as error:
        raise CheckError(f"{source.name} is not valid JSON: {error}") from None
    if lacking := [
        own for own in ("name", "axes", "inputs", "outputs", "reference") if own not in definition
    ]:
        raise CheckError(f"{source.name} is no definition: it lacks {lacking[0]!r}")
    if (file := request.file_of_workloads()) is None:
        raise CheckError(f"no workloads of {source.name} are found; name their file with workloads")
    distinct = {repr(own): own for own in _workloads_in(file, definition["name"])}
    if not distinct:
        raise CheckError(f"{file} has no workload of {definition['name']}")
    return [WorkloadTask(source, definition, own, file) for own in distinct.values()]
