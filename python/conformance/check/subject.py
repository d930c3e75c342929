"""Studies the reference on its example, and makes the job for a worker. The reference stays here."""

from __future__ import annotations

import contextlib
import json
import warnings
from collections.abc import Collection, Iterator
from typing import Any

import torch

from conformance.cases.gradients import Backward, incoming_gradients
from conformance.cases.layouts import STORAGE, Layouts
from conformance.cases.recipe import BACKWARD, FORWARD
from conformance.cases.variations import Variations, value_cases_for
from conformance.check.affordability import Means, TooMuchWorkError
from conformance.check.options import Options
from conformance.check.reach import Reach
from conformance.tracing import answers
from conformance.tracing.answers import Message, Recording
from conformance.tracing.arguments import Arguments, Callee, DefinitionError, refuse_unsupported
from conformance.tracing.axes import Axes
from conformance.tracing.effects import Effects, effects_of
from conformance.tracing.held import Held, moved, preserved
from conformance.tracing.host_mode import Tensors
from conformance.tracing.reference import Reference
from conformance.tracing.results import UPDATED
from conformance.values.answers import WORTH_A_GPU, outputs_of
from conformance.worker import library
from conformance.worker.job import Job
from conformance.worker.kernel import Kernel
from conformance.worker.modes import Modes, plain_modes

# Several workers ask the same. A recording may hold a module's weights.
_MOST_RECORDINGS_KEPT = 8


