"""Arithmetic, comparisons and casts. PyTorch's own decompositions make the other functions of these."""

from __future__ import annotations

import math

import torch

from conformance.tracing.graph import Operand, Value, as_value, elementwise, name_of
from conformance.tracing.program import HALVES
from conformance.tracing.rules import RULES, Call, NoRuleError, Rule, rule


def _unary(op: str) -> Rule:
    return lambda call: call.x.apply(op)


def _binary(op: str, swapped: bool = False) -> Rule:
    return lambda call: elementwise(op, *((call["other"], call.x) if swapped else (call.x, call["other"])))


def _not(x: Value) -> Value:
    return elementwise("equal", x, 0)


def is_true(x: Value) -> Value:
    return _not(_not(x))


def wrapped(call: Call, x: Value) -> Value:
    dtype = call.result.dtype
    return is_true(x) if dtype == torch.bool else x.apply("wrapped_to", name_of(dtype))


def _sum(call: Call, a: Value, b: Value) -> Value:
    if call.get("alpha", 1) != 1:
        b = _product(call, b, call["alpha"])
    return wrapped(call, elementwise("integer_add", a, b)) if call.is_integer else a + b


def _product(call: Call, a: Operand, b: Operand) -> Value:
    product = elementwise("integer_multiply" if call.is_integer else "multiply", a, b)
    return wrapped(call, product) if call.is_integer else product


_FUNCTIONS = "exp expm1 log log1p sqrt rsqrt sigmoid tanh erf atan sin cos floor trunc"
RULES |= {name: _unary(name) for name in _FUNCTIONS.split()}
RULES |= {
    "add": lambda call: _sum(call, call.x, call["other"]),
    "sub": lambda call: _sum(call, call.x, -call["other"]),
    "rsub": lambda call: _sum(call, call["other"], -call.x),
    "mul": lambda call: _product(call, call.x, call["other"]),
    "neg": lambda call: wrapped(call, -call.x) if call.is_integer else -call.x,
    "abs": lambda call: wrapped(call, call.x.apply("abs")) if call.is_integer else call.x.apply("abs"),
    "reciprocal": lambda call: as_value(1) / call.x,
    "exp2": lambda call: (call.x * math.log(2)).apply("exp"),
    "log2": lambda call: call.x.apply("log") / math.log(2),
    "log10": lambda call: call.x.apply("log") / math.log(10),
    "tan": lambda call: call.x.apply("sin") / call.x.apply("cos"),
    "ceil": lambda call: -(-call.x).apply("floor"),
    "silu": lambda call: call.x * call.x.apply("sigmoid"),
    "log_sigmoid_forward": lambda call: [-(-call.x).apply("softplus")],
    "relu": lambda call: elementwise("maximum", call.x, 0),
    "maximum": _binary("maximum"),
    "minimum": _binary("minimum"),
    "lt": _binary("less"),
    "le": _binary("less_or_equal"),
    "gt": _binary("less", swapped=True),
    "ge": _binary("less_or_equal", swapped=True),
    "eq": _binary("equal"),
    "ne": lambda call: _not(elementwise("equal", call.x, call["other"])),
    "isnan": _unary("is_nan"),
    "isinf": lambda call: elementwise("equal", call.x.apply("abs"), math.inf),
    "logical_not": lambda call: _not(call.x),
    "logical_and": lambda call: elementwise("minimum", is_true(call.x), is_true(call["other"])),
    "logical_or": lambda call: elementwise("maximum", is_true(call.x), is_true(call["other"])),
    "where": lambda call: elementwise("select", call["condition"], call["self"], call["other"]),
    "masked_fill": lambda call: elementwise("select", call["mask"], call["value"], call.x),
}


@rule("round")
def _round(call: Call) -> Value:
    if call.get("decimals"):
        raise NoRuleError
    return call.x.apply("round")


def _sign_of(x: Value) -> Value:
    return elementwise(
        "select", elementwise("less", 0, x), 1, elementwise("select", elementwise("less", x, 0), -1, 0)
    )


RULES["sign"] = RULES["sgn"] = lambda call: _sign_of(call.x)


