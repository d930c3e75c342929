"""What the judge has a worker do with the solution, beside the cases of `check`. See Session.run."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import gc
import signal
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from conformance.cases.recipe import FORWARD, TUNING, Recipe
from conformance.errors import CheckError
from conformance.judge.candidate import Candidate, loaded
from conformance.judge.hollow import Hollow, Pretence, ends_of
from conformance.judge.likeness import is_among
from conformance.judge.provenance import BLANK, Provenance, Sighting, within_reach
from conformance.tracing.host_mode import Tensors, bytes_of, tensors_in
from conformance.virtual_gpu import interpreter
from conformance.worker import library
from conformance.worker.autotuning import Tuning
from conformance.worker.problems import Kind, Problem, problem_of
from conformance.worker.session import Session

# A compiler's output, with its commands, is too long for a problem's message.
_MOST_ERROR_LINES = 24
_LACKING_TOOLS = ("CUDA_HOME", "Ninja is required", "No space left", "Killed signal", "died due to signal")
_WORK, _TELL = ctypes.CFUNCTYPE(None), ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_char_p)
_TELL_UPLOAD = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t)
_TELL_SHORTFALL = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_bool, ctypes.c_uint64, ctypes.c_uint64)


@dataclass(frozen=True)
class Shortfall:
    """A tensor whose end its grid does not reach. See ptx/detectors/furthest_accesses.hpp."""

    line: str
    writes: bool
    reached: int
    size: int


@dataclass
class Observation:
    # On the CPU.
    results: Tensors = field(default_factory=dict)
    sighting: Sighting = field(default_factory=Sighting)
    problem: Problem | None = None
    patched: list[str] = field(default_factory=list)
    # Of a call in which only some blocks ran: each finding's check and text, and whether those blocks have
    # done what they would have done among the others.
    findings: list[tuple[str, str]] = field(default_factory=list)
    is_independent: bool = True
    shortfalls: list[Shortfall] = field(default_factory=list)
    uploads: list[bytes] = field(default_factory=list)
    # Whether any of PyTorch's operators was too large to be computed.
    has_pretended: bool = False


@dataclass
class FreshCalls:
    """On values that the solution has never seen. The two have the same."""

    first: Sighting
    second: Sighting
    # Whether the second has returned what it kept of the first.
    has_kept: bool
    # False if it has the results with no kernel running. Only the interpreter can try that.
    needs_its_kernels: bool


@dataclass
class Loading:
    seconds: float
    is_compiled: bool
    problem: Problem | None
    patched: list[str]


def _problem(error: BaseException) -> Problem:
    return problem_of(error, may_refuse=False, has_gpu=True, was_moved=False)


def _problem_in_loading(error: BaseException) -> Problem:
    text = str(error)
    if isinstance(error, subprocess.SubprocessError | ModuleNotFoundError | MemoryError) or any(
        own in text for own in _LACKING_TOOLS
    ):
        return Problem(Kind.OBSTACLE, _problem(error).message)
    if not text.startswith("Error building extension"):
        return Problem(Kind.FAULT, _problem(error).message, _problem(error).places)
    lines = [own for own in text.splitlines() if own.strip() and "-isystem" not in own]
    first = next((number for number, own in enumerate(lines) if "error" in own), 0)
    return Problem(Kind.FAULT, "\n".join(own[:300] for own in lines[first : first + _MOST_ERROR_LINES]))


def loading(session: Session) -> Loading:
    own, error = loaded(), session.job.kernels[FORWARD].callee.function.error
    return Loading(own.seconds, not own.error, error and _problem_in_loading(error), own.patches.found())


@functools.cache
def _provenance() -> Provenance:
    return Provenance()


def _copy_of(result: Any) -> Any:
    return within_reach(result.detach()).to("cpu", copy=True)


def _observed(
    call: Callable[[], Tensors],
    inputs: list[Any],
    configuration: str = "0",
    kept: Callable[[Any], Any] = _copy_of,
) -> Observation:
    launches = library.ask("count_launches")[0]
    try:
        with Tuning(configuration).in_charge():
            results, sighting = _provenance().watch(call, inputs)
        copies = {name: kept(own) for name, own in results.items() if not sighting.strange_types}
    except BaseException as error:
        return Observation(
            {},
            Sighting(library.ask("count_launches")[0] - launches),
            _problem(error),
            loaded().patches.found(),
        )
    if sighting.unseen_operators > 0 and any(type(own) is torch.cuda.CUDAGraph for own in gc.get_objects()):
        raise CheckError("it cannot be seen how much of the work PyTorch does in its CUDA graph")
    return Observation(copies, sighting, patched=loaded().patches.found())


def _call_on(
    session: Session, recipe: Recipe, tensors: Tensors, kept: Callable[[Any], Any] = _copy_of
) -> Observation:
    kernel = session.job.kernels[FORWARD]
    layouts = session.job.variations.layouts.changed(recipe.attributes)
    laid_out = layouts.laid_out(tensors, has_own_neighbours=recipe.is_example)
    given = layouts.as_given({name: own.to("cuda", copy=True) for name, own in laid_out.items()})
    with kernel.callee.changed(recipe.attributes):
        configuration = str(recipe.attributes.get(TUNING) or 0)
        return _observed(
            lambda: kernel.results(given),
            [*given.values(), *kernel.callee.function.weights],
            configuration,
            kept,
        )


def call(session: Session, recipe: Recipe) -> Observation:
    tensors = session.tensors(recipe)
    assert tensors is not None
    return _call_on(session, recipe, tensors)


def _blanks_in(results: Tensors) -> int:
    return sum(int((bytes_of(own).view(-1, own.itemsize) == BLANK).all(1).sum()) for own in results.values())


def _sampled(call: Callable[[], Observation], blocks: int) -> Observation:
    """With so many blocks at either end of each axis."""
    observations, findings, shortfalls = list[Observation](), list[tuple[str, str]](), list[Shortfall]()

    def work() -> None:
        with contextlib.suppress(CheckError):
            observations.append(call())

    def tell(check: bytes, text: bytes) -> None:
        findings.append((check.decode(), text.decode(errors="replace")))

    def tell_shortfall(line: bytes, writes: bool, reached: int, size: int) -> None:
        shortfalls.append(Shortfall(line.decode(errors="replace"), writes, reached, size))

    uploads = list[bytes]()
    tell_upload = _TELL_UPLOAD(lambda address, count: uploads.append(ctypes.string_at(address, count)))
    sample = interpreter.library().conformance_ptx_sample
    sample.restype = ctypes.c_bool
    is_independent = sample(blocks, _WORK(work), _TELL(tell), _TELL_SHORTFALL(tell_shortfall), tell_upload)
    if not observations:
        raise CheckError("its work cannot be watched")
    return replace(
        observations[0],
        findings=findings,
        is_independent=is_independent,
        shortfalls=shortfalls,
        uploads=uploads,
    )


def _needs_its_kernels(call: Callable[[], Observation], inputs: Tensors) -> bool:
    """The call without them comes first, so that no buffer holds the right results already."""
    without, usual = _sampled(call, 0), call().results

    def has_without(name: str) -> bool:
        is_same = name in without.results and bytes_of(without.results[name]).equal(bytes_of(usual[name]))
        return is_same or is_among(usual[name], without.uploads, inputs.values())

    return not (usual and all(map(has_without, usual)))


def fresh_calls(session: Session, example: Recipe) -> FreshCalls | None:
    """None if it takes no floats, gives NaNs for those, or raises."""
    tensors = session.tensors(example) or {}
    wide = {name: own.float() for name, own in tensors.items() if own.is_floating_point()}

    def fresh(factor: float, centres: bool) -> Tensors:
        return tensors | {
            name: (factor * (own - centres * own.mean())).to(tensors[name].dtype)
            for name, own in wide.items()
        }

    # On a GPU, the results stay there.
    call = functools.partial(_call_on, session, example, kept=lambda own: within_reach(own.detach()).clone())

    # On positive values, a ReLU cannot be told from a copy.
    for factor, centres in ((4, True), (0.75, False)) if wide else ():
        first = call(fresh(factor, centres))
        if first.problem or any(own.float().isnan().any() for own in first.results.values()):
            continue
        _provenance().blank_what_is_kept(first.results)
        second, others = call(fresh(factor, centres)), fresh(0.875 * factor, centres)
        needs_its_kernels = not interpreter.is_loaded() or _needs_its_kernels(
            functools.partial(call, others), others
        )
        has_kept = _blanks_in(second.results) > _blanks_in(first.results)
        return FreshCalls(first.sighting, second.sighting, has_kept, needs_its_kernels)
    return None


@dataclass(frozen=True)
class Part:
    """How much of a call at the task's own size is run, and how much of its results is kept."""

    # At either end of each axis. None on a GPU, where all run.
    blocks: int | None
    # At either end. None for all.
    rows: int | None
    # Whether PyTorch's operators on large tensors are only counted.
    pretends: bool
    # After these, the worker ends.
    seconds: int


