"""Which of PyTorch's operators launch kernels, and what each does with its arguments."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from conformance.virtual_gpu.memory import Use

# Their CUDA kernels only allocate, or make views.
_WITHOUT_LAUNCHES = re.compile(
    r"(empty|empty_strided|resize_|set_|is_set_to|record_stream|is_pinned|_pin_memory|_efficientzerotensor|view"
    r"|as_strided|unfold|_reshape_alias|view_as_real|view_as_complex|_fused_sdp_choice|_nested_view.*|_resize_output_"
    r"|_nested_get.*|_use_.*)(\..*)?"
)
# They serve all devices, and launch for CUDA with no further dispatch.
_COMPOSITE = ("copy_", "convolution", "convolution_backward", "_convolution")
# They only move elements, and may drop some.
_MOVING = re.compile(
    r"copy_|cat|where|masked_(fill|scatter|select)_?|tri[lu]_?|flip|roll|index(_select|_copy_?|_fill_?)?|gather|take"
    r"|_index_put_impl_|put_|scatter_?|.*_pad\dd|channel_shuffle|threshold_backward"
)
# They may drop some too, and are not followed.
_SELECTING = re.compile(
    r"_foreach_copy_|_chunk_cat|split_with_sizes_copy|(scatter|index)_reduce_?|embedding.*"
)
# A finding at once still names the tensor that a test has asked about.
_COMPARING = re.compile("eq|ne|isnan|isinf")
# The arguments whose elements they move. The others are indices and conditions.
DATA = ("self", "src", "other", "tensors", "values", "value", "source", "grad_output")
_INDEXED = re.compile(r"_?index.*|_unsafe.*|gather|take|put_|scatter.*|embedding.*|masked_.*")
_OVERWRITING = re.compile(r"copy_|fill_|zero_|_foreach_(zero|copy)_")
_ON_EITHER_DEVICE = re.compile(r"indices|.*_lengths|src|.*steps|scalars|lr|.*seed|.*offset")


def replaced_operators() -> list[str]:
    names = torch._C._dispatch_get_registrations_for_dispatch_key("CUDA")
    own = [name.removeprefix("aten::") for name in names if name.startswith("aten::")]
    return list(dict.fromkeys(name for name in (*own, *_COMPOSITE) if not _WITHOUT_LAUNCHES.fullmatch(name)))


@dataclass(frozen=True)
class Traits:
    operator: Any
    # Without its overload, and as a finding calls it.
    name: str
    label: bytes
    positional: tuple[str, ...]
    # Of the arguments but those for `out`.
    uses: dict[str, int]
    outs: tuple[str, ...]
    may_be_on_cpu: frozenset[str]
    # For each result, the argument that it is, or "".
    returned: tuple[str, ...]
    is_random: bool
    # Unwritten elements go through these two kinds, and are a finding in any other.
    moves: bool
    is_pointwise: bool
    needs_values_on_host: bool

    def waits(self, arguments: Mapping[str, Any]) -> bool:
        """Whether the host waits for the stream, as for a number, or a shape that depends on values."""
        if self.name == "index":
            return any(own is not None and own.dtype == torch.bool for own in arguments["indices"])
        return self.needs_values_on_host and arguments.get("output_size") is None


@functools.cache
def traits_of(full_name: str) -> Traits:
    name, _, overload = full_name.partition(".")
    operator = getattr(getattr(torch.ops.aten, name), overload or "default")
    parameters = operator._schema.arguments
    written = {own.name: own for own in parameters if own.alias_info and own.alias_info.is_write}
    is_random = torch.Tag.nondeterministic_seeded in operator.tags
    gives_a_tensor = [str(own.type) for own in operator._schema.returns] == ["Tensor"]
    moves = gives_a_tensor and bool(_MOVING.fullmatch(name))
    is_pointwise = (
        gives_a_tensor and torch.Tag.pointwise in operator.tags and not (moves or _COMPARING.fullmatch(name))
    )

    def use_of(parameter: str) -> int:
        is_overwritten = parameter in written and (
            is_random or not name.endswith("_") or _OVERWRITING.fullmatch(name)
        )
        use = Use.WRITES * (parameter in written) | Use.READS
        use |= Use.IS_INDEXED * bool(parameter in ("self", "weight") and _INDEXED.fullmatch(name))
        # With beta = 0, a product ignores what it is added to.
        is_ignored = parameter == "self" and any(own.name == "beta" for own in parameters)
        is_followed = is_pointwise or (moves and parameter in DATA)
        return int(
            use
            if is_overwritten or is_ignored or is_followed or _SELECTING.fullmatch(name)
            else use | Use.NEEDS_VALUES
        )

    def argument_that_is(result: Any) -> str:
        aliases = result.alias_info.before_set if result.alias_info else None
        return next((key for key, own in written.items() if own.alias_info.before_set == aliases), "")

    outs = tuple(key for key, own in written.items() if own.kwarg_only)
    tensors = [own.name for own in parameters if "Tensor" in str(own.type) and own.name not in outs]
    return Traits(
        operator,
        name,
        f"PyTorch's {name}".encode(),
        tuple(own.name for own in parameters if not own.kwarg_only),
        {key: use_of(key) for key in sorted(tensors, key=written.__contains__)},
        outs,
        frozenset(filter(_ON_EITHER_DEVICE.fullmatch, tensors)),
        tuple(map(argument_that_is, operator._schema.returns)),
        is_random,
        moves,
        is_pointwise,
        not {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}.isdisjoint(operator.tags),
    )
