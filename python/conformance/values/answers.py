"""Answers the questions of harness/outside/traced_operator.cpp about a call."""

from __future__ import annotations

import functools
import json
import warnings
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import torch

from conformance.cases.layouts import STORAGE
from conformance.tracing.answers import Message, Recording, key_of, tensor_in
from conformance.tracing.graph import name_of
from conformance.tracing.host_mode import Tensors
from conformance.tracing.program import Program
from conformance.values import advice
from conformance.values.allowances import TF32, Allowances, grades
from conformance.values.captured import Captures
from conformance.values.evaluations import Evaluations, RejectedError, have_same_bits
from conformance.values.proof import Graph, graph_of, why_unprovable
from conformance.values.verdict import Results, Terms, have_right_values, why_rearranged

_MOST_KEPT = 8
# Devices differ in the types of some results, so only a program with a tensor this large leaves its own.
_MOST_ON_THE_CPU = 1 << 22


@dataclass
class _Known:
    question: Message
    recording: Recording
    # The inputs for which alone it holds, if it depends on their values.
    inputs: Tensors | None = None
    graph: Graph | None = None
    captures: Captures | None = None

    @property
    def program(self) -> Program:
        if self.recording.program is None:
            raise RejectedError(self.recording.rejection)
        return self.recording.program