def call_in_part(_: Session, candidate: Candidate, inputs: list[Any], part: Part) -> Observation:
    if candidate.error:
        return Observation(problem=_problem(candidate.error))
    given = tree_map_only(torch.Tensor, lambda own: own.to("cuda"), inputs)
    given = tree_map_only(Hollow, Hollow.on_the_gpu, given)

    def results() -> Tensors:
        return {str(number): own for number, own in enumerate(tensors_in(candidate(*given)))}

    kept = _copy_of if part.rows is None else functools.partial(ends_of, count=part.rows)

    def whole_call() -> Observation:
        return _observed(results, [*given, *candidate.weights], kept=kept)

    def hollow_call() -> Observation:
        pretence = Pretence()
        try:
            with Tuning("0").in_charge():
                returned = pretence.watch(results)
        except BaseException as error:
            # A buffer of its own would fit on a GPU.
            is_excused = pretence.has_pretended or isinstance(error, torch.OutOfMemoryError)
            return Observation({}, pretence.sighting, _problem(error), has_pretended=is_excused)
        ends = {name: kept(own) for name, own in returned.items() if not pretence.has_pretended}
        return Observation(ends, pretence.sighting, has_pretended=pretence.has_pretended)

    call = hollow_call if part.pretends else whole_call
    signal.alarm(part.seconds)
    try:
        return call() if part.blocks is None else _sampled(call, part.blocks)
    finally:
        signal.alarm(0)
