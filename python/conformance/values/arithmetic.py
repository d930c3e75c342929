"""The errors within one operator that is computed in float32.

They are no bounds. Each is about as large as that of the least careful sound code for its operator.
"""

from __future__ import annotations

import functools
import importlib
import math
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

from conformance.tracing.host_mode import is_view, tensors_in
from conformance.tracing.program import (
    PRODUCTS,
    by_name,
    called,
    depth_of_product,
    name_of_operator,
    with_each,
)
from conformance.values import allowances
from conformance.values.allowances import Allowances
from conformance.values.noise import AMPLIFICATION, Noise
from conformance.values.replay import Arguments
from conformance.values.roles import CASTS, DECISIONS, LONG_SUM, SOFTMAXES, is_float, rounds_nothing

aten = torch.ops.aten

# Runs the operator on the arguments that it is given.
Run = Callable[[Arguments], Any]

# Errors are counted in units of float32's roundoff, 2^-24. This many for a function that is not listed.
USUAL_UNITS = 8
# The relative error, and the absolute one with fast intrinsics. reference/numbers/ has the reasons.
_FUNCTIONS = {
    **dict.fromkeys(("add", "sub", "rsub", "mul"), (1, 0)),
    **dict.fromkeys(("div", "reciprocal", "sqrt", "rsqrt", "exp", "exp2"), (4, 0)),
    **dict.fromkeys(("log", "log2", "log10", "log1p", "sin", "cos", "softplus"), (6, 8)),
    **dict.fromkeys(("tanh", "erf"), (4, 14)),
    **dict.fromkeys(("sigmoid", "expm1"), (8, 4)),
    "pow": (8, 0),
}
_SCATTERED_SUMS = ("index_add", "scatter_add", "scatter", "index_put", "_unsafe_index_put", "_index_put_impl")
_MOST_HELD = 4096
_SINGLE = torch.finfo(torch.float32)


def _units_of_scattered_sum(terms: int) -> float:
    """Each term is rounded to the last place of a total that may hold them all. Long sums go in blocks."""
    return 1 + min(terms, 64 * math.sqrt(terms)) / 2


def _units_of_product(terms: int, nonzero: Any) -> Any:
    """As above up to 4,096 terms. Of more that cancel, the total holds about the root of their number, and
    seldom 8 times that. `_product` adds what those that do not cancel need."""
    held = min(terms, max(_MOST_HELD, 8 * math.sqrt(terms)))
    if nonzero is None:
        return 1 + held / 2
    # Adding zero rounds nothing. The other terms count 8 times, since a tensor core cuts its total short
    # once for each that comes alone. The count stays a tensor, so that a CUDA graph can hold it.
    return 1 + (8.0 * nonzero).clamp(max=held) / 2


def _most_nonzero_terms(name: str, arguments: Arguments) -> Any:
    """No sum of a product has more."""
    left, right = (arguments[key] for key in PRODUCTS[name])

    def most(x: Any, axis: int) -> Any:
        return (x != 0).sum(axis).amax() if x.numel() else x.count_nonzero()

    if name == "convolution_backward":
        # The weights' gradients sum over a channel, and the input's over a window.
        channels = left.transpose(0, 1).flatten(1)
        return torch.maximum(most(channels, 1), most(left, 1) * math.prod(right.shape[2:]))
    if name == "convolution":
        filters = (right.transpose(0, 1) if arguments["transposed"] else right).flatten(1)
        return torch.minimum(most(left, 1) * math.prod(right.shape[2:]), most(filters, 1))
    batches = len(left) if name == "addbmm" else 1
    return batches * torch.minimum(most(left, -1), most(right, max(right.dim() - 2, 0)))


def _summed_axis(name: str, key: str, factor: Any) -> int | None:
    """None for a convolution, which has several."""
    if name.startswith("convolution"):
        return None
    return -1 if key == PRODUCTS[name][0] else max(factor.dim() - 2, 0)


def _usual_size(x: Any) -> Any:
    """Of the elements that are not zero."""
    sizes = x.nan_to_num(0, 0, 0).abs()
    return sizes.sum() / sizes.count_nonzero().clamp(min=1)


def _usual_total(name: str, tensors: Arguments, shaken: str, plain: Any) -> Any:
    """Of a product's sums, divided by the factor that is not `shaken`."""
    if name != "convolution_backward":
        (other,) = (tensors[key] for key in PRODUCTS[name] if key != shaken)
        return _usual_size(plain) / _usual_size(other)
    others = (_usual_size(tensors["weight"]), _usual_size(tensors["input"]), 1)
    totals = [_usual_size(own) / other for own, other in zip(plain, others, strict=True) if own is not None]
    return torch.stack(totals).nan_to_num_(0, 0, 0).amax()


