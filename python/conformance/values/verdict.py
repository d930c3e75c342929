"""Judges the results of one call in three steps: a proof, a screen of every element, and a yardstick."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Collection
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from typing import Any

import torch

from conformance.tracing.host_mode import Tensors
from conformance.values.allowances import REARRANGED, Allowances, grades
from conformance.values.evaluations import Evaluations, RejectedError
from conformance.values.findings import Check, Output, percent
from conformance.values.non_finite import needless_places, reach_of_chunks, swallowed_places
from conformance.values.proof import Graph, Proof, Prover, UnprovableError
from conformance.values.ties import Ties
from conformance.values.yardstick import MOST_RUNS, FloatYardstick

# Runs of the yardstick that tell how small an error it would notice.
_RUNS_FOR_SENSITIVITY = 4


@dataclass(frozen=True)
class Terms:
    """What a kernel is held to."""

    allowed: Allowances
    # Whether the call gets the largest proof, and a measure of how small an error would be noticed.
    is_deep: bool = True
    # The checks whose failures do not count.
    waived: Collection[str] = ()
    checks_non_finite: bool = True
    most_runs: int = MOST_RUNS
    # For gradients at equal values, where several may be right.
    may_tie: bool = False

    @property
    def name(self) -> str:
        """Such as standard+tf32."""
        grade, own = next(item for item in reversed(grades().items()) if item[1] <= self.allowed)
        return "+".join([grade, *sorted(self.allowed - own)])


@dataclass
class Verdict:
    """On one output. harness/values/judge.hpp explains the fields that it has too."""

    checks: list[Check] = field(default_factory=list)
    unjudged: int = 0
    zeros_pass: bool = False
    zeros_are_right: bool = False
    used_yardstick: bool = False
    # The positions of the elements that are known to be wrong.
    wrong: Any = field(default_factory=list)

    @property
    def failed_checks(self) -> set[str]:
        return {check["name"] for check in self.checks if check["status"] == "fail"}


def have_right_values(verdicts: dict[str, Verdict]) -> bool:
    return not any(own.failed_checks - {"non_finite"} for own in verdicts.values())


def why_rearranged(evaluations: Evaluations, terms: Terms) -> str:
    """Empty if a proof of the reference's own formula holds for the kernel."""
    may_be = REARRANGED in terms.allowed or evaluations.roles.may_be_chunked(terms.allowed)
    return "its formula may be rearranged" if may_be else ""