class Judge:
    """`ask` calls `record` or `run_as_written` of tracing/answers.py, wherever the reference is."""

    def __init__(self, ask: Callable[[str, Message, Tensors | None], Any], device: Any) -> None:
        self._ask, self._device = ask, device
        self._known: dict[tuple[str, bool], _Known] = {}
        self._last: Evaluations | None = None
        self._finish: Callable[[], Message] | None = None
        self._prover_thread = ThreadPoolExecutor(1)
        # The allowances are added to those of the question's grade.
        self.terms = Terms(frozenset())
        # The inputs that some case of the present operator makes mostly zeros.
        self.thinned: Collection[str] = ()
        # Whether to look for the allowances that a failure needs, and what was found.
        self.advises = True
        self.needed: list[Allowances] = []
        # Operators with no rule.
        self.lacking: set[str] = set()

    def answer(self, question: Message) -> Message:
        try:
            with warnings.catch_warnings():
                # They would be about inputs that the user has never seen.
                warnings.simplefilter("ignore")
                return self._answer(question)
        except RejectedError as error:
            return {"rejection": str(error)}

    def forget(self) -> None:
        """Frees the last call's tensors."""
        if self._last:
            self._last.forget()
        self._last = None

    def close(self) -> None:
        self.forget()
        self._known.clear()
        self._prover_thread.shutdown()

    def recording_for(self, question: Message, inputs: Tensors) -> Recording:
        return self._known_for(question, inputs).recording

    def rejects(self, question: Message, inputs: Tensors) -> bool:
        """Whether the reference raises on these inputs."""
        try:
            _ = self._evaluations(self._known_for(question, inputs), inputs).as_written
        except RejectedError:
            return True
        return False

    def _answer(self, question: Message) -> Message:
        if question["ask"] == "finish":
            finish, self._finish = self._finish, None
            assert finish is not None
            return finish()
        tensors = [own for part in ("inputs", "observed") for own in question.get(part, {}).values()]
        if any(own.get("device") == "cuda" for own in tensors):
            # The harness has a stream of its own.
            torch.cuda.synchronize()
        inputs = _tensors(question["inputs"]) if question["has_values"] else None
        known = self._known_for(question, inputs)
        if known.recording.needs_values and inputs is None and question["can_have_values"]:
            return {"needs_values": True}
        if question["ask"] == "trace":
            if inputs is not None and known.program.has_indices:
                _ = self._evaluations(known, inputs).truth
            return {"outputs": outputs_of(known.program)}
        assert inputs is not None
        evaluations = self._evaluations(known, inputs)
        if question["ask"] == "graph":
            return self._graph(known, evaluations).encoded
        return self._judge(known, evaluations, question)

    def _known_for(self, question: Message, inputs: Tensors | None) -> _Known:
        specs = {
            name: {"dtype": own["dtype"], "shape": list(own["shape"])}
            for name, own in question["inputs"].items()
            if not name.endswith(STORAGE)
        }
        asked = {"op": question["op"], "attributes": question["attributes"], "inputs": specs}
        call = key_of(asked)
        if (call, False) not in self._known:
            self._keep((call, False), _Known(asked, self._ask("record", asked, None)))
        usual = self._known[call, False]
        if inputs is None or (usual.recording.program and not usual.recording.program.reads_values):
            return usual
        own = self._known.get((call, True))
        if own is None or not (own.inputs is None or have_same_bits(own.inputs, inputs)):
            own = _Known(asked, self._ask("record", asked, inputs))
            if not own.recording.program or own.recording.program.reads_values:
                own.inputs = {name: tensor.clone() for name, tensor in inputs.items()}
            self._keep((call, True), own)
        return own

    def _keep(self, key: tuple[str, bool], known: _Known) -> None:
        if len(self._known) >= _MOST_KEPT:
            # The first two are most likely the example's, which most cases share.
            del self._known[list(self._known)[2]]
        self._known[key] = known

    def _evaluations(self, known: _Known, inputs: Tensors) -> Evaluations:
        program = known.program
        if self._last is None or not self._last.is_of(program, inputs):
            self.forget()
            is_large = program.work.largest > _MOST_ON_THE_CPU
            device = self._device if is_large or program.device_type == "cuda" else torch.device("cpu")
            program.constants = {number: own.to(device) for number, own in program.constants.items()}
            known.captures = known.captures or (Captures(program) if device.type == "cuda" else None)
            run = functools.partial(self._ask, "run_as_written", known.question)
            # The harness's memory is its own again after the question.
            copies = {name: inputs[name].to(device, copy=True) for name in program.inputs}
            self._last = Evaluations(program, copies, device, known.captures, run, self.thinned)
        return self._last

    def _graph(self, known: _Known, evaluations: Evaluations) -> Graph:
        if known.graph is None:
            known.graph = graph_of(evaluations.program, evaluations.inputs, evaluations.device)
            self.lacking |= set(known.graph.lacking.values())
        return known.graph

    def _judge(self, known: _Known, evaluations: Evaluations, question: Message) -> Message:
        allowed = self.terms.allowed | grades()[question["grade"]]
        # In one instruction, Hopper cuts 32 terms of a float8 product 13 bits below the largest, and no
        # kernel can ask for more. That loses 2^-9 of the largest on average, as TF32 may of each term.
        terms = replace(self.terms, allowed=allowed | ({TF32} if known.program.multiplies_float8 else set()))
        why_unproven = why_unprovable(known.program, evaluations.roles.depth, evaluations.device)
        why_unproven = why_unproven or why_rearranged(evaluations, terms)
        graph = None if why_unproven else self._graph(known, evaluations)
        observed = _tensors(question["observed"])
        may_wait = question["may_wait"] and all(
            own.device.type == "cpu" for own in (evaluations, *observed.values())
        )
        observed = {name: own.clone() for name, own in observed.items()} if may_wait else observed
        results = Results(evaluations, observed, graph, why_unproven, terms.is_deep)
        if not (may_wait and results.is_small):
            return self._verdict(results, terms)
        # The proof goes on while the GPU makes the case's other runs.
        results.begin_proof(terms.allowed, self._prover_thread)
        self._finish = functools.partial(self._verdict, results, terms)
        return {"is_pending": True}

    def _verdict(self, results: Results, terms: Terms) -> Message:
        verdicts = results.verdicts(terms)
        if have_right_values(verdicts):
            tightest = advice.tightest_grade_met(results, terms, verdicts)
        else:
            self.needed = advice.needed_allowances(results, terms, verdicts) if self.advises else []
            enough = [terms.allowed | own for own in self.needed]
            tightest = next(
                (name for name, own in grades().items() if any(map(own.issuperset, enough))), None
            )
        outputs = {
            name: {"checks": json.dumps(own.checks), "unjudged": own.unjudged}
            | {"zeros_pass": own.zeros_pass, "zeros_are_right": own.zeros_are_right}
            for name, own in verdicts.items()
        }
        return {"outputs": outputs, "tightest": tightest or ""}


def outputs_of(program: Program) -> Message:
    return {name: {"dtype": name_of(own.dtype), "shape": own.shape} for name, own in program.outputs.items()}


def _tensors(described: Message) -> Tensors:
    return {name: tensor_in(own) for name, own in described.items() if not name.endswith(STORAGE)}
