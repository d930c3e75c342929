"""One check in the worker: makes each case from its recipe, and has the harness run it."""

from __future__ import annotations

import ctypes
import json
import os
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from conformance.cases.gradients import incoming_gradients
from conformance.cases.layouts import STORAGE, without_repeats
from conformance.cases.recipe import (
    EXAMPLE,
    FORWARD,
    HUGE,
    LAYOUT,
    TIES,
    TUNING,
    Attributes,
    Recipe,
    for_the_reference,
)
from conformance.errors import CheckError
from conformance.tracing.answers import Message, tensor_in
from conformance.tracing.axes import shapes_of
from conformance.tracing.host_mode import Tensors, bytes_of
from conformance.values.allowances import REARRANGED, STORED_INTERMEDIATES
from conformance.values.answers import Judge, outputs_of
from conformance.values.verdict import Terms
from conformance.virtual_gpu import triton_driver
from conformance.worker import library
from conformance.worker.allocations import GuardedAllocations
from conformance.worker.autotuning import WINNERS
from conformance.worker.calls import Calls
from conformance.worker.job import Job, Outcome
from conformance.worker.kernel import unlike_the_reference
from conformance.worker.link import Link
from conformance.worker.problems import Problem

# A call's use of streams depends on its values only if it waits for them, and then these cannot check it.
# The alignment that it assumes does not either, and the guard pages misalign the tensors of every case.
_ONCE_FOR_EACH_SHAPE = ["stream_order", "early_start", "side_stream", "alignment"]


def _address_of(function: Any) -> int | None:
    return ctypes.cast(function, ctypes.c_void_p).value


def _question_about(recipe: Recipe, tensors: Tensors) -> Message:
    return library.question_about(recipe.op, tensors, for_the_reference(recipe.attributes))


def _add_failure(result: dict[str, Any], check: str, tensor: str, message: str) -> None:
    result["checks"] = [own for own in result["checks"] if own["name"] != check]
    result["checks"].append({"name": check, "status": "fail", "message": message, "tensor": tensor})
    result["status"] = "fail"


