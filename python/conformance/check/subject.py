"""Studies the reference on its example, and makes the job for a worker. The reference stays here."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Collection, Iterator
from typing import Any

import torch

from conformance.cases.gradients import Backward, incoming_gradients
from conformance.cases.layouts import STORAGE, Layouts
from conformance.cases.recipe import BACKWARD, FORWARD
from conformance.cases.variations import Variations
from conformance.check.options import Options
from conformance.check.reach import Reach
from conformance.tracing import answers
from conformance.tracing.arguments import Arguments, Callee, DefinitionError, refuse_unsupported
from conformance.tracing.axes import Axes
from conformance.tracing.effects import Effects, effects_of
from conformance.tracing.held import Held, moved, preserved
from conformance.tracing.host_mode import Tensors
from conformance.tracing.reference import Reference
from conformance.tracing.results import UPDATED
from conformance.worker import library
from conformance.worker.job import Job
from conformance.worker.kernel import Kernel
from conformance.worker.modes import Modes, plain_modes

# Several workers ask the same. An answer may hold a module's weights.
_MOST_ANSWERS_KEPT = 8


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
        self._tracing_device = self.device if self._modes.autocast else torch.device("cpu")
        self._references: dict[str, Reference] = {}
        self._answers: dict[bytes, bytes] = {}
        # Operators without a rule.
        self.lacking: set[str] = set()
        self.reach = Reach([kernel, arguments.positional, arguments.keywords], options.backward)
        self._reference_reach = Reach([reference, arguments.positional, arguments.keywords])
        with plain_modes():
            self.job = self._job_for(kernel, reference, arguments, given)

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
        answers.refuse_unusable(effects.outputs)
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
            Variations(layouts, self._references[FORWARD].axes, [*options.keep, *state], options.seed),
            options,
            self._modes,
            on_host=frozenset(given.keys() - on_gpu - state.keys() if on_gpu else ()),
            is_example_on_gpu=bool(on_gpu),
            movable=self._movable(kernel, bool(on_gpu)),
            constants=self._constants(effects, own),
            counts_launches=has_gpu_code or self.device.type != "cuda",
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
        effects = effects_of(reference, list(self._reference_reach.held.values()))
        reference.updated, reference.outputs = effects.updated, tuple(effects.outputs)
        self._answers[library.trace_question(op, given)] = library.packed(answers.as_answer(effects.outputs))
        self.lacking |= {answers.lacking_rule(effects.outputs)} - {""}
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
        return dict(library.unpacked(self.answer(library.trace_question(op, tensors)))["outputs"])

    def answer(self, question: bytes) -> bytes:
        """One of the harness's, about the reference."""
        if question in self._answers:
            return self._answers[question]
        asked = library.unpacked(question)
        with warnings.catch_warnings():
            # They would be about inputs that the user has never seen.
            warnings.simplefilter("ignore")
            answer = library.packed(answers.answer(self._references, asked))
        if len(self._answers) > _MOST_ANSWERS_KEPT:
            del self._answers[list(self._answers)[len(self._references)]]
        if asked["ask"] == "trace":
            self._answers[question] = answer
        return answer


def _signature(
    reference: Reference, layouts: Layouts, optional: Collection[str]
) -> tuple[list[tuple[str, bool]], list[tuple[str, bool]]]:
    inputs = [(name, name in optional) for name in reference.example]
    inputs += [(name + STORAGE, True) for name in layouts.views]
    return inputs, [(name, name.removesuffix(UPDATED) in reference.updated) for name in reference.outputs]
