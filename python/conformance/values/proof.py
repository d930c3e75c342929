"""Has the C++ reference prove a bound for each element, or for as many as the work allows."""

from __future__ import annotations

import functools
import json
from dataclasses import dataclass, field
from typing import Any

import torch

from conformance.cases.drawing import generator_for
from conformance.tracing.graph import Value, encode, name_of, needed_for
from conformance.tracing.host_mode import Tensors
from conformance.tracing.program import ATTENTION, Program
from conformance.tracing.tracer import trace
from conformance.values.allowances import Allowances
from conformance.values.evaluations import Evaluations
from conformance.values.replay import Regime, replay
from conformance.values.tiles import Tile, TooCostlyError, cost_of
from conformance.worker import library

# In elements, as tiles.py counts them: for a case that is judged in depth, and for any other.
_BUDGETS = {True: 1 << 23, False: 1 << 19}
_TILES = {True: 4, False: 1}
# Of the outputs, in one tile. The first that is within the budget is taken.
_PLACES = (1 << 14, 1 << 10, 64, 8, 1)
# After more steps, or sums of sums, no bound says anything.
_MOST_STEPS, _DEEPEST = 1000, 24
# The tracer holds all of attention's scores.
_MOST_SCORES = {"cuda": 1 << 30, "cpu": 1 << 25}


class UnprovableError(Exception):
    """Such as for an integer that float64 cannot hold."""


@dataclass
class Proof:
    """Of one output."""

    # As in the JSON report, but of the proven elements only.
    errors: dict[str, Any]
    failed: Any
    zeros_pass: bool
    zeros_are_right: bool


@dataclass
class _Part:
    graph: dict[str, Any]
    inputs: Tensors
    # For each output, the positions that the graph gives. None for all.
    places: dict[str, Any]


@dataclass
class Graph:
    """A program's outputs as nodes. Those in float64 are left out, since the bounds are in that type too."""

    outputs: dict[str, tuple[Value, Any]]
    # By output: an operator with no rule that it depends on.
    lacking: dict[str, str]
    cost: int
    # By budget and output: the most places that a tile could have.
    affordable: dict[tuple[int, str], int] = field(default_factory=dict)

    @functools.cached_property
    def encoded(self) -> dict[str, Any]:
        return encode(self.outputs)


def why_unprovable(program: Program, depth: int, device: Any) -> str:
    attentions = [step.arguments for step in program.steps if step.name == ATTENTION]
    scores = sum(
        own["query"].numel() // max(own["query"].shape[-1], 1) * own["key"].shape[-2] for own in attentions
    )
    if program.type_read:
        return "the reference takes a float out of PyTorch"
    if len(program.steps) > _MOST_STEPS or depth > _DEEPEST:
        return "the reference is too deep for a bound to say anything"
    return "its attention is too large to trace" if scores > _MOST_SCORES[device.type] else ""


def _unrounded(value: Value, dtype: Any) -> Value:
    """The ends of a bound are rounded to the output's type anyway."""
    if value.op == "reshape":
        return _unrounded(value.operands[0], dtype).reshape(value.shape)
    return (
        _unrounded(value.operands[0], dtype)
        if (value.op, value.name) == ("may_round", name_of(dtype))
        else value
    )


def graph_of(program: Program, inputs: Tensors, device: Any) -> Graph:
    traced = trace(functools.partial(replay, Regime(program, device)), inputs, program.half_types)
    outputs = {name: (_unrounded(*own), own[1]) for name, own in traced.items() if own[1] != torch.float64}
    lacking = {
        name: node.name
        for name, (value, _) in outputs.items()
        for node in needed_for([value])
        if node.op == "no_rule"
    }
    return Graph(outputs, lacking, sum(map(cost_of, needed_for(value for value, _ in outputs.values()))))


