"""The errors within one operator that is computed in float32.

They are no bounds. Each is about as large as that of the least careful sound code for its operator.
"""

from __future__ import annotations

import functools
import importlib
import math
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

from conformance.tracing.host_mode import is_view, tensors_in
from conformance.tracing.program import (
    PRODUCTS,
    by_name,
    called,
    name_of_operator,
    with_each,
)
from conformance.values import allowances
from conformance.values.allowances import Allowances
from conformance.values.noise import AMPLIFICATION, Noise
from conformance.values.products import FIRST_RUN_WITH_STARTS, Cut, Product, Run
from conformance.values.replay import Arguments
from conformance.values.roles import CASTS, DECISIONS, SOFTMAXES, is_float, rounds_nothing

aten = torch.ops.aten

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
_SINGLE = torch.finfo(torch.float32)


def _units_of_scattered_sum(terms: int) -> float:
    """Each term is rounded to the last place of a total that may hold them all. Long sums go in blocks."""
    return 1 + min(terms, 64 * math.sqrt(terms)) / 2


class Arithmetic:
    def __init__(self, noise: Noise, allowed: Allowances, number: int, has_halves: bool) -> None:
        self._noise, self._allowed, self._number = noise, allowed, number
        # Most results need only the first two runs, which leave out the errors that seldom matter.
        self.is_thorough = number >= 2
        self._is_brief = has_halves and not self.is_thorough
        # For each factor of the present step's products: whether a tensor core may cut it short.
        self.truncates: list[bool] = []
        self.cut = Cut.NOTHING
        # The last one that was run.
        self.product: Product | None = None
        self._being_decomposed: list[Any] = []

    @property
    def starts_from_addends(self) -> bool:
        """Whether a product's totals start from what is added to them."""
        return self._number >= FIRST_RUN_WITH_STARTS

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
            return (
                self._with_rounded_total(result, arguments) if name == "_log_softmax" and is_real else result
            )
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
            if not (most and x.is_floating_point()):
                return x
            shifted = self._noise.shifted(x, most / 2) + common
            # Where these underflow in float32, e^x is 0 and tanh is -1, so no intrinsic errs.
            return (
                torch.where(x.abs() < 2.0**-150, x, shifted) if name in ("sigmoid", "softplus") else shifted
            )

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

    def _with_rounded_total(self, result: Any, arguments: Arguments) -> Any:
        """A log-softmax may be x - logsumexp(x), as in the proof. That rounds the whole logarithm once."""
        if not self.is_thorough:
            return result
        total = arguments["self"].logsumexp(arguments["dim"], keepdim=True)
        return result + (total - self._noise.working(total)).nan_to_num_(0, 0, 0)

    def _product(self, name: str, arguments: Arguments, run: Run) -> Any:
        product = Product(name, arguments, run, self._noise, self._number, self.cut)
        self.product, rough = product, product.rough_tensors(self.is_thorough)
        for key, is_cut in zip(PRODUCTS[name], self.truncates, strict=False):
            # TF32 keeps 10 bits and drops the rest, which takes 0.35 of its largest error on average.
            bias = 1 - AMPLIFICATION * 0.35 * 2.0**-10 * (self._number % 2)
            rough[key] = self._noise.working(rough[key], 1.5 * 2**13) * bias if is_cut else rough[key]
        result = run(arguments | rough)
        if not isinstance(result, torch.Tensor):
            return with_each(self.after_unknown, result, torch.Tensor)
        if self.starts_from_addends and (bias := product.bias_in(result)) is not None:
            result = result + product.drift_from(bias)
        if self._overflows and result.is_floating_point():
            magnitudes = run(arguments | {key: own.abs() for key, own in product.tensors.items()}).abs_()
            result.masked_fill_((magnitudes >= _SINGLE.max) & magnitudes.isfinite(), torch.nan)
        return result if self._is_brief else self._as_sum(result, product.terms)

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
