"""The errors of adding up a product's terms in float32. They are no bounds, as in arithmetic.py."""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from conformance.tracing.program import PRODUCTS, depth_of_product
from conformance.values.long_sums import LONG_SUM
from conformance.values.noise import AMPLIFICATION, Noise
from conformance.values.replay import Arguments

# Runs the operator on the arguments that it is given.
Run = Callable[[Arguments], Any]

_MOST_HELD, _MOST_CUT = 4096, 4096
# Earlier runs spare the further product that `drift_from` takes.
FIRST_RUN_WITH_STARTS = 3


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


class Cut(enum.IntEnum):
    """What a tensor core may cut short as it adds."""

    NOTHING = 0
    # As sums of `_MOST_CUT` terms are. Longer ones lose as much as a total that is rounded to 16 bits.
    SHORT_SUMS = 1
    # Where another case makes the sums short, and so would show such a rounding.
    SUMS = 2
    # A user must ask for this, since from 8,192 terms on it would excuse a bias that is rounded to 16 bits.
    SUMS_AND_STARTS = 3


class Product:
    """In the rough run of that `number`."""

    def __init__(
        self, name: str, arguments: Arguments, run: Run, noise: Noise, number: int, cut: Cut
    ) -> None:
        self._name, self._arguments, self._run = name, arguments, run
        self._noise, self._number, self._cut = noise, number, Cut.NOTHING if noise.is_double else cut
        self._factors, self.terms = PRODUCTS[name], depth_of_product(name, arguments)
        self.tensors = {key: own for key, own in arguments.items() if isinstance(own, torch.Tensor)}
        self._addends = {key: own for key, own in self.tensors.items() if key not in self._factors}
        # Adding zero rounds nothing. The count stays a tensor, so that a CUDA graph can hold it.
        self._nonzero = _most_nonzero_terms(name, arguments) if self.terms > LONG_SUM else None

    def _counted(self, most: float, times: float = 1) -> Any:
        """So many `times` the terms that are not zero."""
        return most if self._nonzero is None else (self._nonzero.double() * times).clamp(max=most)

    def rough_tensors(self, is_thorough: bool) -> Arguments:
        noise, terms, tensors = self._noise, self.terms, self.tensors
        # From a later run on, `drift_from` has these errors too.
        is_left_out = self._number >= FIRST_RUN_WITH_STARTS and tensors[self._factors[0]].is_floating_point()
        scatter = 1 if is_left_out else 1 + math.sqrt(terms)
        rough = {key: noise.working(own, scatter) for key, own in self._addends.items()}
        # An error in one factor is one in every term. In a backward pass only the first is in them all.
        is_backward = self._name.endswith("backward")
        key = self._factors[0] if is_backward else min(self._factors, key=lambda own: tensors[own].numel())
        # Each term is rounded to the last place of a total that may hold them all. Of over 4,096 that cancel,
        # it holds about the root of their number, and seldom 8 times that. Those that are not zero count
        # 8 times, since a tensor core cuts its total short once for each that comes alone.
        x, units = tensors[key], 1 + self._counted(min(terms, max(_MOST_HELD, 8 * math.sqrt(terms))), 8) / 2
        shaken = noise.working(x, units)
        if is_thorough and self._number % 2:
            # Errors that equal elements share would cancel as their terms do. A sum's own errors do not.
            shaken = noise.shifted(x, x.abs() * (units * noise.unit / 2), by_place=True)
        if terms > _MOST_HELD and is_thorough and x.is_floating_point():
            # One loop over terms that do not cancel loses those below half of its total's last place, and
            # rounds nearly equal ones all the same way. So does this to a factor.
            total = torch.minimum(self._usual_total_for(key), terms * _usual_size(x))
            shaken = shaken + (noise.on_grid(x, total) - x).nan_to_num_(0, 0, 0)
        return (
            tensors | rough | {key: self._in_cut_sums(key, shaken) if self._cut and is_thorough else shaken}
        )

    def _summed_axis(self, key: str) -> int | None:
        """Of that factor. None for a convolution, which has several."""
        if self._name.startswith("convolution"):
            return None
        return -1 if key == self._factors[0] else max(self.tensors[key].dim() - 2, 0)

    def _usual_total_for(self, key: str) -> Any:
        """At the end of the loop, or half way if that is more, as where sorted terms change their sign."""
        factors = [self.tensors[key]]
        if (axis := self._summed_axis(key)) is not None:
            factors.append(factors[0].clone())
            factors[1].movedim(axis, 0)[factors[1].shape[axis] // 2 :] = 0
        results = (self._run(self._arguments | {key: own}) for own in factors)
        return functools.reduce(
            torch.maximum, (_usual_total(self._name, self.tensors, key, own) for own in results)
        )

    def _usual_partners(self, key: str) -> Any:
        """The usual size of what each element of that factor is multiplied by."""
        (other,) = (own for own in self._factors if own != key)
        if (axis := self._summed_axis(other)) is None:
            return _usual_size(self.tensors[other])
        sizes = self.tensors[other].nan_to_num(0, 0, 0).abs_().movedim(axis, 0).unsqueeze(-1).flatten(1)
        usual = sizes.sum(1) / sizes.count_nonzero(1)
        return usual if key == self._factors[0] or self.tensors[key].dim() == 1 else usual.unsqueeze(1)

    def _in_cut_sums(self, key: str, factor: Any) -> Any:
        """A tensor core cuts its total toward zero after each 8 or 16 terms, and each term two bits lower.

        On average those lose 0.72 and 0.18 units of a total that is half the final one, which makes an eighth
        for each term. That is a common factor where terms do not cancel, and scatters where they do.
        """
        units = self._counted(min(self.terms, _MOST_CUT) if self._cut == Cut.SHORT_SUMS else self.terms) / 8
        if self._number % 2 == 0:
            return self._noise.working(factor, units)
        losses = factor * (units * (AMPLIFICATION * self._noise.unit))
        if (axis := self._summed_axis(key)) is not None:
            # A term is in each total after it, so the first loses twice the average and the last nothing.
            # That matters where a total grows and then cancels. A loop may go either way.
            length = factor.shape[axis]
            shares = (2 * torch.arange(length, dtype=torch.float64, device=factor.device) + 1) / length
            losses.movedim(axis, -1).mul_(shares if self._number % 4 == 1 else 2 - shares)
        return factor - losses

    def bias_in(self, result: Any) -> Any:
        """What the operator itself adds to its sums of real numbers, or None."""
        if not (result.is_floating_point() and result.numel()):
            return None
        if self._name == "convolution" and "bias" in self._addends:
            return self._addends["bias"].view(-1, *[1] * (result.dim() - 2))
        return self._addends["self"] * self._arguments["beta"] if "self" in self._addends else None

    def rounded_before_bias(self, result: Any, dtype: Any) -> Any:
        """As PyTorch's 16-bit convolutions are on a GPU."""
        if (bias := self.bias_in(result)) is None:
            return result
        sums = result - bias
        return result + (self._noise.rounded(sums, dtype) - sums).nan_to_num_(0, 0, 0)

    def drift_from(self, start: Any, placed: Callable[[Any], Any] = lambda x: x) -> Any:
        """A total that begins at `start` rounds each term to the last place of that. The errors scatter, or
        all go one way if the terms are equal or hardly larger than that place.

        A factor on a grid shows how far. One grid serves a run, and a smaller start gets its share of the
        errors. `placed` lays out a result as the operand that `start` is added to.
        """
        noise, size = self._noise, start.abs().nan_to_num_(0, 0, 0)
        key, scale = self._factors[self._number % 2], abs(self._arguments.get("alpha", 1))
        x, usual = self.tensors[key], self._usual_partners(key) * scale
        # The coarsest is for terms whose other factor is smaller than usual.
        level = (self._number - FIRST_RUN_WITH_STARTS) // 2 % 4
        grid = size.amax() * (4, 1 / 2, 1 / 16, 1 / 256)[level]
        if level == 1:
            # On this one the usual terms are lost whole, so a coarser one would only lessen the shares.
            term = scale * math.prod(_usual_size(self.tensors[own]) for own in self._factors)
            grid = torch.minimum(grid, 8 * term / noise.unit)
        lost = {name: torch.zeros_like(own) for name, own in self._addends.items()}
        lost[key] = noise.on_grid(x, grid / usual).sub_(x).nan_to_num_(0, 0, 0)
        errors = placed(self._run(self._arguments | lost)) * (size / grid).clamp_(max=1)
        if self._cut == Cut.SUMS_AND_STARTS and self._number % 2:
            # The start is in every total, and so loses as the first term does.
            errors = errors - start * (self._counted(self.terms) / 4 * AMPLIFICATION * noise.unit)
        return errors.nan_to_num_(0, 0, 0)