@rule("clamp", "clamp_min", "clamp_max", "hardtanh")
def _clamp(call: Call) -> Value:
    x = call.x
    for name, op in (("min", "maximum"), ("min_val", "maximum"), ("max", "minimum"), ("max_val", "minimum")):
        if call.get(name) is not None:
            x = elementwise(op, x, call[name])
    return x


@rule("softplus")
def _softplus(call: Call) -> Value:
    scaled = call.x if call.get("beta") == 1 else call.x * call["beta"]
    smooth = scaled.apply("softplus") if call.get("beta") == 1 else scaled.apply("softplus") / call["beta"]
    # From 17 up the two are within a float32 rounding, so a kernel needs no threshold.
    if call.get("threshold") >= 17:
        return smooth
    return elementwise("select", elementwise("less", call["threshold"], scaled), call.x, smooth)


@rule("div", "floor_divide")
def _divide(call: Call) -> Value:
    mode = "floor" if "floor" in call.operator.__name__ else call.get("rounding_mode")
    a, b = call.x, call["other"]
    if mode is None:
        return a / b
    if not call.is_integer:
        whole = (a / b).apply(mode)
        # However small a negative quotient is, even over an infinity.
        is_negative = elementwise("less", _sign_of(a) * _sign_of(b), 0)
        return (
            elementwise("select", is_negative, elementwise("minimum", whole, -1), whole)
            if mode == "floor"
            else whole
        )
    down, up = elementwise("floor_divide", a, b), -elementwise("floor_divide", -a, b)
    return down if mode == "floor" else elementwise("select", elementwise("less", down, 0), up, down)


@rule("remainder")
def _remainder(call: Call) -> Value:
    if not call.is_integer:
        raise NoRuleError
    whole = elementwise("integer_multiply", elementwise("floor_divide", call.x, call["other"]), call["other"])
    return elementwise("integer_add", call.x, -whole)


@rule("pow")
def _power(call: Call) -> Value:
    x, exponent = call.x, call.get("exponent")
    if not isinstance(exponent, torch.Tensor):
        if exponent in (1, 2, 3):
            square = _product(call, x, x)
            return x if exponent == 1 else square if exponent == 2 else _product(call, square, x)
        if exponent in (0.5, -0.5):
            return x.apply("sqrt" if exponent > 0 else "rsqrt")
    if call.is_integer:
        raise NoRuleError
    return elementwise("pow", x, call["exponent"])


@rule("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not")
def _bitwise(call: Call) -> Value:
    kind, is_bool = call.operator.__name__.split(".")[0], call.result.dtype == torch.bool
    if kind == "bitwise_not":
        return _not(call.x) if is_bool else wrapped(call, elementwise("integer_add", -call.x, -1))
    a, b = call.x, call["other"]
    if is_bool and kind != "bitwise_xor":
        return elementwise("minimum" if kind == "bitwise_and" else "maximum", a, b)
    both, one = elementwise("bitwise_and", a, b), elementwise("bitwise_xor", a, b)
    return wrapped(
        call, {"bitwise_and": both, "bitwise_xor": one}.get(kind) or elementwise("bitwise_xor", both, one)
    )


@rule("bitwise_left_shift", "__lshift__")
def _shift_left(call: Call) -> Value:
    return _product(call, call.x, call["other"].apply("power_of_two"))


@rule("bitwise_right_shift", "__rshift__")
def _shift_right(call: Call) -> Value:
    return elementwise("floor_divide", call.x, call["other"].apply("power_of_two"))


@rule("_to_copy", "copy", "copy_")
def _cast(call: Call) -> Value:
    name = "src" if "src" in call.arguments else "self"
    x, source, target = call.read(call.get(name)), call.get(name).dtype, call.result.dtype
    if source == target:
        return x
    if call.is_integer:
        is_truncated = source.is_floating_point and target != torch.bool
        return x.apply("truncated_to", name_of(target)) if is_truncated else wrapped(call, x)
    if target.itemsize == 1:
        return x.apply("in_range_of", name_of(target)).apply("round_to", name_of(target))
    # The tracer allows the rounding to a 16-bit type wherever one is stored.
    is_narrowed = target == torch.float32 and source not in HALVES and source.itemsize > 2
    return x.apply("may_round", "float32") if is_narrowed else x
