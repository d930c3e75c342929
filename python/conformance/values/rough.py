"""The reference with every error that a sound kernel may have, each made larger on purpose.

This file has the roundings to the types that the reference stores. arithmetic.py has those within a step.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Collection
from typing import Any

import torch

from conformance.tracing.program import ATTENTION, HALVES, PRODUCTS, Place, Program, Step, by_name, with_each
from conformance.tracing.recorder import leaves_of
from conformance.values.addends import Addends
from conformance.values.allowances import REARRANGED, STORED_INTERMEDIATES, TF32, Allowances
from conformance.values.arithmetic import USUAL_UNITS, Arithmetic
from conformance.values.chunks import Chunks
from conformance.values.noise import Noise
from conformance.values.products import Cut
from conformance.values.replay import Arguments
from conformance.values.roles import CASTS, SOFTMAXES, is_float, rounds_nothing
from conformance.values.tensor_cores import bare_products, narrow_products
from conformance.values.truth import Truth

_COUNTED_OUT = ("arange", "linspace", "logspace")


class Rough(Truth):
    """Each `number` gives other errors. The inputs that are `thinned` are mostly zeros in another case."""

    def __init__(
        self,
        program: Program,
        device: Any,
        has_finite_inputs: bool,
        thinned: Collection[str],
        allowed: Allowances,
        number: int,
    ) -> None:
        super().__init__(program, device, has_finite_inputs)
        self._allowed, self._number, self._noise = allowed, number, Noise(number)
        self._half = min(program.half_types, key=str, default=None)
        self._stores = self._half is not None and STORED_INTERMEDIATES in allowed
        is_chunked = self.roles.may_be_chunked(allowed)
        self._chunks = Chunks(program, self._noise, self._half, TF32 in allowed) if is_chunked else None
        self._arithmetic = Arithmetic(self._noise, allowed, number, has_halves=self._half is not None)
        self._addends = Addends(program)
        self._thinned = frozenset(thinned)

    def unknown(self, dtype: Any) -> float:
        if is_float(dtype):
            return math.nan
        ends = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
        return int(ends[self._number % 2])

    def loaded(self, tensor: Any) -> Any:
        x, read = super().loaded(tensor), self.program.type_read
        # A constant may have been made of floats that were read.
        if read and any(tensor is own for own in self.program.constants.values()):
            x = self._noise.rounded(x, read) if read in HALVES else self._noise.working(x, USUAL_UNITS)
        return x if self.roles.is_double else self._arithmetic.flushed(x)

    def run(self, step: Step, arguments: Arguments) -> Any:
        dtype = next((own.dtype for own in step.targets + step.operands if is_float(own.dtype)), None)
        if step.name in CASTS or dtype is None:
            return super().run(step, arguments)
        self._noise.is_double = self.roles.is_double and dtype in (torch.float64, torch.complex128)
        self._arithmetic.truncates = [self._may_be_truncated(own) for own in _factors_of(step)]
        self._arithmetic.cut = self._cut_of(step)
        if self._chunks:
            self._chunks.note(step, arguments)
        arguments = self._with_rough_operands(step, arguments, dtype.to_real())
        result = super().run(step, arguments)
        if REARRANGED in self._allowed and self._arithmetic.is_thorough:
            result = self._as_in_flash_attention(step, arguments, result)
        if step.name in ("sort", "topk") and self._arithmetic.is_thorough:
            return _with_other_ties(arguments, result, is_last=self._number % 2 == 1)
        if rounds_nothing(step.name, arguments) or not (step.operands or step.name in _COUNTED_OUT):
            return result
        for key, places in step.arguments.items() if step.written else ():
            for place, own in zip(leaves_of(places), leaves_of(arguments[key]), strict=True):
                if isinstance(place, Place) and place in step.written:
                    own.copy_(self._as_stored(step, self._noise.working(own, USUAL_UNITS), place.dtype))
        return [
            own if place is None or own is None else self._as_stored(step, own, place.dtype)
            for place, own in zip(step.results, leaves_of(result), strict=False)
        ]

    def _cut_of(self, step: Step) -> Cut:
        if TF32 in self._allowed:
            return Cut.SUMS_AND_STARTS
        if step not in narrow_products(self.program):
            return Cut.NOTHING
        return Cut.SUMS if step in bare_products(self.program, self._thinned) else Cut.SHORT_SUMS

    def _as_in_flash_attention(self, step: Step, arguments: Arguments, result: Any) -> Any:
        """Its backward pass has two errors that no sum of the weights cancels."""
        if step.name in SOFTMAXES:
            # It gets each weight again as exp(score - log_sum), and both terms are rounded at their own size.
            most = result * arguments["self"].abs().nan_to_num_(0, 0, 0) * (3 * self._noise.unit)
            return self._noise.shifted(result, most, by_place=True)
        if step.name != "_softmax_backward_data" or not result.numel():
            return result
        # It takes a row's weighted sum of gradients from the stored output, which has been rounded.
        gradients, weights, axis = arguments["grad_output"], arguments["output"], arguments["dim"]
        unit = torch.finfo(self._half).eps / 2 if self._half else USUAL_UNITS * self._noise.unit
        usual = (
            gradients.square().mean(axis, keepdim=True)
            + (gradients.square() * weights).sum(axis, keepdim=True)
        ).sqrt()
        return result + weights * self._noise.shifted(torch.zeros_like(usual), usual * unit, by_place=True)

    def compute(self, step: Step, arguments: Arguments) -> Any:
        if rounds_nothing(step.name, arguments) or not any(is_float(own.dtype) for own in step.targets):
            return super().compute(step, arguments)
        errors = self._addends.errors_of(step, arguments)
        result = self._arithmetic.run(step.operator, arguments, functools.partial(self.as_written, step))
        product, self._arithmetic.product = self._arithmetic.product, None
        if self._arithmetic.starts_from_addends:
            self._addends.note(step, product)
        if product and step.name == "convolution" and step.targets[0].dtype in HALVES:
            result = product.rounded_before_bias(result, step.targets[0].dtype)
        return result if errors is None else result.add_(errors)

    def after_narrow(self, step: Step, result: Any) -> Any:
        if rounds_nothing(step.name, step.arguments):
            return result
        return with_each(self._arithmetic.after_unknown, result, torch.Tensor)

    def apply(self, operator: Any, *args: Any) -> Any:
        # Only a mask is added, and the softmax after it allows for that rounding.
        if operator is torch.ops.aten.add.Tensor:
            return operator(*args)
        return self._arithmetic.part(operator, by_name(operator, args, {}))

    def stored(self, x: Any, dtype: Any, is_weight: bool = False) -> Any:
        half = dtype if dtype in HALVES else self._half
        return self._noise.rounded(x, half) if half and (is_weight or self._stores) else x

    def summable(self, values: Any) -> Any:
        return self._arithmetic.summable(values)

    def after_cast(self, step: Step, x: Any) -> Any:
        source, target = step.arguments.get("src", step.arguments["self"]).dtype, step.targets[0].dtype
        if source == target or step in self.roles.demanded or step in self.roles.last:
            return x
        if target in HALVES:
            return self._noise.rounded(x, target, may_overflow=True)
        return self._noise.rounded(x, target) if target == torch.float32 and source.itemsize > 2 else x

    def _rough_number(self, x: float, dtype: Any) -> float:
        if read := self.program.type_read:
            # It may be a result that was read, with that one's errors: a rounding, or those of a long sum.
            return self._noise.moved(x, torch.finfo(read).eps * (1 if read in HALVES else 32))
        info = torch.finfo(dtype if dtype in HALVES or self._noise.is_double else torch.float32)
        is_exact = (math.frexp(x)[0] * 2 / info.eps).is_integer() or not abs(x) < info.max
        return x if is_exact else self._noise.moved(x, info.eps / 2)

    def _may_be_truncated(self, factor: Place) -> bool:
        is_wide = factor.dtype == torch.float32 and factor.storage not in self.roles.narrow
        return is_wide and TF32 in self._allowed

    def _as_stored(self, step: Step, x: Any, dtype: Any) -> Any:
        """A kernel may round where the reference does. Only there may it overflow."""
        x = self._arithmetic.flushed(x.to(self.type_for(dtype)))
        x = x if step.operands else self._noise.working(x, USUAL_UNITS)
        x = self._chunks.result(step, x) if self._chunks else x
        if step in self.roles.last:
            return x
        if dtype in HALVES:
            return self._noise.rounded(x, dtype, may_overflow=True)
        return self._noise.rounded(x, self._half) if self._stores and not self._noise.is_double else x

    def _with_rough_operands(self, step: Step, arguments: Arguments, dtype: Any) -> Arguments:
        """PyTorch rounds a number, an integer or a wider tensor to the type that it works in."""
        is_pointwise, factors = torch.Tag.pointwise in step.operator.tags, PRODUCTS.get(step.name, ())
        rough = dict(arguments)
        for key, place in step.arguments.items():
            if isinstance(place, float) and is_pointwise and key != "exponent":
                rough[key] = self._rough_number(place, dtype)
            elif not isinstance(place, Place) or place in step.written or place.dtype == torch.bool:
                continue
            elif dtype in HALVES and place.dtype != dtype and (is_pointwise or arguments.get("dtype")):
                wide = arguments[key] if is_float(place.dtype) else arguments[key].double()
                rough[key] = self._noise.rounded(wide, dtype, may_overflow=True)
            elif REARRANGED in self._allowed and dtype in HALVES and step.name in ("add", "sub", "rsub"):
                # Another formula may hold this term in a larger intermediate.
                rough[key] = self._noise.rounded(arguments[key], dtype)
            elif key in factors and self._half and place.storage in self.roles.weights:
                rough[key] = self._noise.rounded(arguments[key], self._half)
            elif key in factors and self._chunks:
                rough[key] = self._chunks.rounded(arguments[key])
        if factors and step.arguments[factors[0]].storage in self.roles.weights:
            rough[factors[1]] = self.summable(rough[factors[1]])
        return rough


def _factors_of(step: Step) -> list[Place]:
    names = ("query", "key") if step.name == ATTENTION else PRODUCTS.get(step.name, ())
    return [step.arguments[name] for name in names]


def _with_other_ties(arguments: Arguments, result: Any, is_last: bool) -> Any:
    """Unless it is stable, a sort may put equal keys in any order. This gives the first or last of them."""
    keys, axis = arguments["self"], arguments["dim"]
    if arguments.get("stable") or keys.dim() == 0:
        return result
    ranked, order = keys.nan_to_num(math.inf).movedim(axis, -1).sort(stable=True)
    chosen = result[0].nan_to_num(math.inf).movedim(axis, -1).contiguous()
    places = torch.searchsorted(ranked.contiguous(), chosen, right=is_last) - int(is_last)
    return result[0], order.gather(-1, places.clamp(0, ranked.shape[-1] - 1)).movedim(-1, axis)