class Prover:
    """For one result of one call."""

    def __init__(self, graph: Graph, evaluations: Evaluations, observed: Tensors, is_deep: bool) -> None:
        self._graph, self._evaluations, self._observed, self._is_deep = graph, evaluations, observed, is_deep
        self.is_whole = graph.cost <= _BUDGETS[is_deep]

    @functools.cached_property
    def _parts(self) -> list[_Part]:
        if self.is_whole:
            inputs = {name: own.cpu() for name, own in self._evaluations.inputs.items()}
            return [_Part(self._graph.encoded, inputs, dict.fromkeys(self._observed))]
        names = [
            name for name in self._observed if name in self._graph.outputs and self._observed[name].numel()
        ]
        return [part for name in names for part in self._tiles(name, _BUDGETS[self._is_deep] // len(names))]

    def _tiles(self, name: str, budget: int) -> list[_Part]:
        screen = self._evaluations.screens[name]
        parts: list[_Part] = []
        affordable = self._graph.affordable.get((budget, name), _PLACES[0])
        worst = screen.worst_places(self._observed[name], 32) if affordable else None
        for number in range(_TILES[self._is_deep]):
            for count in (own for own in _PLACES if own <= affordable):
                places = _places_to_prove(worst, screen.shape, number, count)
                for earlier in parts:
                    places = places[~torch.isin(places, earlier.places[name])]
                try:
                    parts += [self._tile(name, places, budget)] if len(places) else []
                    affordable = count
                    break
                except TooCostlyError:
                    affordable = count - 1
        self._graph.affordable[budget, name] = affordable
        return parts

    def _tile(self, name: str, places: Any, budget: int) -> _Part:
        (value, dtype), device = self._graph.outputs[name], self._evaluations.device
        tile = Tile(self._evaluations.inputs, budget, device)
        return _Part(
            encode({name: (tile.part(value, places.to(device)), dtype)}), tile.inputs, {name: places}
        )

    def proofs(
        self, allowed: Allowances, results: Tensors | None = None, excused: Tensors | None = None
    ) -> dict[str, Proof]:
        """`results` stand in for the kernel's. The `excused` positions of an output get no bound."""
        results, tiles, kept = results or self._observed, [], []
        for part in self._parts:
            own = {name: _at(results[name], places) for name, places in part.places.items()}
            left_out = {
                name: (
                    at if part.places[name] is None else torch.isin(part.places[name], at).nonzero().view(-1)
                ).tolist()
                for name, at in (excused or {}).items()
                if name in own
            }
            kept.append(own)
            described = {"inputs": library.by_address(part.inputs), "observed": library.by_address(own)}
            tiles.append(part.graph | described | {"excused": left_out})
        storage = min(map(name_of, self._evaluations.program.half_types), default="float32")
        answer = library.ask("prove", tiles=tiles, allowances=sorted(allowed), storage=storage)
        if "unprovable" in answer:
            raise UnprovableError(answer["unprovable"])
        return {name: self._placed(name, own) for name, own in answer["outputs"].items()}

    def _placed(self, name: str, answer: dict[str, Any]) -> Proof:
        """The answer counts positions through all the tiles, one after another."""
        errors, failed = json.loads(answer["errors"]), torch.tensor(answer["failed"], dtype=torch.int64)
        places = (
            None
            if self.is_whole
            else torch.cat([own.places[name] for own in self._parts if name in own.places])
        )
        shape = self._observed[name].shape
        for element in [errors["worst"], *errors.get("next_worst", [])] if "worst" in errors else []:
            place = element["index"][0] if places is None else int(places[element["index"][0]])
            element["index"] = index_of(place, shape)
        return Proof(
            errors,
            failed if places is None else places[failed],
            answer["zeros_pass"],
            answer["zeros_are_right"],
        )


def index_of(place: int, shape: Any) -> list[int]:
    index = []
    for size in reversed(shape):
        place, rest = divmod(place, size)
        index.append(rest)
    return index[::-1]


def _at(tensor: Any, places: Any) -> Any:
    flat = tensor.reshape(-1)
    return (flat if places is None else flat[places.to(flat.device)]).cpu().contiguous()


def _places_to_prove(worst: Any, shape: Any, number: int, count: int) -> Any:
    """The worst places go first. Then come the last elements, the first, and others that are drawn."""
    size, width = shape.numel(), shape[-1] if shape else 1
    if number == 0 or count < len(worst):
        # With few places to a tile, later tiles go on with the worst.
        return worst[number * count : (number + 1) * count].unique()
    # A box of rows and columns suits a product, and whole rows suit the rest.
    columns = min(width, count if count > 1 << 10 else max(int(count**0.5), 1))
    rows = min(max(count // columns, 1), size // width)
    if number < 3:
        chosen = [
            torch.arange(own - n, own) if number == 1 else torch.arange(n)
            for own, n in ((size // width, rows), (width, columns))
        ]
    else:
        dice = generator_for(number, "proof")
        chosen = [
            torch.randint(own, [n], generator=dice) for own, n in ((size // width, rows), (width, columns))
        ]
    return (chosen[0].unsqueeze(1) * width + chosen[1]).unique()
