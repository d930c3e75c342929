"""Writes a case file for each distinct call of a model, and says which nodes are left out."""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnx.inliner

from conformance.onnx.from_model.nodes import case_of
from conformance.onnx.from_model.shapes import Shapes, open_sizes
from conformance.onnx.reading import NotImportableError


@dataclass(frozen=True)
class Phase:
    name: str
    batch: int
    tokens: int
    past: int

    def sizes(self, names: set[str], given: dict[str, int]) -> tuple[dict[str, int], int]:
        """For each open size by what its name suggests, and the past tokens."""

        def role(name: str) -> str:
            patterns = {
                "batch": "batch|^n$|^b$",
                "total": r"total|past.*\+|\+.*past",
                "past": "past",
                "tokens": "seq|token|len",
            }
            return next((own for own, text in patterns.items() if re.search(text, name, re.I)), "other")

        usual = {"batch": self.batch, "tokens": self.tokens, "past": self.past}
        usual |= {role(name): size for name, size in given.items() if role(name) != "other"}
        past = usual["past"] if any(role(name) == "past" for name in names) else 0
        usual.setdefault("total", past + usual["tokens"])
        return {name: given.get(name, usual.get(role(name), usual["tokens"])) for name in names}, past


PHASES = (Phase("prompt", 1, 33, 0), Phase("decode", 2, 1, 63))


def _read(path: Path) -> onnx.ModelProto:
    model = onnx.load(path, format="protobuf", load_external_data=False)
    if not model.graph.node:
        raise NotImportableError("it holds no graph")
    return onnx.inliner.inline_local_functions(model) if model.functions else model


def write_cases(path: Path, folder: Path, given: dict[str, int]) -> list[str]:
    """Returns what the user should know."""
    model = _read(path)
    names = open_sizes(model)
    if unknown := set(given) - names:
        raise NotImportableError(
            f"it has no open size {min(unknown)}, only: {', '.join(sorted(names)) or 'none'}"
        )
    opset = max((own.version for own in model.opset_import if own.domain in ("", "ai.onnx")), default=0)
    notes = []
    written: set[str] = set()
    counts: Counter[str] = Counter()
    left_out: dict[tuple[str, str], set[int]] = defaultdict(set)
    for phase in PHASES:
        sizes, past = phase.sizes(names, given)
        notes += [
            f"{phase.name}: " + ", ".join(f"{n or '(unnamed)'}={sizes[n]}" for n in sorted(names))
        ] * bool(names)
        shapes = Shapes(model, sizes)
        for place, node in enumerate(model.graph.node):
            try:
                case = case_of(node, shapes, past, opset)
            except NotImportableError as error:
                left_out[str(error), node.op_type].add(place)
                continue
            if (text := json.dumps(case)) in written:
                continue
            written.add(text)
            counts[stem := f"{case['op']}.{phase.name}"] += 1
            case |= {"name": f"{phase.name}_{counts[stem]}", "description": f"{node.op_type} {node.name}"}
            file = folder / f"{stem}_{counts[stem]}.json"
            file.write_text(json.dumps({"format": 1, "cases": [case]}, indent=1) + "\n")
    nodes, skipped = len(model.graph.node), len(set().union(*left_out.values()))
    notes.append(f"{len(written)} distinct calls, from {nodes - skipped} of {nodes} nodes")
    for reason in sorted({reason for reason, _ in left_out}):
        kinds = (
            f"{kind} ({len(places)})" for (own, kind), places in sorted(left_out.items()) if own == reason
        )
        notes.append(f"left out, since {reason}: {', '.join(kinds)}")
    return notes