class Subject:
    """Raises DefinitionError."""

    def __init__(self, kernel: Any, reference: Any, example: Any, options: Options) -> None:
        for what, function in (("kernel", kernel), ("reference", reference)):
            if not callable(function):
                raise DefinitionError(f"the {what} is a {type(function).__name__}, and must be a function")
        arguments, given = Arguments.of(reference, example)
        self.name = getattr(kernel, "__qualname__", type(kernel).__qualname__)
        self._options, self._modes = options, Modes.of_this_thread(any(own.is_cuda for own in given.values()))
        has_gpu = torch.cuda.is_available()
        if options.backend == "cuda" and not has_gpu:
            raise DefinitionError('PyTorch finds no usable CUDA device; backend="ptx" needs none')
        # The example's GPU if it has one, and where the kernel's tensors lie.
        self.gpu = next(
            (own.device for own in given.values() if own.is_cuda), torch.device("cuda" if has_gpu else "cpu")
        )
        self.device = self.gpu if options.backend in ("auto", "cuda") else torch.device("cpu")
        # Autocast has other rules on a GPU.
        is_large = max((own.numel() for own in given.values()), default=0) >= WORTH_A_GPU
        self._tracing_device = self.device if self._modes.autocast or is_large else torch.device("cpu")
        self._references: dict[str, Reference] = {}
        self._recordings: dict[str, Recording] = {}
        self.reach = Reach([kernel, arguments.positional, arguments.keywords], options.backward)
        self._reference_reach = Reach([reference, arguments.positional, arguments.keywords])
        backend = "cuda" if self.device.type == "cuda" else "cpu"
        if backend == "cpu" and options.backend != "cpu" and self.reach.triton_kernels:
            backend = "ptx"
        free = [name for name, own in given.items() if own.is_floating_point() and name not in options.keep]
        self.means = Means(backend, self.device, len(options.cases) or value_cases_for(len(free)))
        with plain_modes():
            try:
                self.job = self._job_on_some_device(kernel, reference, arguments, given)
            except TooMuchWorkError:
                with self._scope():
                    raise self.means.refusal(Callee(reference, arguments), given) from None

    def _job_on_some_device(self, *parts: Any) -> Job:
        try:
            return self._job_for(*parts)
        except DefinitionError:
            if self._tracing_device == self.device:
                raise
        # Some of PyTorch's layers, such as nn.RNN, insist on the device of their weights.
        self._tracing_device = self.device
        return self._job_for(*parts)

    def _job_for(self, kernel: Any, reference: Any, arguments: Arguments, given: Tensors) -> Job:
        options = self._options
        callee = Callee(reference, arguments)
        layouts, effects = self._study(FORWARD, callee, given)
        state = self._state_in(effects, given)
        if state:
            given = given | {name: held.tensor for name, (held, _) in state.items()}
            callee.state = {name: held for name, (held, _) in state.items()}
            layouts, effects = self._study(FORWARD, callee, given)
        self._refuse_unknown("keep", options.keep, given)
        self._refuse_unknown(
            "overwrites", options.overwrites, [*given, *self._reference_reach.held, *self.reach.held]
        )
        answers.refuse_unusable(effects.program)
        own = Callee(kernel, arguments, {name: counterpart for name, (_, counterpart) in state.items()})
        kernels = {
            FORWARD: Kernel(
                own, effects.form, effects.updated, effects.sharing, effects.kept, options.overwrites
            )
        }
        optional = [*state, *arguments.gradient_of]
        if options.backward:
            floats = [name for name in given if given[name].is_floating_point() and name not in optional]
            wanted = [name for name in floats if given[name].requires_grad] or floats
            kernels[BACKWARD] = self._backward(kernels[FORWARD], given, tuple(wanted))

        has_gpu_code = bool(self.reach.triton_kernels or self.reach.cuda_code)
        on_gpu = {name for name, tensor in given.items() if tensor.is_cuda}
        return Job(
            kernels,
            {op: _signature(self._references[op], layouts, optional) for op in kernels},
            Variations(
                layouts,
                self._references[FORWARD].axes,
                [*options.keep, *state],
                options.seed,
                options.non_finite,
            ),
            options,
            self._modes,
            on_host=frozenset(given.keys() - on_gpu - state.keys() if on_gpu else ()),
            is_example_on_gpu=bool(on_gpu),
            movable=self._movable(kernel, bool(on_gpu)),
            constants=self._constants(effects, own),
            counts_launches=has_gpu_code or self.device.type != "cuda",
            is_large=self.means.is_large(effects.program.work, given),
            foreign_operators=frozenset(
                step.path
                for own in self._recordings.values()
                for step in getattr(own.program, "steps", [])
                if step.is_foreign
            ),
            cpu_threads=1 if has_gpu_code and options.backend != "cpu" else torch.get_num_threads(),
        )

    @staticmethod
    def _refuse_unknown(option: str, names: Collection[str], known: Collection[str]) -> None:
        if unknown := set(names) - set(known):
            raise DefinitionError(
                f"{option} names {min(unknown)!r}, but the tensors are {', '.join(dict.fromkeys(known))}"
            )

    @contextlib.contextmanager
    def _scope(self) -> Iterator[None]:
        reach, device = self._reference_reach, self._tracing_device
        with contextlib.ExitStack() as scopes:
            scopes.enter_context(preserved(reach.modules, [held.tensor for held in reach.held.values()]))
            # Autocast passes over tensors that lie elsewhere.
            scopes.enter_context(moved(reach.held.values() if self._modes.autocast else [], device))
            scopes.enter_context(self._modes.autocasting(device.type))
            yield

    def _study(self, op: str, callee: Callee, given: Tensors) -> tuple[Layouts, Effects]:
        on_work = self.means.watch(given)
        layouts, named = Layouts(given), dict(self._options.axes)
        named |= {own: named[name] for own, name in callee.arguments.gradient_of.items() if name in named}
        reference = self._references[op] = Reference(
            callee,
            layouts.example,
            Axes(layouts.example, named),
            arranged=layouts.arranged,
            scope=self._scope,
            device=self._tracing_device,
        )
        effects = effects_of(reference, list(self._reference_reach.held.values()), on_work)
        reference.updated, reference.outputs = effects.updated, tuple(effects.program.outputs)
        key = json.dumps([op, library.question_about(op, given)["inputs"]], sort_keys=True)
        self._recordings[key] = Recording(effects.program)
        return layouts, effects

    def _state_in(self, effects: Effects, given: Tensors) -> dict[str, tuple[Held, Held]]:
        """The tensors that the reference holds and changes, each with the kernel's counterpart."""
        names = {id(held.tensor): name for name, held in self._reference_reach.held.items()}
        state: dict[str, tuple[Held, Held]] = {}
        for held, depends_on_inputs in effects.changed:
            name = names.get(id(held.tensor), f"captured_{len(state)}")
            if name in self._options.overwrites:
                continue
            if counterpart := self._counterpart(name, held.tensor):
                refuse_unsupported(name, held.tensor)
                state[f"self.{name}" if name in given else name] = (held, counterpart)
            elif depends_on_inputs:
                raise DefinitionError(
                    f"the reference changes {name}, which it holds, and the kernel holds no tensor of that "
                    f"name and shape. Make it an argument of both, or pass overwrites=[{name!r}] if it does "
                    "not matter"
                )
        return state

    def _counterpart(self, name: str, tensor: Any) -> Held | None:
        """The same tensor, or the only one like it whose name ends as much like `name` as any does."""
        if same := [held for held in self.reach.held.values() if held.tensor is tensor]:
            return same[0]
        parts = name.split(".")
        alike = {
            own: held
            for own, held in self.reach.held.items()
            if (held.tensor.shape, held.tensor.dtype) == (tensor.shape, tensor.dtype)
        }
        for count in range(len(parts), 0, -1):
            if found := [held for own, held in alike.items() if own.split(".")[-count:] == parts[-count:]]:
                return found[0] if len(found) == 1 else None
        return None

    def _constants(self, effects: Effects, kernel: Callee) -> Tensors:
        """The kernel's counterparts of what the reference only reads."""
        changed = {id(held.tensor) for held, _ in effects.changed} | {
            id(held.tensor) for held in kernel.state.values()
        }
        found = {
            name: counterpart.tensor
            for name, held in self._reference_reach.held.items()
            if name not in self._options.overwrites and id(held.tensor) not in changed
            if id(held.tensor) in effects.read and (counterpart := self._counterpart(name, held.tensor))
        }
        return {name: tensor for name, tensor in found.items() if id(tensor) not in changed}

    def _movable(self, kernel: Any, is_example_on_gpu: bool) -> list[Held]:
        """Beside an example on the GPU, a tensor on the CPU stays there, unless it is the module's."""
        held = list(self.reach.held.values())
        if self.device.type == "cuda" and is_example_on_gpu:
            return [own for own in held if own.module is not None and kernel in self.reach.modules[:1]]
        return held

    def _backward(self, kernel: Kernel, given: Tensors, wanted: tuple[str, ...]) -> Kernel:
        if kernel.takes_outputs or not wanted:
            raise DefinitionError("backward needs a float input, and a kernel that returns its outputs")
        inputs = given | incoming_gradients(self.outputs_of(FORWARD, given), self._options.seed)
        slots = Arguments.keywords_for(inputs)
        _, effects = self._study(
            BACKWARD, Callee(Backward(self._references[FORWARD].results, wanted), slots), inputs
        )
        # Many a backward pass works in the gradient that it is given.
        overwrites = (*kernel.overwrites, *kernel.updated, *(name for name in inputs if name not in given))
        callee = Callee(Backward(kernel.results, wanted), slots)
        # Autograd copies a gradient that is shared.
        return Kernel(
            callee, effects.form, effects.updated, effects.sharing, effects.kept, overwrites, may_share=True
        )

    def outputs_of(self, op: str, tensors: Tensors) -> dict[str, Any]:
        """Their types and shapes."""
        program = self.record(library.question_about(op, tensors), None).program
        assert program is not None
        return outputs_of(program)

    def run_as_written(self, question: Message, given: Tensors) -> Tensors | str:
        """For a worker."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return answers.run_as_written(self._references[question["op"]], question, given)

    def record(self, question: Message, given: Tensors | None) -> Recording:
        """For a worker."""
        reference = self._references[question["op"]]
        kinds = {name: own for name, own in question["inputs"].items() if name in reference.example}
        key = json.dumps([question["op"], kinds], sort_keys=True)
        if given is None and key in self._recordings:
            return self._recordings[key]
        with warnings.catch_warnings():
            # They would be about inputs that the user has never seen.
            warnings.simplefilter("ignore")
            recording = answers.record(reference, question, given)
        if len(self._recordings) > _MOST_RECORDINGS_KEPT:
            del self._recordings[list(self._recordings)[len(self._references)]]
        if given is None:
            self._recordings[key] = recording
        return recording


def _signature(
    reference: Reference, layouts: Layouts, optional: Collection[str]
) -> tuple[list[tuple[str, bool]], list[tuple[str, bool]]]:
    inputs = [(name, name in optional) for name in reference.example]
    inputs += [(name + STORAGE, True) for name in layouts.views]
    return inputs, [(name, name.removesuffix(UPDATED) in reference.updated) for name in reference.outputs]
