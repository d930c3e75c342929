"""What each step of a program means for rounding errors."""

from __future__ import annotations

import functools
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import torch

from conformance.tracing.program import ATTENTION, HALVES, PRODUCTS, Place, Program, Step
from conformance.values.allowances import CHUNKED_RECURRENCE, Allowances

CASTS = frozenset(("_to_copy", "copy_", "copy"))
UNWRITTEN = frozenset(
    ("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided")
)
SOFTMAXES = frozenset(("_softmax", "_safe_softmax"))
# They place, pick or make numbers, and round none.
MOVES = UNWRITTEN | frozenset(
    """
    clone cat stack flip roll repeat tril triu diag_embed constant_pad_nd pixel_shuffle pixel_unshuffle
    im2col channel_shuffle slice_scatter select_scatter diagonal_scatter slice_backward select_backward
    diagonal_backward reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d
    replication_pad3d upsample_nearest1d upsample_nearest2d upsample_nearest3d gather index _unsafe_index
    index_select embedding take index_copy index_fill masked_scatter masked_fill where fill zero zeros
    zeros_like new_zeros ones ones_like new_ones full full_like new_full scalar_tensor eye neg abs relu
    maximum minimum fmax fmin max min amax amin aminmax cummax cummin sort topk kthvalue median clamp
    clamp_min clamp_max hardtanh nan_to_num copysign max_pool2d_with_indices max_pool3d_with_indices
    adaptive_max_pool2d adaptive_max_pool3d threshold threshold_backward lift_fresh_copy
    convert_element_type
    """.split()  # noqa: SIM905
)
# They round nothing either, and jump.
STAIRS = frozenset(("floor", "ceil", "round", "trunc", "sign", "sgn", "frac", "heaviside"))
DECISIONS = frozenset(("eq", "ne", "lt", "le", "gt", "ge", "isnan", "isinf", "signbit", "argmax", "argmin"))
_FEWEST_TOKENS = 8
_RANKINGS = ("argmax", "argmin", "max", "min", "sort", "topk", "median", "kthvalue", "cummax", "cummin")
_OTHER_JUMPS = re.compile(
    r"floor_divide|remainder|fmod|hardshrink|threshold|atan2|angle|searchsorted|nearest"
    r"|(relu|hard\w+|shrink|elu)_backward"
)


def is_float(dtype: Any) -> bool:
    return bool(dtype.is_floating_point or dtype.is_complex)


def rounds_nothing(name: str, arguments: dict[str, Any]) -> bool:
    if name in ("index_put", "_unsafe_index_put", "_index_put_impl", "scatter"):
        return not (arguments.get("accumulate") or arguments.get("reduce"))
    return name in MOVES or (name in STAIRS and not arguments.get("decimals"))


@dataclass
class Roles:
    # The steps whose results reach the outputs only by being moved. Theirs is the last rounding.
    last: set[Step] = field(default_factory=set)
    # Casts that a kernel must make as the reference does: to 8 bits, or to a type that no input has.
    demanded: set[Step] = field(default_factory=set)
    # Storages that hold a softmax's weights, and those whose numbers fit 16 bits whatever their type.
    weights: set[int] = field(default_factory=set)
    narrow: set[int] = field(default_factory=set)
    # Whether anything is rounded, and whether a rounding error can then make a result jump.
    rounds: bool = False
    jumps: bool = False
    # The most sums of products, one after another.
    depth: int = 0
    # The most slices of one tensor that it takes one after another, as a recurrence takes its tokens.
    tokens: int = 0
    is_loop: bool = False
    has_masking: bool = False
    # The most floats that it ranks for their indices, as argmax does.
    longest_ranking: int = 0
    # Whether it writes an infinity of its own, as a mask does.
    has_masks: bool = False
    # Whether it gives float64, so that a kernel cannot work in float32 where it does not.
    is_double: bool = False

    def may_be_chunked(self, allowed: Allowances) -> bool:
        return CHUNKED_RECURRENCE in allowed and self.is_loop


