"""Studies the reference on its example, and makes the job for a worker. The reference stays here."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import torch

from conformance.cases import stresses
from conformance.cases.gradients import (
    GRADIENT,
    Backward,
    Differentiable,
    incoming_gradients,
    trained_as_a_rule,
)
from conformance.cases.layouts import Layouts, storage_names
from conformance.cases.other_calls import OtherCall
from conformance.cases.parameters import PARAMETERS, is_parameter
from conformance.cases.plan import ALL_PARAMETERS, Scope, value_cases_for
from conformance.cases.probing import Prober, cost_of
from conformance.cases.recipe import (
    APART,
    BACKWARD,
    CALL,
    FORWARD,
    HUGE,
    LAYOUT,
    TIES,
    TUNING,
    Attributes,
    Recipe,
    for_the_reference,
    listed,
)
from conformance.cases.survey import Declared, Survey
from conformance.check.affordability import Means, TooMuchWorkError
from conformance.check.holdings import Holdings
from conformance.check.options import Options
from conformance.check.reach import Reach
from conformance.tracing import answers
from conformance.tracing.answers import Message, Recording
from conformance.tracing.arguments import ONLY_GRADIENT, Arguments, Callee, DefinitionError, shared_defaults
from conformance.tracing.effects import Effects, effects_of
from conformance.tracing.held import Held, moved, preserved
from conformance.tracing.host_mode import Tensors
from conformance.tracing.program import Program
from conformance.tracing.reference import Reference
from conformance.tracing.results import UPDATED
from conformance.values.answers import outputs_of
from conformance.values.long_sums import length_of_long_sums, levelled_inputs
from conformance.values.roles import roles_of
from conformance.worker import library
from conformance.worker.job import Job, Signature
from conformance.worker.kernel import Kernel
from conformance.worker.modes import Modes, plain_modes

# Several workers ask the same. A recording may hold a module's weights.
_MOST_RECORDINGS_KEPT = 8
# The elements of a forward pass whose gradients are checked unasked at its own size.
_MOST_DIFFERENTIATED = {"cuda": 1 << 28, "cpu": 1 << 24}
# With a smaller tensor, a GPU takes longer to start an operator than the CPU to finish it.
_WORTH_A_GPU = 1 << 15


class Subject:
    """Raises DefinitionError."""

    def __init__(
        self,
        kernel: Any,
        reference: Any,
        example: Any,
        options: Options,
        call: OtherCall | None = None,
        modes: Modes | None = None,
    ) -> None:
        for what, function in (("kernel", kernel), ("reference", reference)):
            if not callable(function):
                raise DefinitionError(f"the {what} is a {type(function).__name__}, and must be a function")
        arguments, given = Arguments.of(reference, example)
        self._parts, self.call = (kernel, reference, example), call
        if call:
            place = next((own.device for own in given.values() if own.is_cuda), "cpu")
            usual = given
            arguments, given = Arguments.of(reference, example, **{call.name: call.argument(place)})
            if call.shape is not None:
                added = given.keys() - usual
                ranges = {name: call.ends for name in added if call.ends} | options.ranges
                keep = (*options.keep, *(added if call.is_float_mask else ()))
                # The user's axes do not name the new tensor's.
                options = replace(options, ranges=ranges, keep=keep, axes=options.axes and {})
        self.name = getattr(kernel, "__qualname__", type(kernel).__qualname__)
        has_gpu = torch.cuda.is_available()
        # The example's GPU if it has one, and where the kernel's tensors lie.
        self.gpu = next(
            (own.device for own in given.values() if own.is_cuda), torch.device("cuda" if has_gpu else "cpu")
        )
        options = options.fitted_to(self.gpu)
        self._options, self._modes = (
            options,
            modes or Modes.of_this_thread(any(own.is_cuda for own in given.values())),
        )
        self.device = self.gpu if options.backend in ("auto", "cuda") else torch.device("cpu")
        # Autocast has other rules on a GPU.
        is_large = max((own.numel() for own in given.values()), default=0) >= _WORTH_A_GPU
        self._tracing_device = self.device if self._modes.autocast or is_large else torch.device("cpu")
        self._references: dict[str, Reference] = {}
        self._programs: dict[str, Program] = {}
        self._recordings: dict[str, Recording] = {}
        self.may_have_gradients = self._modes.has_grad if options.backward is None else options.backward
        self.reach = Reach([kernel, arguments.positional, arguments.keywords], self.may_have_gradients)
        self._reference_reach = Reach([reference, arguments.positional, arguments.keywords])
        backend = "cuda" if self.device.type == "cuda" else "cpu"
        if backend == "cpu" and options.backend != "cpu" and self.reach.has_gpu_code:
            backend = "ptx"
        free = [name for name, own in given.items() if own.is_floating_point() and name not in options.keep]
        self.means = Means(backend, self.device, len(options.cases) or value_cases_for(len(free)))
        with plain_modes():
            try:
                self.job = self._job_on_some_device(kernel, reference, arguments, given)
                if options.backward:
                    self.add_backward(self.job.differentiable)
            except TooMuchWorkError:
                with self._scope():
                    raise self.means.refusal(Callee(reference, arguments), given) from None

    def called_with(self, call: OtherCall) -> Subject:
        return Subject(*self._parts, self._options, call, self._modes)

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
        options, defaults = self._options, shared_defaults([kernel, reference], arguments)
        callee = Callee(reference, arguments, defaults=defaults)
        holdings = Holdings(self._reference_reach, self.reach, options.overwrites)
        numbers, unpaired = holdings.numbers()
        callee.numbers = {name: pair[0] for name, pair in numbers.items()}
        if self.call and self.call.name in numbers:
            callee.fixed = {self.call.name: self.call.value}
        layouts = Layouts(given, options.alignment)
        effects = self._study(FORWARD, callee, layouts.example, layouts)
        if state := holdings.state(effects, given):
            given = given | {name: held.tensor for name, (held, _) in state.items()}
            callee.state = {name: held for name, (held, _) in state.items()}
            layouts = Layouts(given, options.alignment)
            effects = self._study(FORWARD, callee, layouts.example, layouts)
        answers.refuse_unusable(effects.program)
        constants = holdings.constants(effects, state)
        parameters = holdings.parameters(constants, given)
        learnt = [
            name for name, held in holdings.only_read(effects, state).items() if is_parameter(name, held)
        ]
        scalars = [*callee.scalars(), *callee.nones()]
        self._refuse_unknown(
            "keep", options.keep, [*given, *scalars, *unpaired, *learnt, *parameters, ALL_PARAMETERS]
        )
        self._refuse_unknown("ranges", options.ranges, [*given, *scalars])
        self._refuse_unknown(
            "overwrites", options.overwrites, [*given, *self._reference_reach.held, *self.reach.held]
        )

        callee.parameters = {name: held for name, (held, _) in parameters.items()}
        own = Callee(kernel, arguments, {name: held for name, (_, held) in state.items()}, defaults=defaults)
        own.parameters = {name: held for name, (_, held) in parameters.items()}
        own.numbers, own.fixed = {name: pair[1] for name, pair in numbers.items()}, callee.fixed
        self._optional = [*state, *arguments.gradient_of]
        self.survey = self._survey(arguments, layouts, effects.program, state)
        if options.strides and effects.program.reads_layout:
            self.survey.gaps.append("other layouts (the reference depends on them)")
        if read := [name for name in unpaired if name not in options.keep and holdings.is_read(name)]:
            self.survey.gaps.append(f"other values of {listed(read, 4)}")
        if len(learnt) > len(parameters):
            self.survey.gaps.append("other values of the parameters that the kernel holds in another form")
        floats = [
            name
            for name in given
            if given[name].is_floating_point()
            and name not in (*self._optional, *effects.updated)
            and effects.program.inputs[name].storage in effects.program.used
        ]
        asked = [name for name in floats if given[name].requires_grad]
        trained = [
            name for name, pair in parameters.items() if all(held.tensor.requires_grad for held in pair)
        ]
        self.outputs_of_example = {
            name: own for name, own in outputs_of(effects.program).items() if name in effects.form.fresh
        }
        self.updates_floats = any(given[name].is_floating_point() for name in effects.updated)
        self.may_get_gradients = (*(asked or floats), *trained)
        has_gpu_code = self.reach.has_gpu_code
        on_gpu = {name for name, tensor in given.items() if tensor.is_cuda}
        return Job(
            {
                FORWARD: Kernel(
                    own, effects.form, effects.updated, effects.sharing, effects.kept, options.overwrites
                )
            },
            {FORWARD: self._signature(FORWARD)},
            self.survey.variations,
            options,
            self._modes,
            on_host=frozenset(given.keys() - on_gpu - state.keys() if on_gpu else ()),
            is_example_on_gpu=bool(on_gpu),
            movable=self._movable(kernel, bool(on_gpu)),
            constants={name: held.tensor for name, (_, held) in constants.items()},
            counts_launches=has_gpu_code or self.device.type != "cuda",
            is_large=self.means.is_large(effects.program.work, given),
            foreign_operators=self._foreign_operators(),
            cpu_threads=1 if has_gpu_code and options.backend != "cpu" else torch.get_num_threads(),
            differentiable=Differentiable(self.may_get_gradients),
            needs_gradients=(*asked, *trained),
            expects_gradients=trained_as_a_rule(effects.program, asked or floats),
            has_gpu_code=has_gpu_code,
            has_cuda_code=bool(self.reach.cuda_code),
        )

    def _survey(
        self, arguments: Arguments, layouts: Layouts, program: Program, state: Collection[str]
    ) -> Survey:
        options, named = self._options, self._options.axes
        if named is not None:
            named = dict(named) | {
                own: named[name] for own, name in arguments.gradient_of.items() if name in named
            }
        declared = Declared(named, (*options.keep, *state), options.ranges, options.seed, options.overwrites)
        return Survey(self._references[FORWARD], program, layouts, declared)

    def _foreign_operators(self) -> frozenset[str]:
        return frozenset(
            step.path for own in self._programs.values() for step in own.steps if step.is_foreign
        )

    @staticmethod
    def _refuse_unknown(option: str, names: Collection[str], known: Collection[str]) -> None:
        if unknown := set(names) - set(known):
            names = ", ".join(own for own in dict.fromkeys(known) if own != ALL_PARAMETERS)
            raise DefinitionError(f"{option} names {min(unknown)!r}, but the tensors are {names}")

    @contextlib.contextmanager
    def _scope(self, moves_all: bool = False) -> Iterator[None]:
        reach, device = self._reference_reach, self._tracing_device
        with contextlib.ExitStack() as scopes:
            scopes.enter_context(preserved(reach.modules, [held.tensor for held in reach.held.values()]))
            # Autocast passes over tensors that lie elsewhere, and a gradient must lie where its leaf does.
            scopes.enter_context(
                moved(reach.held.values() if self._modes.autocast or moves_all else [], device)
            )
            scopes.enter_context(self._modes.autocasting(device.type))
            yield

    def _study(self, op: str, callee: Callee, example: Tensors, layouts: Layouts) -> Effects:
        reference = self._references[op] = Reference(
            callee,
            example,
            arranged=layouts.arranged,
            scope=lambda: self._scope(moves_all=op == BACKWARD),
            device=self._tracing_device,
        )
        effects = effects_of(reference, list(self._reference_reach.held.values()), self.means.watch(example))
        reference.updated, reference.outputs = effects.updated, tuple(effects.program.outputs)
        reference.is_loop, self._programs[op] = roles_of(effects.program).is_loop, effects.program
        self._recordings[answers.key_of(library.question_about(op, example, {}))] = Recording(effects.program)
        return effects

    def _movable(self, kernel: Any, is_example_on_gpu: bool) -> list[Held]:
        """Beside an example on the GPU, a tensor on the CPU stays there, unless it is the module's."""
        held = list(self.reach.held.values())
        if self.device.type == "cuda" and is_example_on_gpu:
            return [own for own in held if own.module is not None and kernel in self.reach.modules[:1]]
        return held

    def _signature(self, op: str) -> Signature:
        reference, scalars = self._references[op], self._references[FORWARD].callee.scalars()
        inputs = [(name, name in self._optional) for name in reference.example]
        inputs += [(own, True) for name in reference.example for own in storage_names(name)]
        outputs = [(name, name.removesuffix(UPDATED) in reference.updated) for name in reference.outputs]
        texts = [APART, CALL, PARAMETERS, TUNING, HUGE, TIES, *(name + LAYOUT for name in reference.example)]
        usual: Attributes = {
            name: 0.0 if isinstance(own, float) else int(own) * (abs(own) < 2**63)
            for name, own in scalars.items()
        }
        return Signature(inputs, outputs, dict.fromkeys(texts, "") | usual | {ONLY_GRADIENT: 0})

    def _with_gradients(self, recipe: Recipe) -> Tensors | None:
        tensors = self.survey.variations.make(recipe)
        return tensors and self.with_fitting_gradients(BACKWARD, tensors, recipe.attributes)

    def with_fitting_gradients(self, op: str, tensors: Tensors, attributes: Attributes) -> Tensors | None:
        """For inputs that have been cut."""
        inputs = {name: tensors[name] for name in self._references[FORWARD].example}
        outputs = self.outputs_of(FORWARD, inputs, attributes) if op == BACKWARD else {}
        return None if outputs is None else inputs | incoming_gradients(outputs, self._options.seed)

    def add_backward(self, parts: Differentiable) -> None:
        """To the job. Raises DefinitionError or TooMuchWorkError."""
        job, forward, kernel = self.job, self._references[FORWARD], self.job.kernels[FORWARD]
        if kernel.takes_outputs or not parts.wanted:
            raise DefinitionError("backward needs a float input, and a kernel that returns its outputs")
        # At the example's size, autograd may not fit in memory.
        sizes = {} if self._options.backward else self.survey.sizes.smaller()
        inputs = self._with_gradients(Recipe("gradients", sizes=sizes)) or self._with_gradients(
            Recipe("gradients")
        )
        assert inputs is not None
        slots = Arguments.keywords_for(inputs)
        written = kernel.written
        own = Callee(Backward(forward.results, parts, forward.callee, written), slots, inner=forward.callee)
        effects = self._study(BACKWARD, own, inputs, job.variations.layouts)
        # Many a backward pass works in the gradient that it is given.
        overwrites = (*written, *(name for name in inputs if name not in forward.example))
        callee = Callee(Backward(kernel.results, parts, kernel.callee, written), slots, inner=kernel.callee)
        # Autograd copies a gradient that is shared.
        job.kernels[BACKWARD] = Kernel(
            callee, effects.form, effects.updated, effects.sharing, effects.kept, overwrites, may_share=True
        )
        job.signatures[BACKWARD], job.foreign_operators = self._signature(BACKWARD), self._foreign_operators()
        job.differentiable = parts

    def can_afford_gradients_of_example(self) -> bool:
        """Autograd holds all that the forward pass has made, attention's scores included."""
        is_small = cost_of(self._programs[FORWARD]) <= _MOST_DIFFERENTIATED[self.device.type]
        return bool(self._options.backward) or is_small

    def scope_of(self, op: str, backend: str) -> Scope:
        options, kernel, layouts = self._options, self.job.kernels[FORWARD], self.job.variations.layouts
        left_out = set() if options.non_finite else set(stresses.NON_FINITE)
        if op == BACKWARD:
            # Zero times an infinity is NaN in one formula for a gradient, and never computed in another.
            left_out |= {*stresses.NON_FINITE, *(() if options.backward else stresses.WITH_TIES)}
            left_out -= set(stresses.DEGENERATE)
        written = kernel.written
        # A write to one input may be meant to show in another.
        laid_out = [
            name
            for name in layouts.example
            if name not in self._optional and not (written and layouts.shares_storage(name))
        ]
        has_layouts = options.strides and not self._programs[FORWARD].reads_layout
        incoming = [name for name in self._references[op].example if name not in layouts.example]
        make = self.survey.variations.make if op == FORWARD else self._with_gradients
        return Scope(
            op,
            [own for own in stresses.ALL if own not in left_out],
            stresses.DEGENERATE if op == BACKWARD and not options.backward else (),
            is_at_full_size=op == FORWARD or bool(options.backward),
            laid_out=laid_out if has_layouts else (),
            # Autograd may share out the gradient of a repeated element in any way.
            distinct=(*written, *(self.job.differentiable.wanted if op == BACKWARD else ())),
            leaves=[
                name for name in self.job.differentiable.wanted if op == BACKWARD and name in layouts.example
            ],
            gradients=[name.removeprefix(GRADIENT) for name in incoming if options.strides],
            parameters=[
                name for name in kernel.callee.parameters if not {name, ALL_PARAMETERS} & {*options.keep}
            ],
            huge=(Prober(self._references[op], self._programs[op]), make) if options.huge else None,
            kept=options.keep,
            runs_all_blocks=backend == "cuda",
            long_sum=length_of_long_sums(self._programs[op]),
            levelled=levelled_inputs(self._programs[op]),
        )

    def outputs_of(self, op: str, tensors: Tensors, attributes: Attributes) -> dict[str, Any] | None:
        """Their types and shapes. None if the reference raises."""
        question = library.question_about(op, tensors, for_the_reference(attributes))
        program = self.record(question, None).program
        if program is None or program.reads_values:
            program = self.record(question, tensors).program
        return outputs_of(program) if program else None

    def run_as_written(self, question: Message, given: Tensors) -> Tensors | str:
        """For a worker."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return answers.run_as_written(self._references[question["op"]], question, given)

    def record(self, question: Message, given: Tensors | None) -> Recording:
        """For a worker."""
        reference, key = self._references[question["op"]], answers.key_of(question)
        if given is None and key in self._recordings:
            return self._recordings[key]
        with warnings.catch_warnings():
            # They would be about inputs that the user has never seen.
            warnings.simplefilter("ignore")
            try:
                recording = answers.record(reference, question, given)
            except DefinitionError as error:
                recording = Recording(None, str(error), is_untraceable=True)
        program = recording.program
        if (
            program
            and not self._options.cases
            and program.is_outside_the_domain_of(self._programs[question["op"]])
        ):
            recording = Recording(None, "a length or a buffer does not fit its axis")
        if len(self._recordings) > _MOST_RECORDINGS_KEPT:
            del self._recordings[list(self._recordings)[len(self._references)]]
        if given is None:
            self._recordings[key] = recording
        return recording
