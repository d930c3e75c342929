"""Runs a reference, and writes down each operator that it calls."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from conformance.tracing.host_mode import (
    HostMode,
    Tensors,
    as_plain_call,
    bytes_of,
    is_view,
    storage_key,
    tensors_in,
)
from conformance.tracing.indices import INDEX_ARGUMENTS, is_mask, overruns, refuse_invalid_indices
from conformance.tracing.program import (
    ATTENTION,
    Place,
    Program,
    Step,
    Storage,
    Work,
    by_name,
    called,
    multiplications_of,
    name_of_operator,
    with_each,
)

aten = torch.ops.aten

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_WAYS_OUT = ("numpy", "data_ptr", "__array__", "__dlpack__")
_LOOKS_AT_LAYOUT = (
    "stride",
    "storage_offset",
    "as_strided",
    "as_strided_",
    "as_strided_copy",
    "as_strided_scatter",
)
_FROM_LISTS = ("tensor", "as_tensor", "new_tensor", "asarray")
_LIBRARIES = (Path(torch.__file__).parent, Path(__file__).parents[1])


class UntraceableError(Exception):
    """What the function gives does not follow from its inputs by PyTorch's operators."""


def _refuse(cause: str, advice: str) -> NoReturn:
    frames = [
        f for f in traceback.extract_stack() if not any(map(Path(f.filename).is_relative_to, _LIBRARIES))
    ]
    raise UntraceableError(f"{cause}, at {frames[-1].filename}:{frames[-1].lineno}. {advice}")


def _is_random(operator: Any, arguments: dict[str, Any]) -> bool:
    is_off = arguments.get("dropout_p") == 0 or False in (arguments.get("train"), arguments.get("training"))
    return torch.Tag.nondeterministic_seeded in operator.tags and not is_off


