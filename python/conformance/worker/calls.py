"""Makes one call of the kernel each time that the harness asks, on the harness's guarded memory."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

from conformance.cases.gradients import Differentiable
from conformance.cases.huge import Growth
from conformance.cases.layouts import STORAGE, without_repeats
from conformance.cases.recipe import ASKS_FOR_GRADIENTS, EXAMPLE, HUGE, TUNING, Recipe
from conformance.tracing.axes import shapes_of
from conformance.tracing.host_mode import Tensors, is_same_view
from conformance.tracing.results import UPDATED, MismatchError
from conformance.virtual_gpu import interpreter, memory
from conformance.worker import abi
from conformance.worker.allocations import GuardedAllocations
from conformance.worker.autotuning import Tuning
from conformance.worker.gradient_trial import gradients_of
from conformance.worker.huge_calls import results_when_grown
from conformance.worker.job import Job
from conformance.worker.kernel import Kernel, overlap, refuse_other_kind, unlike_the_reference
from conformance.worker.problems import Kind, Problem, problem_of
from conformance.worker.tensor import Tensor, plain_to_torch

# The harness uses its buffers again and again. By address, type and shape.
_known_tensors: dict[tuple[object, ...], Any] = {}
_MOST_KNOWN = 1024


def _tensors(items: Any, count: int, device_of: Callable[[str], str]) -> Tensors:
    tensors = {}
    for item in items[:count]:
        own, device = item.tensor, device_of(item.name.decode())
        key = (own.data, device, own.code, own.bits, *own.shape[: own.ndim])
        if key not in _known_tensors:
            if len(_known_tensors) == _MOST_KNOWN:
                _known_tensors.clear()
            _known_tensors[key] = plain_to_torch(Tensor.of(own, 0, device))
        # Another object, since the kernel may change that one's shape.
        tensors[item.name.decode()] = _known_tensors[key].detach()
    return tensors


@functools.cache
def _stream(address: int) -> Any:
    return torch.cuda.ExternalStream(address)


class Calls:
    def __init__(self, job: Job, kernel: Kernel, allocations: GuardedAllocations) -> None:
        self._job, self._kernel, self._allocations = job, kernel, allocations
        self._accepted: set[tuple[object, ...]] = set()
        self.begin_case(Recipe(EXAMPLE))
        self.run = abi.RunFunction(self._answer)

    def begin_case(self, recipe: Recipe, stand_ins: Tensors | None = None) -> None:
        """With `stand_ins`, those are the results and the kernel is not called."""
        self._recipe, self._stand_ins = recipe, stand_ins
        self.layouts = self._job.variations.layouts.changed(recipe.attributes)
        # The first run's results, which no later one may use again.
        self._first_results: Tensors | None = None
        # Pairs of a result and another tensor. The session asks the reference about them.
        self.new_sharing: list[tuple[str, str]] = []
        self.problems: list[Problem] = []
        self.tuning = Tuning(str(recipe.attributes.get(TUNING) or 0))
        self.gradients: Differentiable | None = None
        self.has_called_triton = False

    def _is_like_the_example(self, inputs: Tensors) -> bool:
        shapes = self._job.variations.axes.shapes
        return not self._recipe.guise and all(
            inputs[name].shape == own for name, own in shapes.items() if name in inputs
        )

    def _device_of(self, name: str) -> str:
        return "cpu" if name.removesuffix(STORAGE) in self._job.on_host else self._allocations.device

    def _answer(self, pointer: Any) -> int:
        call = pointer.contents
        inputs = _tensors(call.inputs, call.input_count, self._device_of)
        outputs = _tensors(call.outputs, call.output_count, lambda _: self._allocations.device)
        kinds = [(tensor.dtype, tensor.shape) for name, tensor in inputs.items() if STORAGE not in name]
        kind_of_call = (*kinds, *self._recipe.guise)
        try:
            with contextlib.ExitStack() as scopes:
                if call.stream:
                    torch.cuda.set_stream(_stream(call.stream))
                    if cupy := sys.modules.get("cupy"):
                        scopes.enter_context(cupy.cuda.ExternalStream(call.stream))
                results = self._run(inputs, outputs) if self._stand_ins is None else self._stand_ins
                for name in results.keys() & outputs.keys():
                    _store(name, results[name], outputs[name])
                if self._stand_ins is None:
                    self._restore_views(inputs)
            self._accepted.add(kind_of_call)
            return abi.OK
        except BaseException as error:
            # A refusal may not depend on the values of floats.
            is_about_integers = self._recipe.change is not None and self._recipe.change.kind == "integers"
            may_refuse = kind_of_call not in self._accepted and (
                is_about_integers or not self._allocations.has_just_read_values
            )
            may_refuse |= self.gradients is not None
            has_gpu = self._allocations.device == "cuda"
            was_moved = has_gpu and not self._job.is_example_on_gpu
            problem = problem_of(error, may_refuse, has_gpu, was_moved, self._is_like_the_example(inputs))
            self.problems.append(problem)
            abi.write_text(problem.message, call.message, call.message_capacity)
            return abi.UNSUPPORTED if problem.kind is Kind.REFUSAL else abi.ERROR

    def _run(self, inputs: Tensors, outputs: Tensors) -> Tensors:
        kernel, is_first = self._kernel, self._first_results is None
        given, attributes = self.layouts.as_given(inputs), self._recipe.attributes
        changed = [name for name in kernel.written if name in given]
        for name in dict.fromkeys(changed):
            if given[name] is inputs[name]:
                given[name] = self._changeable(inputs[name], outputs.get(name + UPDATED))
        buffers = [outputs[name] for name in kernel.form.fresh] if kernel.takes_outputs else []
        with contextlib.ExitStack() as scopes:
            # Autograd forbids a write to a leaf, and `out=`.
            self._job.modes.enter(scopes, self._allocations.device, allows_grad=not (changed or buffers))
            scopes.enter_context(self.tuning.in_charge())
            if not self._job.counts_launches and (jit := sys.modules.get("triton.runtime.jit")):
                scopes.enter_context(self._noting_calls_of(jit.JITFunction))
            if attributes.get(HUGE):
                if self._job.has_cuda_code and interpreter.is_loaded():
                    raise NotImplementedError("CUDA code on huge tensors needs a GPU")
                growth = Growth.of(str(attributes[HUGE]))
                return results_when_grown(growth, kernel, given, outputs, self._allocations.device)
            scopes.enter_context(self._allocations.during_call())
            if ASKS_FOR_GRADIENTS in attributes:
                self.gradients = gradients_of(self._job, given)
                raise NotImplementedError("a trial has no results")
            results = kernel.results(given, buffers, may_wait=is_first)
        results = {name: result.detach() for name, result in results.items()}
        for name in results.keys() & outputs.keys():
            refuse_other_kind(name, results[name], outputs[name].dtype, outputs[name].shape)
        if self._first_results is None:
            own, self.new_sharing = ({}, []) if buffers else kernel.own_results(results, given)
            if self.new_sharing and self._is_like_the_example(inputs):
                raise MismatchError(unlike_the_reference(*self.new_sharing[0]))
            self._first_results = own
        else:
            for name, first in self._first_results.items():
                if overlap(first, results[name]):
                    raise MismatchError(
                        f"its {name} lies in the same memory as that of an earlier call, still in use"
                    )
        return results

    @contextlib.contextmanager
    def _noting_calls_of(self, kind: Any) -> Iterator[None]:
        """For a Triton kernel that does not show in the code, as behind a library's table of backends."""
        usual = kind.run

        def run(*arguments: Any, **options: Any) -> Any:
            self.has_called_triton = True
            return usual(*arguments, **options)

        kind.run = run
        try:
            yield
        finally:
            kind.run = usual

    def _changeable(self, tensor: Any, output: Any) -> Any:
        """A copy in guarded memory."""
        if output is not None and (output.dtype, output.shape, output.device) == (
            tensor.dtype,
            tensor.shape,
            tensor.device,
        ):
            return output.detach().copy_(tensor)
        with self._allocations.during_call():
            return tensor.clone()

    def _restore_views(self, inputs: Tensors) -> None:
        """Any change that is left in a storage was then not the kernel's to make."""
        views = self.layouts.views_at(shapes_of(inputs))
        for name in views.keys() & self._kernel.written:
            if (view := views[name]).storage in inputs:
                without_repeats(view.of(inputs), view.strides).copy_(
                    without_repeats(inputs[name], view.strides)
                )


def _store(name: str, result: Any, output: Any) -> None:
    refuse_other_kind(name, result, output.dtype, output.shape)
    if is_same_view(result, output) and interpreter.is_loaded():
        # It must be ready on the current stream, as for a copy.
        memory.note_work(b"the caller", [(output, memory.Use.READS)])
    elif not is_same_view(result, output):
        output.copy_(result.clone() if result.device == output.device and overlap(result, output) else result)
