"""Puts the CPU's kernels of PyTorch's operators in the place of its CUDA kernels, which hold no PTX."""

from __future__ import annotations

import contextlib
import functools
import traceback
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch

from conformance.virtual_gpu import cpu_forms, interpreter, memory, random_numbers, unwritten
from conformance.virtual_gpu.cpu_forms import Arguments, mapped
from conformance.virtual_gpu.memory import CPU, GPU, Use
from conformance.virtual_gpu.operator_traits import Traits, replaced_operators, traits_of

# What graphs call when they are launched.
_replays: list[Any] = []


@functools.cache
def register() -> Any:
    """For the rest of this process. It changes nothing where there is no CUDA tensor."""
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name in replaced_operators():
            library.m.impl(name, "CUDA", functools.partial(_copy if name == "copy_" else _run, name), False)
        for name, form in cpu_forms.COMPOSED.items():
            for key in ("AutogradCUDA", "CUDA"):
                library.m.impl(name, key, form, False)
    return library


@contextlib.contextmanager
def _plainly() -> Iterator[None]:
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch(), torch._C._DisableAutocast():
        yield


def _without_generator(arguments: Arguments) -> Arguments:
    return {name: None if name == "generator" else own for name, own in arguments.items()}


def _computed(traits: Traits, arguments: Arguments) -> list[Any]:
    if not traits.is_random:
        return cpu_forms.results_of(traits, arguments)
    if random_numbers.is_drawn_here(traits.name, arguments):
        return [random_numbers.draw(traits.name, arguments)]
    with random_numbers.following_the_gpu(arguments):
        return cpu_forms.results_of(traits, _without_generator(arguments))


def _for_the_cpu(traits: Traits, arguments: Arguments, view: Callable[[Any], Any], device: Any) -> Arguments:
    def own(name: str, tensor: Any) -> Any:
        if tensor.is_cuda:
            # Only a tensor with memory of its own can be resized.
            return torch.empty_like(tensor, device=device) if name in traits.outs else view(tensor)
        if tensor.dim() > 0 and name not in traits.may_be_on_cpu:
            raise RuntimeError(
                "Expected all tensors to be on the same device, but found at least two devices, cuda:0 and "
                f"{tensor.device}! (for the argument {name} of {traits.name})"
            )
        return tensor

    return {
        name: device if isinstance(value, torch.device) else mapped(functools.partial(own, name), value)
        for name, value in arguments.items()
    }


def _places_for(traits: Traits, arguments: Arguments, given: Arguments, results: list[Any]) -> list[Any]:
    """The CUDA tensors for the results that the CPU has got from `given`."""
    for name in traits.outs:
        for out, own in zip(*(cpu_forms.tensors_of(side[name]) for side in (arguments, given)), strict=True):
            if out.shape != own.shape:
                out.resize_(own.shape)
                out.as_strided_(own.shape, torch.empty_like(own).stride())

    def fresh(result: Any) -> Any:
        if result.layout != torch.strided or result.is_nested or result.is_quantized:
            interpreter.lack(f"tensors that are not dense, such as that of {traits.name}")
        return torch.empty_like(result.resolve_conj().resolve_neg(), device=GPU)

    return [
        arguments[name] if name else mapped(fresh, own)
        for name, own in zip(traits.returned, results, strict=True)
    ]


def _written_apart(traits: Traits, arguments: Arguments, results: list[Any]) -> list[Any]:
    """All that the CPU does not write in the device's own memory."""
    fresh = [own for name, own in zip(traits.returned, results, strict=True) if not name]
    return [
        tensor
        for own in (*(arguments[name] for name in traits.outs), *fresh)
        for tensor in cpu_forms.tensors_of(own)
    ]


def _store(sources: list[Any], targets: list[Any]) -> None:
    for source, target in zip(sources, targets, strict=True):
        target.copy_(source)


def _run(name: str, /, *args: Any, **kwargs: Any) -> Any:
    traits = traits_of(name)
    arguments = dict(zip(traits.positional, args, strict=False)) | kwargs
    with _plainly():
        if traits.waits(arguments):
            memory.wait_for_stream()
        is_captured = torch._C._cuda_isCurrentStreamCapturing()
        if is_captured:
            cpu_forms.load_python_forms()
            # The values come only when the graph is launched.
            given = _for_the_cpu(traits, arguments, lambda own: own.to("meta"), torch.device("meta"))
            results, lacking = cpu_forms.results_of(traits, _without_generator(given)), None
        else:
            given = _for_the_cpu(traits, arguments, memory.on_the_host, CPU)
            results = _computed(traits, given)
            lacking = unwritten.in_result(traits, arguments, given)
        places = _places_for(traits, arguments, given, results)
        targets = _written_apart(traits, arguments, places)
        views = list(map(memory.on_the_host, targets))
        if is_captured:
            _replays.append(
                _replay_of(traits, _for_the_cpu(traits, arguments, memory.on_the_host, CPU), views)
            )
        else:
            _store(_written_apart(traits, given, results), views)
        operands = [
            (tensor, use)
            for key, use in traits.uses.items()
            for tensor in cpu_forms.tensors_of(arguments.get(key))
            if tensor.is_cuda
        ]
        operands += [(tensor, Use.WRITES) for tensor in targets]
        memory.note_work(traits.label, operands, _replays[-1] if is_captured else None)
        if lacking is not None:
            unwritten.mark(places[0], lacking)
    return places[0] if len(places) == 1 else tuple(places) or None


def _replay_of(traits: Traits, given: Arguments, views: list[Any]) -> Any:
    def replay() -> int:
        try:
            with _plainly(), torch.inference_mode():
                _store(_written_apart(traits, given, _computed(traits, given)), views)
        except Exception:
            traceback.print_exc()
            return 1
        return 0

    return memory.Replay(replay)


def _copy(name: str, target: Any, source: Any, non_blocking: bool = False) -> Any:
    if not isinstance(source, torch.Tensor) or (target.is_cuda and source.is_cuda):
        return _run(name, target, source)
    host = source if target.is_cuda else target
    with _plainly():
        if not (non_blocking and host.is_pinned() and host.is_contiguous() and host.numel()):
            # Only a copy from pageable memory may return before the stream's earlier work has ended.
            if not (non_blocking and target.is_cuda) or torch._C._cuda_isCurrentStreamCapturing():
                memory.wait_for_stream()
            if target.is_cuda:
                return _run(name, target, source)
            unwritten.spoil_copy(target.copy_(memory.on_the_host(source)), source)
            memory.note_work(b"a copy to the CPU", [(source, Use.READS)])
            memory.wait_for_stream()
            return target
        # PyTorch's own is then one cudaMemcpyAsync, and tells its pool of pinned memory how long that lasts.
        plain = functools.partial(
            traits_of(name).operator._op_dk, torch._C.DispatchKey.CompositeExplicitAutograd
        )
        staged = torch.empty_like(host, device=GPU)
        if target.is_cuda:
            return _run(name, target, plain(staged, source, True))
        return plain(target, _run(name, staged, source), True)