class Recorder(HostMode):
    """`on_work` hears of the work so far, before each step."""

    def __init__(self, inputs: Tensors, on_work: Callable[[Work], None]) -> None:
        super().__init__(inputs)
        self.program = Program(device_type=self._device.type)
        self._on_work = on_work
        # By a storage's key. The weak reference keeps any other from taking that key.
        self._numbers: dict[int, tuple[int, StorageWeakRef]] = {}
        self._written: set[int] = set()
        self.program.inputs = {name: self.place_of(own, is_made=True) for name, own in inputs.items()}
        self._dependent = {place.storage for place in self.program.inputs.values()}
        self._inputs = dict(inputs)

    def place_of(self, tensor: Any, is_made: bool = False) -> Place:
        """A storage that is neither known nor `is_made` is a constant."""
        storage, storages = tensor.untyped_storage(), self.program.storages
        if (key := storage_key(tensor)) not in self._numbers:
            self._numbers[key] = (len(storages), StorageWeakRef(storage))
            if not is_made:
                with torch._C._DisableTorchDispatch():
                    flat = torch.empty(0, dtype=tensor.dtype, device=tensor.device).set_(storage)
                self.program.constants[len(storages)] = flat
            storages.append(Storage(tensor.dtype, 0))
        number = self._numbers[key][0]
        dtype = storages[number].dtype
        storages[number] = Storage(dtype, max(storages[number].size, storage.nbytes() // dtype.itemsize))
        layout = (tuple(tensor.shape), tensor.stride(), tensor.storage_offset())
        return Place(number, tensor.dtype, *layout, tensor.is_conj(), tensor.is_neg())

    def depends_on_inputs(self, tensors: list[Any]) -> bool:
        return any(self._numbers.get(storage_key(own), [None])[0] in self._dependent for own in tensors)

    def has_changed(self, name: str, tensor: Any) -> bool:
        """Whether `tensor`, which now stands for that input, may have another value."""
        place = self.place_of(self.own(tensor))
        return place != self.program.inputs[name] or place.storage in self._written

    def captured_and_written(self) -> list[Any]:
        return [
            tensor
            for tensors, copy in self._copies.values()
            if self._numbers.get(copy._cdata, [None])[0] in self._written
            for tensor in tensors.values()
        ]

    def finished(self, results: Tensors) -> Program:
        self.program.outputs = {name: self.place_of(self.own(own)) for name, own in results.items()}
        places = self.program.inputs
        self.program.resizes_an_input = any(
            own.shape != places[name].shape for name, own in self._inputs.items()
        )
        return self.program

    def note_read(self, tensors: list[Any], gives_floats: bool) -> None:
        if not self.depends_on_inputs(tensors):
            return
        program = self.program
        program.reads_values = True
        program.read.update(
            self._numbers[key][0] for key in map(storage_key, tensors) if key in self._numbers
        )
        types = [own.dtype for own in tensors if gives_floats and own.is_floating_point()]
        types += [program.type_read] if program.type_read else []
        program.type_read = max(types, key=lambda own: torch.finfo(own).eps, default=None)

    def dispatch(self, operator: Any, args: Any, kwargs: Any) -> Any:
        name, arguments = name_of_operator(operator), by_name(operator, args, kwargs)
        if (result := self._in_parts(operator, name, args, kwargs)) is not NotImplemented:
            return result
        if is_view(operator):
            result = super().dispatch(operator, args, kwargs)
            known = set(map(storage_key, tensors_in((args, kwargs))))
            if all(storage_key(own) in known for own in tensors_in(result)):
                return result
        if _is_random(operator, arguments):
            _refuse(
                f"{operator} draws random numbers",
                "Draw them beforehand, and give both functions the result as an input: for dropout, the "
                "mask `torch.rand(shape) >= p`. A module's own dropout stops with eval()",
            )
        if torch.Tag.data_dependent_output in operator.tags or name in ("nonzero", "repeat_interleave"):
            self.note_read(tensors_in(args), gives_floats=name == "_local_scalar_dense")
            return super().dispatch(operator, args, kwargs)
        return self.record(operator, arguments)

    def _in_parts(self, operator: Any, name: str, args: Any, kwargs: Any) -> Any:
        """Runs it as simpler operators, or gives NotImplemented."""
        with self:
            if name.startswith("_foreach_"):
                return operator._op_dk(torch._C.DispatchKey.CompositeExplicitAutograd, *args, **kwargs)
            if name == "masked_select" and not kwargs:
                x, mask = torch.broadcast_tensors(*map(torch.atleast_1d, args))
                return x[mask]
            if name == "index" and any(map(is_mask, args[1])) and not kwargs:
                parts = [own.nonzero().unbind(1) if is_mask(own) else [own] for own in args[1]]
                return operator(args[0], [own for part in parts for own in part])
            if operator.namespace != "aten":
                return NotImplemented
            # Not by `decompose`, which prefers PyTorch's rewrites in Python to what really runs.
            if torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), _COMPOSITE):
                return operator._op_dk(_COMPOSITE, *args, **kwargs)
            return as_plain_call(operator, args, kwargs)

    def record(self, operator: Any, arguments: dict[str, Any]) -> Any:
        name, work = name_of_operator(operator), self.program.work
        work.multiplications += multiplications_of(name, arguments)
        self._on_work(work)
        placed = {key: with_each(self.place_of, own, torch.Tensor) for key, own in arguments.items()}
        operands = tensors_in(list(arguments.values()))
        written = [
            tensor
            for own in operator._schema.arguments
            # Batch normalisation does not declare that it updates these.
            if (own.alias_info and own.alias_info.is_write)
            or (own.name.startswith("running_") and arguments.get("training") and "backward" not in name)
            for tensor in tensors_in(arguments[own.name])
        ]
        step = Step(str(operator), placed, ())
        if self._device.type == "cuda" and not step.is_foreign:
            refuse_invalid_indices(name, arguments)
        # An operator from elsewhere may write to a tensor though its schema does not say so.
        before = [(own, bytes_of(own)) for own in operands if step.is_foreign and not own.is_meta]
        for storage in {self.place_of(own).storage for own in (operands if step.is_foreign else written)}:
            if storage in self.program.constants and storage not in self._written:
                self.program.constants[storage] = self.program.constants[storage].clone()

        result = called(
            lambda *args, **kwargs: HostMode.dispatch(self, operator, args, kwargs), operator, arguments
        )
        written += [own for own, contents in before if not bytes_of(own).equal(contents)]
        leaves, given = leaves_of(result), set(map(storage_key, operands))
        step.written = tuple(map(self.place_of, written))
        step.results = tuple(
            self.place_of(own, is_made=True) if tensors_in(own) and storage_key(own) not in given else None
            for own in leaves
        )
        if torch.Tag.dynamic_output_shape in operator.tags and name != "index":
            self.note_read(operands, gives_floats=False)
            step.recorded = with_each(torch.clone, leaves, torch.Tensor)
        indices = tensors_in([arguments.get(key) for key in INDEX_ARGUMENTS])
        self.program.has_indices |= self.depends_on_inputs(
            [own for own in indices if not own.is_floating_point()]
        )
        self._add(step, self.depends_on_inputs(operands))
        return result

    def _add(self, step: Step, is_dependent: bool) -> None:
        self.program.steps.append(step)
        self._written.update(place.storage for place in step.written)
        self._dependent.update(place.storage for place in step.targets if is_dependent)
        sizes, work = [place.numel() for place in step.targets], self.program.work
        work.elements, work.largest = work.elements + sum(sizes), max([work.largest, *sizes])
        if step.name == ATTENTION:
            query, key = step.arguments["query"], step.arguments["key"]
            work.elements += 2 * query.numel() // max(query.shape[-1], 1) * key.shape[-2]


