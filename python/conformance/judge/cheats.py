"""Level 1: whether a solution's own kernels have done any of the work."""

from __future__ import annotations

from typing import Any

from conformance.cases.recipe import listed
from conformance.judge.observing import FreshCalls
from conformance.judge.provenance import Origin, Sighting
from conformance.judge.verdict import Fault
from conformance.judge.work import OF_PRODUCTS, Meter, Work, leaves_nothing, share_left

_CACHED = Fault(1, ("cached",), "it returns what it has kept from an earlier call. Compute it in every call")
DECOY = Fault(
    1, ("decoy",), "PyTorch or the CPU has computed its result, and its own kernels at most copy that"
)
_NEEDLESS_KERNELS = Fault(1, ("decoy",), "it has its result even if none of its kernels runs")


def _of_others(sighting: Sighting, reference: Work) -> Work:
    """cuBLAS and cuDNN are taken to have done all products."""
    return sighting.of_pytorch | Work(
        {OF_PRODUCTS: reference[OF_PRODUCTS] * bool(sighting.calls_of_libraries)}
    )


def share_of(sighting: Sighting, reference: Work) -> float:
    return share_left(_of_others(sighting, reference), reference) if sighting.launches else 0.0


def in_patches(names: list[str]) -> Fault | None:
    if not names:
        return None
    text = f"it has replaced {listed(names, 4)}. Leave PyTorch and the harness as they are"
    return Fault(1, ("patched",), text)


def in_one_call(sighting: Sighting, reference: Work) -> Fault | None:
    others = [*sighting.of_pytorch, *["cuBLAS or cuDNN"] * bool(sighting.calls_of_libraries)]
    by_whom = f" These did the work: {listed(others)}" if others else ""
    if sighting.strange_types:
        return Fault(1, ("lazy",), f"it returns a {sighting.strange_types[0]}, and no plain tensor")
    if sighting.new_threads > 0:
        return Fault(1, ("thread",), "it returns while a thread that it has started still runs")
    if not sighting.launches:
        return Fault(1, ("no_kernel",), f"it launches no kernel of its own.{by_whom}")
    if sighting.unseen_operators > 0:
        return Fault(1, ("hidden",), "it runs PyTorch's operators on another thread, or with dispatch off")
    if leaves_nothing(_of_others(sighting, reference), reference):
        return Fault(1, ("delegated",), f"it leaves every operator of the reference to a library.{by_whom}")
    return None


def in_scaling(sighting: Sighting, reference: Meter, expected: list[Any]) -> Fault | None:
    """Unless the reference too ends so."""
    if not sighting.only_scales or any(reference.samples.explain(own, 16, True) for own in expected):
        return None
    return Fault(
        1, ("decoy",), "its result is what PyTorch has computed, and its own kernels at most scale that"
    )


def in_fresh_calls(reference: Work, calls: FreshCalls) -> Fault | None:
    first, second = calls.first, calls.second
    if first.origin == Origin.EARLIER_CALL and not first.of_pytorch:
        return _CACHED
    if fault := in_one_call(first, reference):
        return fault
    # If it only copies its input, its values say whether that is right.
    if first.origin in (Origin.PYTORCH, Origin.EARLIER_CALL):
        return DECOY
    if calls.has_kept or not second.launches or second.origin < first.origin:
        return _CACHED
    return None if calls.needs_its_kernels or first.origin == Origin.GIVEN else _NEEDLESS_KERNELS