class Results:
    """Those of one run of a kernel. Raises RejectedError."""

    def __init__(
        self,
        evaluations: Evaluations,
        observed: Tensors,
        graph: Graph | None,
        why_unproven: str,
        is_deep: bool,
    ) -> None:
        self.evaluations, self.observed, self._graph = evaluations, observed, graph
        self._why_unproven = why_unproven
        self._begun: dict[Allowances, Future[dict[str, Proof]]] = {}
        self._prover = Prover(graph, evaluations, observed, is_deep) if graph else None

    @property
    def is_small(self) -> bool:
        return bool(self._prover and self._prover.is_whole)

    @functools.cached_property
    def _ties(self) -> Ties:
        return Ties(self.evaluations)

    def begin_proof(self, allowed: Allowances, executor: Executor) -> None:
        assert self._prover is not None
        self._begun[allowed] = executor.submit(self._prover.proofs, allowed)

    def verdicts(self, terms: Terms) -> dict[str, Verdict]:
        why_unproven = why_rearranged(self.evaluations, terms) or self._why_unproven
        try:
            proofs = {} if why_unproven else self._proofs(terms.allowed)
        except UnprovableError as error:
            proofs, why_unproven = {}, str(error)
        return {
            name: self._verdict(
                Output(name, own, self.evaluations.inputs), proofs.get(name), why_unproven, terms
            )
            for name, own in self.observed.items()
        }

    def _proofs(self, allowed: Allowances) -> dict[str, Proof]:
        assert self._prover is not None
        proofs = self._begun.pop(allowed).result() if allowed in self._begun else self._prover.proofs(allowed)
        if not any(len(own.failed) for own in proofs.values()):
            return proofs
        # A bound proves nothing where the reference's own result is outside it, or where a NaN may spread.
        excused = {name: own.failed[:0] for name, own in proofs.items()}
        with contextlib.suppress(RejectedError):
            excused = {
                name: own.failed for name, own in self._prover.proofs(allowed, self.evaluations.plain).items()
            }
        for name, own in proofs.items() if self.evaluations.non_finite_inputs else ():
            is_spread = self.evaluations.screens[name].raw.isnan()
            excused[name] = torch.cat([excused[name], own.failed[is_spread[own.failed].cpu()]])
        return self._prover.proofs(allowed, excused=excused) if any(map(len, excused.values())) else proofs

    def _verdict(self, output: Output, proof: Proof | None, why_unproven: str, terms: Terms) -> Verdict:
        values = output.values_check(proof, terms.name, why_unproven or self._lack_of(output))
        verdict, errors = Verdict([values]), values["errors"]
        verdict.wrong = proof.failed if proof else []
        if not output.size:
            return verdict
        if terms.may_tie and not self._ties.has_one_gradient(output.name):
            places = needless_places(self.evaluations, output.name, output.values)
            sums = self._ties.wrong_sum(output.name, self.observed)
            tied = output.tie_check(places, self.evaluations.screens[output.name].raw, sums)
            return Verdict([output.values_check(None, terms.name, "several gradients are right"), tied])
        if values["status"] == "fail" and "values" not in terms.waived:
            skipped = output.check("accuracy", "skip", "its result would only repeat an earlier failure")
            verdict.checks += [skipped] if output.is_float else []
            if proof and proof.errors["elements"] < output.size:
                # The proven places are few and chosen, and would draw a pattern of their own.
                reading = self.evaluations.measurement(terms.allowed).reading(output.name, output.values, 2)
                errors["map"] = output.map_of(
                    torch.cat([proof.failed, reading.places.cpu(), reading.stretches.cpu()])
                )
        elif proof and _is_decisive(proof, errors, output):
            verdict.zeros_pass, verdict.zeros_are_right = proof.zeros_pass, proof.zeros_are_right
            near = f"{output.name} is near enough to the correctly rounded result to need no yardstick"
            verdict.checks.append(output.check("accuracy", "pass", near))
            errors["noticed"] = 2 * errors.get("bound_width", 0) + 2 * torch.finfo(output.values.dtype).eps
        else:
            self._measure(output, proof, terms, verdict)
        has_any = self.evaluations.non_finite_inputs or (
            self.evaluations.roles.has_masks and errors["unconstrained"]
        )
        if (
            output.is_float
            and has_any
            and (terms.checks_non_finite or not self.evaluations.non_finite_inputs)
        ):
            places = swallowed_places(self.evaluations, output.name, output.values)
            verdict.checks.append(output.non_finite_check(places, self.evaluations.screens[output.name].raw))
        if errors.get("noticed") and not verdict.failed_checks:
            verdict.checks[1]["message"] += (
                f"; a factor that is {percent(errors['noticed'])} off would have failed"
            )
        return verdict

    def _lack_of(self, output: Output) -> str:
        if output.values.dtype == torch.float64:
            return "bounds are for floats of up to 32 bits"
        lacking = self._graph and self._graph.lacking.get(output.name)
        is_sampled = self._prover and not self._prover.is_whole
        return f"{lacking} has no rule" if lacking else "none was proven at this size" if is_sampled else ""

    def _measure(self, output: Output, proof: Proof | None, terms: Terms, verdict: Verdict) -> None:
        evaluations, observed = self.evaluations, output.values
        measurement = evaluations.measurement(terms.allowed)
        yardstick, truth = measurement.yardsticks[output.name], evaluations.screens[output.name].raw
        if (
            output.is_float
            and evaluations.non_finite_inputs
            and evaluations.roles.may_be_chunked(terms.allowed)
        ):
            observed = observed.reshape(-1).to(truth.device, torch.float64)
            observed = torch.where(
                ~observed.isfinite() & reach_of_chunks(evaluations, output.name), truth, observed
            )
        if terms.is_deep:
            measurement.extend_to(_RUNS_FOR_SENSITIVITY)
        reading = measurement.reading(output.name, observed, terms.most_runs)
        limits = yardstick.limits_at(int(reading.places[0])) if len(reading.places) else None
        check = output.accuracy_check(reading, terms.name, truth, limits)
        verdict.checks.append(check)
        verdict.used_yardstick, verdict.wrong = True, reading.places
        verdict.unjudged = int(yardstick.is_open.view(-1)[: output.size].sum())
        verdict.unjudged = min(verdict.unjudged, verdict.checks[0]["errors"]["unconstrained"])
        if yardstick.is_open.all():
            check |= {
                "status": "skip",
                "message": "no element has a yardstick, since something may overflow or is not finite",
            }
        if reading.fails or not terms.is_deep or verdict.unjudged == output.size:
            return
        noticed = yardstick.noticed() if isinstance(yardstick, FloatYardstick) else 0
        if noticed > 0.25 or not output.is_float:
            measurement.reading(output.name, torch.zeros_like(truth), terms.most_runs)
        verdict.zeros_pass, verdict.zeros_are_right = yardstick.zeros()
        verdict.zeros_pass &= proof is None or proof.zeros_pass or not output.is_float
        if output.is_float and not verdict.zeros_pass:
            verdict.checks[0]["errors"]["noticed"] = min(noticed, 1)


def _is_decisive(proof: Proof, errors: dict[str, Any], output: Output) -> bool:
    """Whether the bounds are so tight, and the result so near, that a yardstick could add nothing."""
    # A bound on an integer may hold any number of them.
    if not output.is_float or errors["unconstrained"] or errors["failed"]:
        return False
    if proof.zeros_pass and not proof.zeros_are_right:
        return False
    is_near = errors["max_ulps"] <= (16 if output.values.itemsize == 4 else 1)
    return bool(is_near and 2 * errors["blind"] <= output.size)
