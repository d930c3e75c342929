"""Liger's Triton kernels."""

from importlib.metadata import version
from typing import Any

from liger_kernel.ops.fused_add_rms_norm import LigerFusedAddRMSNormFunction
from liger_kernel.ops.layer_norm import LigerLayerNormFunction
from liger_kernel.ops.rms_norm import LigerRMSNormFunction
from liger_kernel.ops.rope import LigerRopeFunction
from liger_kernel.ops.softmax import LigerSoftmaxFunction
from liger_kernel.ops.swiglu import LigerSiLUMulFunction

from conformance.adapters.shared.tensors import Named, as_rows, read, rotary_tables

DEVICE = "cuda"
LIBRARY_VERSION = f"liger-kernel {version('liger-kernel')}"
# These round as the models' eager code does.
GRADE = dict.fromkeys(("rms_norm", "add_rms_norm", "silu_and_mul", "rotary_embedding"), "storage")
FEATURES = ["mixed_precision"]
ALIGNMENT = 16  # Triton would compile each kernel again for each tensor that has less.


def _rows(x: Any, width: int = 0) -> Any:
    rows = as_rows(x, width)
    if rows.shape[1] > 65536:
        raise NotImplementedError("more than 65,536 columns")
    return rows


def rms_norm(inputs: Named, outputs: Named, attrs: Named) -> Any:
    x, scale = read(inputs, "X", "scale")
    return LigerRMSNormFunction.apply(_rows(x, scale.numel()), scale.flatten(), attrs["epsilon"]).view(
        x.shape
    )


def add_rms_norm(inputs: Named, outputs: Named, attrs: Named) -> Any:
    x, residual, scale = read(inputs, "X", "residual", "scale")
    both = LigerFusedAddRMSNormFunction.apply(_rows(x), _rows(residual), scale, attrs["epsilon"])
    return [y.view(x.shape) for y in both]


def layer_norm(inputs: Named, outputs: Named, attrs: Named) -> Any:
    x, scale, bias = read(inputs, "X", "scale", "bias")
    if bias is None:
        raise NotImplementedError("no bias")
    return LigerLayerNormFunction.apply(_rows(x), scale, bias, attrs["epsilon"]).view(x.shape)


def softmax(inputs: Named, outputs: Named, attrs: Named) -> Any:
    (x,) = read(inputs, "X")
    return LigerSoftmaxFunction.apply(_rows(x)).view(x.shape)


def silu_and_mul(inputs: Named, outputs: Named, attrs: Named) -> Any:
    (x,) = read(inputs, "X")
    return LigerSiLUMulFunction.apply(*map(_rows, x.chunk(2, -1))).view(outputs["Y"].shape)


def rotary_embedding(inputs: Named, outputs: Named, attrs: Named) -> Any:
    (x,) = read(inputs, "X")
    if attrs["interleaved"] == 1 or attrs["rotary_embedding_dim"] or x.shape[-1] > 8192:
        raise NotImplementedError("interleaved pairs, a partial rotation or very wide rows")
    heads = x if x.dim() == 4 else x.unflatten(2, (attrs["num_heads"], -1)).transpose(1, 2)
    # It rotates queries and keys in place, by tables in which each angle stands twice.
    tables = (table.repeat(1, 1, 2) for table in rotary_tables(inputs))
    y, _ = LigerRopeFunction.apply(heads.clone(), heads[:, :1].clone(), *tables)
    return y if x.dim() == 4 else y.transpose(1, 2).flatten(2)