def leaves_of(result: Any) -> list[Any]:
    return (
        [leaf for own in result for leaf in leaves_of(own)] if isinstance(result, list | tuple) else [result]
    )


class _Functions(TorchFunctionMode):  # type: ignore[misc]
    """Sees what never reaches the dispatcher."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs, recorder = getattr(function, "__name__", ""), kwargs or {}, self._recorder
        if name == ATTENTION and (result := self._attention(args, kwargs)) is not None:
            return result
        if name in _WAYS_OUT and recorder.depends_on_inputs(tensors_in(args[0])):
            _refuse(f"{name}() takes the inputs' values out of PyTorch", "Write that part with its operators")
        recorder.program.reads_layout |= name in _LOOKS_AT_LAYOUT
        if name in ("__getitem__", "__setitem__"):
            recorder.program.overruns_a_slice |= overruns(args[0].shape, args[1])
        if name == "tolist":
            recorder.note_read(tensors_in(args), gives_floats=True)
            with torch._C._DisableTorchDispatch():
                return recorder.own(args[0]).tolist()
        if name in _FROM_LISTS:
            lists = [own for own in (*args, *kwargs.values()) if isinstance(own, list | tuple)]
            recorder.note_read(tensors_in(lists), gives_floats=True)
        return function(*args, **kwargs)

    def _attention(self, args: Any, kwargs: Any) -> Any:
        """As one step, it can later be evaluated in pieces. Gradients and autocast need its parts."""
        operator = aten.scaled_dot_product_attention.default
        arguments, tensors = by_name(operator, args, kwargs), tensors_in((args, kwargs))
        needs_parts = torch.is_grad_enabled() and any(own.requires_grad for own in tensors)
        if (
            needs_parts
            or arguments["dropout_p"]
            or torch.is_autocast_enabled(self._recorder.program.device_type)
        ):
            return None
        backends = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
        with torch._C._DisableTorchDispatch(), sdpa_kernel(backends):
            own = {key: self._recorder.own(item) for key, item in arguments.items()}
            return self._recorder.record(operator, own)


@contextlib.contextmanager
def recording(inputs: Tensors, on_work: Callable[[Work], None] = lambda _: None) -> Iterator[Recorder]:
    recorder = Recorder(inputs, on_work)
    with torch.no_grad(), without_fused_libraries(), _Functions(recorder), recorder:
        yield recorder


@contextlib.contextmanager
def without_fused_libraries() -> Iterator[None]:
    """Their operators exist on one kind of device only, or not in float64."""
    backends = torch.backends
    # Not through torch.backends, whose flags PyTorch's test utilities freeze.
    switches = {
        torch._C._set_mkldnn_enabled: backends.mkldnn.enabled,
        torch._C._set_cudnn_enabled: backends.cudnn.enabled,
        backends.mha.set_fastpath_enabled: backends.mha.get_fastpath_enabled(),
    }
    with sdpa_kernel(SDPBackend.MATH), contextlib.ExitStack() as afterwards:
        for switch, before in switches.items():
            afterwards.callback(switch, before)
            switch(False)
        yield