class Arithmetic:
    def __init__(self, noise: Noise, allowed: Allowances, number: int, has_halves: bool) -> None:
        self._noise, self._allowed, self._number = noise, allowed, number
        # Most results need only the first two runs, which leave out the errors that seldom matter.
        self.is_thorough = number >= 2
        self._is_brief = has_halves and not self.is_thorough
        # For each factor of the present step's products: whether a tensor core may cut it short.
        self.truncates: list[bool] = []
        # Whether a tensor core may add up their terms.
        self.cuts_sums = False
        self._being_decomposed: list[Any] = []

    @property
    def _flushes(self) -> bool:
        return (
            self._number % 4 == 2
            and allowances.FAST_INTRINSICS in self._allowed
            and not self._noise.is_double
        )

    @property
    def _overflows(self) -> bool:
        """Whether this run adds in the order that overflows soonest."""
        return self._number % 4 == 3 and not self._noise.is_double

    def flushed(self, x: Any) -> Any:
        return (
            torch.hardshrink(x, _SINGLE.tiny * (1 - 2**-30)) if self._flushes and x.is_floating_point() else x
        )

    def summable(self, values: Any) -> Any:
        """Online softmax adds up the weighted values before it divides by the weights' sum."""
        if not self._overflows or values.dim() < 2:
            return values
        return values.masked_fill(values.abs() * values.shape[-2] >= _SINGLE.max, torch.nan)

    def part(self, operator: Any, arguments: Arguments) -> Any:
        """Of a larger operator."""
        name, run = name_of_operator(operator), functools.partial(called, operator, operator)
        is_exact = (
            is_view(operator)
            or operator._schema.is_mutable
            or name in (*CASTS, *DECISIONS)
            or rounds_nothing(name, arguments)
            or not any(is_float(own.dtype) for own in tensors_in(list(arguments.values())))
        )
        return run(arguments) if is_exact else self.run(operator, arguments, run)

    def run(self, operator: Any, arguments: Arguments, run: Run) -> Any:
        name = name_of_operator(operator)
        first = next(iter(arguments.values()))
        is_real = (
            isinstance(first, torch.Tensor) and first.is_floating_point() and first.numel() * first.dim() > 0
        )
        if name in PRODUCTS:
            return self._product(name, arguments, run)
        if name in ("sum", "mean", "nansum", "cumsum") and is_real:
            return self._sum(name, arguments, run)
        if name in ("var", "std", "var_mean", "std_mean") and is_real and operator.namespace == "aten":
            return self._variance(name, arguments)
        if name in SOFTMAXES and is_real:
            return self._softmax(arguments, run)
        if name in _SCATTERED_SUMS:
            indices = tensors_in(arguments.get("index", arguments.get("indices")))
            return run(
                self._shaken(
                    arguments, _units_of_scattered_sum(max((own.numel() for own in indices), default=1))
                )
            )
        if name not in _FUNCTIONS and (result := self._decomposed(operator, arguments)) is not NotImplemented:
            return result
        if name in _FUNCTIONS or torch.Tag.pointwise in operator.tags or operator.namespace == "prims":
            return self._function(name, arguments, run)
        if not operator._schema.is_mutable:
            length = max(
                (size for own in tensors_in(list(arguments.values())) for size in own.shape), default=1
            )
            arguments = self._shaken(arguments, USUAL_UNITS + math.sqrt(length))
        return with_each(self.after_unknown, run(arguments), torch.Tensor)

    def after_unknown(self, x: Any) -> Any:
        """Each element may have the error of a large one in its row, as after an FFT or a solver."""
        if not is_float(x.dtype) or x.numel() == 0:
            return x
        usual = x.abs().nan_to_num(0, 0, 0).square().mean(-1, keepdim=x.dim() > 0).sqrt()
        shifted = self._noise.shifted(x, usual * (USUAL_UNITS * self._noise.unit), by_place=True)
        return self._noise.working(shifted, USUAL_UNITS, may_overflow=True)

    def _shaken(self, arguments: Arguments, units: float) -> Arguments:
        shake = functools.partial(self._noise.working, units=units)
        return {
            key: own
            if key.startswith("running_") or key == "exponent"
            else with_each(shake, own, torch.Tensor)
            for key, own in arguments.items()
        }

    def _function(self, name: str, arguments: Arguments, run: Run) -> Any:
        relative, absolute = _FUNCTIONS.get(name, (USUAL_UNITS, 0))
        # Sums may be regrouped, and an intrinsic first scales its argument.
        if name not in ("mul", "div") and not self._is_brief and (self.is_thorough or relative > 1):
            arguments = self._shaken(arguments, 1 if relative == 1 else 2)
        most = absolute * self._noise.unit * (allowances.FAST_INTRINSICS in self._allowed)
        if allowances.HARDWARE_TANH in self._allowed and not self._noise.is_double:
            relative += 2**13 * (name == "tanh")
            most += 2.0**-12 * (name == "sigmoid")

        # An intrinsic's error is smooth in its argument, so a part of it is common to all that are near.
        # On an H200, that of e^x near 0 is a 50th of the most. A 16th leaves room for the other functions.
        common = AMPLIFICATION * most / 16 * (self.is_thorough and self._number % 2)

        def with_errors(x: Any) -> Any:
            x = self._noise.working(x, relative, may_overflow=True)
            return self._noise.shifted(x, most / 2) + common if most and x.is_floating_point() else x

        return with_each(with_errors, run(arguments), torch.Tensor)

    def _sum(self, name: str, arguments: Arguments, run: Run) -> Any:
        key, x = next(iter(arguments.items()))
        axes = arguments.get("dim", arguments.get("dims"))
        axes = [axes] if isinstance(axes, int) else list(axes or range(x.dim()))
        finite = x.nan_to_num(0, 0, 0)
        if len(axes) == 1 and self.is_thorough:
            total = finite.cumsum(axes[0]).abs_().amax(axes, keepdim=True)
        else:
            total = finite.sum(axes, keepdim=True).abs_()
        # Lanes that each take every n-th term may hold more than any prefix does.
        total += 2 * torch.linalg.vector_norm(finite, dim=axes, keepdim=True)
        if self._overflows:
            x = x.masked_fill(finite.abs_().sum(axes, keepdim=True) >= _SINGLE.max, torch.nan)
        result, terms = run(arguments | {key: self._noise.on_grid(x, total)}), x.numel() // total.numel()
        if name == "mean" and self.is_thorough:
            # Unlike a total, a running mean is rounded at each zero too.
            zeros = (x == 0).sum(axes, keepdim=True, dtype=total.dtype.to_real())
            most = total * zeros.sqrt_() * (self._noise.unit / 2 / terms)
            result = self._noise.shifted(result, most.reshape(result.shape), by_place=True)
        return self._as_sum(result, terms)

    def _as_sum(self, x: Any, terms: int) -> Any:
        """Equal sums need not be added in one order, and each term may underflow."""
        x = self._noise.working(x, 2, may_overflow=True)
        if not self.is_thorough:
            return x
        lost = 0 if self._noise.is_double else terms * (_SINGLE.tiny if self._flushes else 2.0**-150)
        return self._noise.shifted(x, x.abs() * self._noise.unit + (x != 0).double() * lost, by_place=True)

    def _variance(self, name: str, arguments: Arguments) -> Any:
        x, axes = arguments["self"], arguments.get("dim") or None
        correction = arguments.get("correction", int(arguments.get("unbiased", True)))
        mean = self.part(aten.mean.dim, by_name(aten.mean.dim, (x, axes, True), {}))
        count = x.numel() // mean.numel()
        # Welford's running mean is off in each term's factors.
        squares = (self._noise.working(x, 1 + math.sqrt(count) / 2) - mean).square_()
        summed = by_name(aten.sum.dim_IntList, (squares, axes, bool(arguments.get("keepdim"))), {})
        variance = self.part(aten.sum.dim_IntList, summed) / max(
            count - (1 if correction is None else correction), 0
        )
        spread = self._noise.working(variance.sqrt() if name.startswith("std") else variance, 4)
        return (spread, mean.view(spread.shape)) if name.endswith("mean") else spread

    def _softmax(self, arguments: Arguments, run: Run) -> Any:
        if self._is_brief:
            return run(arguments)
        x, axis = arguments["self"], arguments["dim"]
        weights = run(arguments | {"self": self._noise.working(x, 3)})
        # Each new maximum rescales the total.
        total = self._noise.on_grid(weights, 1.0).sum(axis, keepdim=True)
        total = self._noise.working(total.masked_fill_(~(total > 0), 1), 4 + math.sqrt(x.shape[axis]))
        return self._noise.working(weights.div_(total), USUAL_UNITS)

    def _product(self, name: str, arguments: Arguments, run: Run) -> Any:
        factors, terms = PRODUCTS[name], depth_of_product(name, arguments)
        tensors = {key: own for key, own in arguments.items() if isinstance(own, torch.Tensor)}
        rough = {
            key: self._noise.working(own, 1 + math.sqrt(terms))
            for key, own in tensors.items()
            if key not in factors
        }
        # An error in one factor is one in every term. In a backward pass only the first is in them all.
        is_backward = name.endswith("backward")
        shaken = factors[0] if is_backward else min(factors, key=lambda key: tensors[key].numel())
        nonzero = _most_nonzero_terms(name, arguments) if terms > LONG_SUM else None
        x, units = tensors[shaken], _units_of_product(terms, nonzero)
        rough = tensors | rough | {shaken: self._noise.working(x, units)}
        if self.is_thorough and self._number % 2:
            # Errors that equal elements share would cancel as their terms do. A sum's own errors do not.
            rough[shaken] = self._noise.shifted(x, x.abs() * (units * self._noise.unit / 2), by_place=True)
        if terms > _MOST_HELD and self.is_thorough and x.is_floating_point():
            # One loop over terms that do not cancel loses those below half of its total's last place, and
            # rounds nearly equal ones all the same way. So does this to a factor.
            plain = run(arguments | {key: own.clone() for key, own in tensors.items() if key not in factors})
            total = torch.minimum(_usual_total(name, tensors, shaken, plain), terms * _usual_size(x))
            errors = self._noise.on_grid(x, total) - x
            rough[shaken] = rough[shaken] + errors.nan_to_num_(0, 0, 0)
        if self.cuts_sums and self.is_thorough and not self._noise.is_double:
            rough[shaken] = self._in_cut_sums(rough[shaken], _summed_axis(name, shaken, x), terms, nonzero)
        for key, is_cut in zip(factors, self.truncates, strict=False):
            # TF32 keeps 10 bits and drops the rest, which takes 0.35 of its largest error on average.
            bias = 1 - AMPLIFICATION * 0.35 * 2.0**-10 * (self._number % 2)
            rough[key] = self._noise.working(rough[key], 1.5 * 2**13) * bias if is_cut else rough[key]
        result = run(arguments | rough)
        if not isinstance(result, torch.Tensor):
            return with_each(self.after_unknown, result, torch.Tensor)
        if self._overflows and result.is_floating_point():
            magnitudes = run(arguments | {key: own.abs() for key, own in tensors.items()}).abs_()
            result.masked_fill_((magnitudes >= _SINGLE.max) & magnitudes.isfinite(), torch.nan)
        return result if self._is_brief else self._as_sum(result, terms)

    def _in_cut_sums(self, factor: Any, axis: int | None, terms: int, nonzero: Any) -> Any:
        """A tensor core cuts its total toward zero after each 8 or 16 terms, and each term two bits lower.

        On average those lose 0.72 and 0.18 units of a total that is half the final one, which makes an eighth
        for each term. That is a common factor where terms do not cancel, and scatters where they do.
        """
        units = (terms if nonzero is None else nonzero.clamp(max=terms)) / 8
        if self._number % 2 == 0:
            return self._noise.working(factor, units)
        losses = factor * (units * (AMPLIFICATION * self._noise.unit))
        if axis is not None:
            # A term is in each total after it, so the first loses twice the average and the last nothing.
            # That matters where a total grows and then cancels. A loop may go either way.
            length = factor.shape[axis]
            shares = (2 * torch.arange(length, dtype=torch.float64, device=factor.device) + 1) / length
            losses.movedim(axis, -1).mul_(shares if self._number % 4 == 1 else 2 - shares)
        return factor - losses

    def _decomposed(self, operator: Any, arguments: Arguments) -> Any:
        """PyTorch's own decomposition shows where an operator cancels, as GELU does below zero."""
        parts = decomposition_table.get(operator)
        if (
            parts is None
            or operator in self._being_decomposed
            or operator._schema.is_mutable
            or "fft" in str(operator)
        ):
            return NotImplemented
        importlib.import_module("torch._dynamo")
        self._being_decomposed.append(operator)
        try:
            with _Parts(self):
                return called(parts, operator, arguments)
        except torch.OutOfMemoryError:
            raise
        except Exception:
            return NotImplemented
        finally:
            self._being_decomposed.pop()


class _Parts(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, arithmetic: Arithmetic) -> None:
        super().__init__()
        self._arithmetic = arithmetic

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._arithmetic.part(operator, by_name(operator, args, kwargs or {}))
