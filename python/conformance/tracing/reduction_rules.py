"""Reductions, scans, sorts and norms. Each brings its axes to the end, where the graph's rows are."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from conformance.tracing.elementwise_rules import is_true, wrapped
from conformance.tracing.graph import Value, as_value, elementwise
from conformance.tracing.rules import RULES, Call, NoRuleError, Rule, rule


def _as_rows(x: Value, dims: int | Sequence[int] | None) -> Value:
    """No axes mean all."""
    rank = len(x.shape)
    named = [dims] if isinstance(dims, int) else dims or range(rank)
    inner = sorted({axis % rank for axis in named}) if rank else []
    outer = [axis for axis in range(rank) if axis not in inner]
    width = math.prod(x.shape[axis] for axis in inner)
    return x.permute(outer + inner).reshape((*(x.shape[axis] for axis in outer), width))


def _rows(call: Call) -> Value:
    return _as_rows(call.x, call.get("dim"))


def _put_back(call: Call, rows: Value) -> Value:
    """For a result that keeps the one axis."""
    last = len(rows.shape) - 1
    axis = call.get("dim") % (last + 1)
    return rows.permute([*range(axis), last, *range(axis, last)])


def _along(function: Callable[[Value], Value]) -> Rule:
    return lambda call: _put_back(call, function(_rows(call)))


def _minima(rows: Value) -> Value:
    return -(-rows).reduce("row_maxima")


def _order(rows: Value, descending: bool, stable: bool) -> Value:
    return (-rows if descending else rows).apply("sorting_order", "stable" if stable else "")


RULES |= {
    "mean": lambda call: _rows(call).reduce("row_means"),
    "amax": lambda call: _rows(call).reduce("row_maxima"),
    "amin": lambda call: _minima(_rows(call)),
    "any": lambda call: is_true(_rows(call)).reduce("row_maxima"),
    "all": lambda call: _minima(is_true(_rows(call))),
    "argmax": lambda call: _order(_rows(call), descending=True, stable=True).columns(0, 1),
    "argmin": lambda call: _order(_rows(call), descending=False, stable=True).columns(0, 1),
    "logsumexp": lambda call: _rows(call).reduce("row_log_sum_exp"),
    "_softmax": _along(lambda rows: rows.apply("row_softmax")),
    "_safe_softmax": _along(lambda rows: rows.apply("row_softmax", "zeros_if_masked")),
    "_log_softmax": _along(lambda rows: rows - rows.reduce("row_log_sum_exp")),
    "cummax": lambda call: [_put_back(call, _rows(call).apply("running_maxima"))],
    "cummin": lambda call: [-_put_back(call, (-_rows(call)).apply("running_maxima"))],
}


@rule("sum")
def _sum(call: Call) -> Value:
    rows = _rows(call)
    if not call.is_integer or rows.size == 0:
        return rows.reduce("row_sums")
    return wrapped(call, rows.apply("integer_running_sums").columns(rows.shape[-1] - 1, 1))


@rule("cumsum")
def _cumsum(call: Call) -> Value:
    rows = _rows(call)
    sums = (
        wrapped(call, rows.apply("integer_running_sums")) if call.is_integer else rows.apply("running_sums")
    )
    return _put_back(call, sums)


@rule("prod", "cumprod")
def _product(call: Call) -> Value:
    if call.is_integer:
        raise NoRuleError
    if call.operator.__name__.startswith("prod"):
        return _rows(call).reduce("row_products")
    return _put_back(call, _rows(call).apply("running_products"))


@rule("max", "min")
def _extreme(call: Call) -> list[Value]:
    is_max, rows = call.operator.__name__.startswith("max"), _rows(call)
    if "other" in call.arguments:
        return [elementwise("maximum" if is_max else "minimum", call.x, call["other"])]
    values = rows.reduce("row_maxima") if is_max else _minima(rows)
    return [values, _order(rows, is_max, stable=True).columns(0, 1)]


@rule("sort", "topk")
def _sort(call: Call) -> list[Value]:
    rows, descending = _rows(call), call.get("descending") or call.get("largest", False)
    if not call.get("sorted", True):
        raise NoRuleError
    values = -(-rows).apply("sorted_rows") if descending else rows.apply("sorted_rows")
    order = _order(rows, descending, call.get("stable", False))
    return [_put_back(call, part.columns(0, call.get("k", rows.shape[-1]))) for part in (values, order)]


@rule("var", "std", "var_mean", "std_mean")
def _variance(call: Call) -> list[Value]:
    rows, correction = _rows(call), call.get("correction", 1 if call.get("unbiased", True) else 0)
    variance = rows.reduce("row_variances")
    if correction:
        variance = variance * rows.shape[-1] / max(rows.shape[-1] - correction, 0)
    is_deviation = call.operator.__name__.startswith("std")
    return [variance.apply("sqrt") if is_deviation else variance, rows.reduce("row_means")]


@rule("linalg_vector_norm")
def _norm(call: Call) -> Value:
    sizes, order = _rows(call).apply("abs"), call.get("ord")
    if math.isinf(order):
        return sizes.reduce("row_maxima") if order > 0 else _minima(sizes)
    if order in (0, 1):
        return (sizes if order else is_true(sizes)).reduce("row_sums")
    if order == 2:
        return (sizes * sizes).reduce("row_sums").apply("sqrt")
    return elementwise("pow", elementwise("pow", sizes, order).reduce("row_sums"), as_value(1) / order)


@rule("native_layer_norm", "native_group_norm")
def _normalise(call: Call) -> list[Value]:
    x = call.x
    if "group" in call.arguments:
        rows = x.reshape(
            (call.get("N") * call.get("group"), call.get("C") // call.get("group") * call.get("HxW"))
        )
        affine_shape = (call.get("C"), *[1] * (len(x.shape) - 2))
    else:
        affine_shape = tuple(call.get("normalized_shape"))
        rows = _as_rows(x, range(-len(affine_shape), 0))
    mean = rows.reduce("row_means")
    factor = (rows.reduce("row_variances") + call.get("eps")).apply("rsqrt")
    y = ((rows - mean) * factor).reshape(x.shape)
    if call.get("weight") is not None:
        y = y * call["weight"].reshape(affine_shape)
    return [y if call.get("bias") is None else y + call["bias"].reshape(affine_shape), mean, factor]