class Session:
    """Its public methods are what `check` may ask for."""

    def __init__(self, job: Job, link: Link, allocations: GuardedAllocations, device: str) -> None:
        self.job, self._link, self._device = job, link, device
        self._calls = {op: Calls(job, kernel, allocations) for op, kernel in job.kernels.items()}
        self._stored: dict[str, list[dict[str, Any]]] = {}
        self._shapes_seen: set[object] = set()
        self._constants = {name: (own.detach(), own.detach().clone()) for name, own in job.constants.items()}
        self._tracer = library.Exchange(self._answer_harness)
        self._judge = Judge(self._ask_caller, torch.device(self._device))
        # Once a failure has had no excuse, no advice is wanted for another.
        self._may_be_excused = True
        # Of the present case: the attributes that the reference must know of.
        self._attributes: Attributes = {}
        self._is_loading = False
        if self._device == "cuda" and job.is_large and not job.on_host:
            job.variations.layouts.move_to(torch.device("cuda"))
        operators = [
            {"id": op, "run": _address_of(self._calls[op].run), **signature._asdict()}
            for op, signature in job.signatures.items()
        ]
        settings = {key: getattr(job.options, key) for key in ("precision", "seed", "timeout", "alignment")}
        library.ask("define", operators=operators, tracer=_address_of(self._tracer), **settings)

    def _ask_caller(self, method: str, question: Message, given: Tensors | None) -> Any:
        """The reference stays there, in check/subject.py."""
        try:
            self._link.tell(method, (question, given))
            return self._link.listen()[1]
        except (EOFError, OSError):
            os._exit(2)

    def _answer_harness(self, address: int, size: int, answer_size: Any) -> int | None:
        threads, is_deterministic = torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()
        warns_only = torch.is_deterministic_algorithms_warn_only_enabled()
        # That setting is the kernel's, and would forbid some operators.
        torch._C._set_deterministic_algorithms(False)
        torch.set_num_threads(
            len(os.sched_getaffinity(0)) if self.job.is_large and self._device == "cpu" else 1
        )
        try:
            question = library.unpacked(ctypes.string_at(address, size))
            answer = self._judge.answer(question | {"attributes": self._attributes_for(question)})
        except (torch.OutOfMemoryError, MemoryError) as error:
            answer = {"error": f"the reference does not fit in memory as float64: {error}"}
        except Exception:
            answer = {"error": f"the reference could not be evaluated:\n{traceback.format_exc()}"}
        torch.set_num_threads(threads)
        torch._C._set_deterministic_algorithms(is_deterministic, warn_only=warns_only)
        self._answer = library.packed(answer)
        answer_size[0] = len(self._answer)
        return _address_of(ctypes.c_char_p(self._answer))

    def _attributes_for(self, question: Message) -> Attributes:
        if not self._is_loading:
            return self._attributes
        # Only a stored case's integers can decide whether its shapes fit.
        usual = self.job.signatures[question["op"]].attributes
        return {
            key: own for key, own in question["attributes"].items() if type(own) is int and own != usual[key]
        }

    def close(self) -> None:
        self._judge.close()
        library.ask("release_memory")

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """For the judge, which has further uses for a worker."""
        return function(self, *arguments)

    def stored_cases(self, file: str) -> list[dict[str, Any]]:
        if file not in self._stored:
            self._is_loading = True
            try:
                self._stored[file] = library.ask("load", files=[file])
            finally:
                self._is_loading = False
        return self._stored[file]

    def tensors(self, recipe: Recipe) -> Tensors | None:
        """None for a stored program of several calls, and for a case that cannot be made."""
        example = self.job.variations.layouts.example
        if recipe.stored:
            inputs = library.ask("stored_inputs", place=self._place_of(recipe))
            return inputs and example | {name: tensor_in(described) for name, described in inputs.items()}
        if (made := self.job.variations.make(recipe)) is None:
            return None
        tensors = {name: recipe.tensors.get(name, own) for name, own in made.items()}
        if recipe.op == FORWARD:
            return tensors
        # An expanded input has other values, on which the outputs' shapes may depend.
        repeated = {key: own for key, own in recipe.attributes.items() if key.removesuffix(LAYOUT) in tensors}
        laid_out = self.job.variations.layouts.changed(repeated).laid_out(tensors) if repeated else tensors
        tensors = {name: laid_out[name] for name in tensors}
        program = self._judge.recording_for(
            _question_about(replace(recipe, op=FORWARD), tensors), tensors
        ).program
        if program is None:
            return None
        return tensors | incoming_gradients(outputs_of(program), self.job.options.seed) | recipe.tensors

    def _place_of(self, recipe: Recipe) -> int | None:
        return self.stored_cases(recipe.stored[0])[recipe.stored[1]]["place"] if recipe.stored else None

    def _laid_out(self, tensors: Tensors | None, recipe: Recipe) -> Tensors:
        if tensors is None:
            return {}
        return self._calls[recipe.op].layouts.laid_out(tensors, has_own_neighbours=recipe.is_example)

    def _described(self, inputs: Tensors) -> dict[str, Any]:
        stay = [
            name
            for name in inputs
            if self._device == "cuda" and name.removesuffix(STORAGE) in self.job.on_host
        ]
        return library.by_address(inputs, stay)

    def _larger_inputs(self, recipe: Recipe) -> Tensors:
        larger = self.job.variations.with_more_rows()
        if larger is None or not (recipe.is_example and recipe.in_graph):
            return {}
        larger = replace(larger, op=recipe.op)
        return self._laid_out(self.tensors(larger), larger)

    def check(self, recipe: Recipe, mode: str = "in_full", stand_ins: Tensors | None = None) -> Outcome:
        """`mode` is one of harness/procedure/case_mode.hpp. `stand_ins` take the place of its results."""
        started, job, calls = time.monotonic(), self.job, self._calls[recipe.op]
        with job.kernels[recipe.op].callee.changed(recipe.attributes, in_place=True):
            calls.begin_case(recipe, stand_ins)
            self._attributes = for_the_reference(recipe.attributes)
            outcome = self._outcome_of(
                recipe, mode, counts_launches=job.counts_launches and stand_ins is None
            )
            outcome.tuning, outcome.gradients, self._attributes = calls.tuning, calls.gradients, {}
            outcome.has_launched |= calls.has_called_triton
            calls.begin_case(Recipe(EXAMPLE))
        if outcome.result is not None:
            outcome.result["seconds"] = time.monotonic() - started
        if outcome.result is not None and outcome.aftermath == "usable":
            self._check_constants(outcome.result)
        return outcome

    def _outcome_of(self, recipe: Recipe, mode: str, counts_launches: bool) -> Outcome:
        job, calls, tensors = self.job, self._calls[recipe.op], self.tensors(recipe)
        if tensors is None and not recipe.stored:
            return Outcome(None)
        inputs, larger = self._laid_out(tensors, recipe), self._larger_inputs(recipe)
        shapes = shapes_of(tensors or {})
        kind = (recipe.op, *shapes.values())
        is_new = kind not in self._shapes_seen
        self._shapes_seen.add(kind)
        is_variation = bool(recipe.stress or recipe.attributes) and not is_new
        # Each further run of these would fill gigabytes, or launch every configuration.
        runs_once = recipe.is_trial or recipe.attributes.get(HUGE) or recipe.attributes.get(TUNING) in WINNERS
        deterministic = job.options.deterministic
        # PyTorch's threads spin, which beside other workers makes a small call fifty times as slow. So a race
        # among them is looked for only in the example.
        torch.set_num_threads(job.cpu_threads if recipe.is_example or recipe.stored else 1)
        self._begin_judging(recipe, mode)
        answer = library.ask(
            "check",
            id=recipe.id,
            op=recipe.op,
            place=self._place_of(recipe),
            inputs=self._described(inputs) if tensors is not None else None,
            attributes=self._attributes,
            larger_inputs=self._described(larger),
            mode="first_run_only" if runs_once and mode == "in_full" else mode,
            deterministic=recipe.op == FORWARD if deterministic is None else deterministic,
            may_compile=is_new or bool(recipe.attributes),
            may_be_weak=not (recipe.is_example or recipe.stored),
            tries_graphs=recipe.in_graph,
            counts_launches=counts_launches,
            left_out=["graph_replay"] * (not recipe.in_graph) + _ONCE_FOR_EACH_SHAPE * is_variation,
        )
        result = json.loads(answer.pop("result"))
        outcome = Outcome(result, shapes, uses_triton=triton_driver.is_in_use(), **answer)
        outcome.lacking, outcome.needed = frozenset(self._judge.lacking), self._judge.needed
        failed = {check["name"] for check in outcome.failed_checks}
        if self._judge.advises and failed & {"values", "accuracy"} and not outcome.needed:
            self._may_be_excused = False
        if calls.problems:
            outcome.problem = _problem_behind(outcome, calls.problems)
        has_raised = (
            outcome.problem and outcome.aftermath == "usable" and not (recipe.is_example or recipe.stored)
        )
        if has_raised and tensors and not recipe.is_trial and self._rejects(recipe, tensors):
            return Outcome(None)
        if invalid := next((own["message"] for own in outcome.failed_checks if own["name"] == "case"), None):
            if recipe.stored or (recipe.is_example and not recipe.tensors):
                raise CheckError(f"{recipe.id}: {invalid}")
            if (
                tensors
                and self._judge.recording_for(_question_about(recipe, tensors), tensors).is_untraceable
            ):
                way_out = recipe.change.declaration if recipe.change else ""
                raise CheckError(
                    f"{recipe.id}: {invalid}" + f". To leave such cases out, pass {way_out}" * bool(way_out)
                )
            if not tensors or self._rejects(recipe, tensors):
                return Outcome(None)
            # The reference takes these inputs, and only its evaluation in float64 does not.
            result["checks"] = [own for own in outcome.failed_checks if own["name"] != "case"]
            if not result["checks"]:
                result |= {"status": "skip", "message": f"its values could not be judged: {invalid}"}
        elif calls.new_sharing and tensors and result["status"] == "pass":
            self._check_sharing(recipe, tensors, result)
        return outcome

    def _rejects(self, recipe: Recipe, tensors: Tensors) -> bool:
        return self._judge.rejects(_question_about(recipe, tensors), tensors)

    def _check_sharing(self, recipe: Recipe, tensors: Tensors, result: dict[str, Any]) -> None:
        """At another size or layout, the reference too may give a view where it gave a copy."""
        program = self._judge.recording_for(_question_about(recipe, tensors), tensors).program
        has_other_layout = any(key.endswith(LAYOUT) for key in recipe.attributes)
        for name, other in self._calls[recipe.op].new_sharing if program else ():
            if program and not program.may_share(name, other, has_other_layout):
                _add_failure(result, "results", name, unlike_the_reference(name, other))
                return

    def _begin_judging(self, recipe: Recipe, mode: str) -> None:
        options, is_deep = self.job.options, recipe.is_example or bool(recipe.stored)
        # Nobody has written the gradient's formula: autograd's is one of many, and a kernel saves its forward
        # results in their own type.
        is_unasked = recipe.op != FORWARD and options.backward is None
        terms = Terms(
            options.allow | ({REARRANGED, STORED_INTERMEDIATES} if is_unasked else set()),
            (is_deep and not recipe.in_graph) or bool(recipe.stored),
            tuple(options.waive),
            options.non_finite,
            may_tie=is_unasked and TIES in recipe.attributes,
        )
        self._judge.terms, self._judge.needed = terms, []
        self._judge.thinned = () if is_unasked else self.job.variations.mostly_zeros
        self._judge.advises = self._may_be_excused and mode == "in_full"
        if self.job.is_large and self._device == "cuda":
            # The harness reads the inputs on a stream of its own.
            torch.cuda.synchronize()

    def _check_constants(self, result: dict[str, Any]) -> None:
        for name, (tensor, original) in self._constants.items():
            if not bytes_of(tensor).equal(bytes_of(original)):
                without_repeats(tensor, tensor.stride()).copy_(without_repeats(original, tensor.stride()))
                message = f"it changed {name}, which it holds, and which the reference leaves as it is"
                _add_failure(result, "inputs_unchanged", name, message)


def _problem_behind(outcome: Outcome, problems: list[Problem]) -> Problem | None:
    """The exception that has decided the case, if one has. The check that it failed gets its proper name."""
    assert outcome.result is not None
    if outcome.result["status"] == "skip":
        return problems[0]
    for check in outcome.failed_checks:
        for problem in problems:
            if check.get("message", "").endswith(
                problem.message[-40:].encode(errors="backslashreplace").decode()
            ):
                if problem.check:
                    check |= {"name": problem.check, "message": problem.message}
                return problem
    return None