@functools.lru_cache(maxsize=16)
def roles_of(program: Program) -> Roles:
    roles = Roles(is_double=any(place.dtype == torch.float64 for place in program.outputs.values()))
    used = _find_last_roundings(program, roles)
    roles.narrow = {number for number, own in enumerate(program.storages) if own.dtype in HALVES}
    roles.has_masks = any(own.is_floating_point() and own.double().isinf().any() for own in _small(program))
    inexact: set[int] = set(program.constants) if program.type_read else set()
    depths: dict[int, int] = {}
    for step in program.steps:
        sources, targets = ({place.storage for place in own} for own in (sources_of(step), step.targets))
        is_moved = rounds_nothing(step.name, step.arguments) or step.name in CASTS
        if step.name in CASTS and _is_demanded(step, program) and step not in roles.last:
            roles.demanded.add(step)
        if step.name in SOFTMAXES or (is_moved and sources & roles.weights):
            roles.weights |= targets
        if is_moved and sources and sources <= roles.narrow and not step.written:
            roles.narrow |= targets
        if step.name in _RANKINGS and any(not is_float(own.dtype) for own in step.targets):
            keys, axis = step.operands[0], step.arguments.get("dim")
            count = keys.shape[axis] if isinstance(axis, int) and keys.shape else keys.numel()
            roles.longest_ranking = max(roles.longest_ranking, count)
        if sources & inexact:
            roles.jumps |= step in roles.demanded or _jumps(step, program, used)
        is_rounded = not rounds_nothing(step.name, step.arguments) and any(
            is_float(place.dtype) for place in step.targets + step.operands
        )
        if is_rounded or sources & inexact:
            inexact |= targets
        roles.rounds |= is_rounded or step.name in ("sort", "topk", *UNWRITTEN)
        depth = max((depths.get(own, 0) for own in sources), default=0)
        depths |= dict.fromkeys(targets, depth + (step.name in PRODUCTS or step.name in (ATTENTION, "sum")))
        roles.has_masks |= any(own in (-torch.inf, torch.inf) for own in floats_in(step))
    roles.depth = max(depths.values(), default=0)
    slices = {own for step in program.steps for own in step.operands if own.storage not in program.constants}
    counts = Counter((own.storage, own.shape) for own in slices)
    roles.has_masking = any(
        step.name in (ATTENTION, "_safe_softmax", "masked_fill", "where") for step in program.steps
    )
    roles.tokens = max(counts.values(), default=0)
    roles.is_loop = roles.tokens >= _FEWEST_TOKENS or program.is_of_a_loop
    roles.rounds |= program.type_read is not None
    return roles


def _small(program: Program) -> list[Any]:
    return [own for own in program.constants.values() if own.numel() <= 1 << 22]


def floats_in(step: Step) -> list[float]:
    return [own for own in step.arguments.values() if isinstance(own, float)]


def sources_of(step: Step) -> list[Place]:
    return [step.arguments["src"]] if step.name in ("copy_", "copy") else step.operands


def _is_demanded(step: Step, program: Program) -> bool:
    source, target = sources_of(step)[0].dtype, step.targets[0].dtype
    is_foreign_half = target in HALVES and step.name == "_to_copy" and not program.half_types
    return source != target and target.is_floating_point and (target.itemsize == 1 or is_foreign_half)


def _jumps(step: Step, program: Program, used: set[int]) -> bool:
    decides = any(not is_float(place.dtype) and place.storage in used for place in step.targets)
    reads_bits = any(place.dtype != program.storages[place.storage].dtype for place in step.operands)
    is_stepped = step.name in STAIRS or bool(step.arguments.get("rounding_mode"))
    return decides or reads_bits or is_stepped or bool(_OTHER_JUMPS.search(step.name))


def _find_last_roundings(program: Program, roles: Roles) -> set[int]:
    """Gives the storages that are read."""
    used = {place.storage for place in program.outputs.values()}
    computed_with = {
        place.storage
        for place in program.outputs.values()
        if place.dtype != program.storages[place.storage].dtype
    }
    for step in reversed(program.steps):
        is_last = not any(place.storage in computed_with for place in step.targets)
        roles.last.update([step] if is_last else [])
        types = {place.dtype for place in step.targets}
        only_moves = is_last and (step.name in CASTS or (step.name in MOVES and len(types) == 1))
        for place in sources_of(step):
            used.add(place.storage)
            if not (only_moves and {place.dtype, program.storages[place.storage].dtype} == types):
                computed_with.add(place.storage)
    return used
