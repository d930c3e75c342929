"""How far an output moves when the reference is evaluated with errors, and whether a kernel's is further off.

The rough runs have four times a kernel's errors. A result fails only if it is beyond all of them. Another
run can only excuse more, so runs are made only until the result is excused, or can no longer be.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import torch

from conformance.values.noise import AMPLIFICATION
from conformance.values.screen import Screen

MOST_RUNS = 48
# An element may err by so many times the RMS of its block in a rough run: six times a kernel's usual error.
_AS_ITS_NEIGHBOURS = 1.5
# Where errors are smooth, and so normal, an element may not exceed so many times its own RMS in the runs.
_OWN_SPREAD = 2
# The shares of the rough runs' largest RMS that a block and the whole output may have. Errors from jumps grow
# only as the root of the noise, or not at all, so they get more. So do few elements, whose errors vary more.
_BLOCK, _WHOLE, _WHOLE_IF_FEW, _WITH_JUMPS = 0.75, 0.55, 1.0, 1.5
_FEW = 256
# From this share of a block's values on, its errors count so many times.
_SATURATED, _IF_SATURATED = 0.3, 3.0
_ACCEPTED_CHANCE = 1e-9


@dataclass(frozen=True)
class Reading:
    """The test in which an output does worst."""

    # "elements", "block", "whole" or "factor".
    test: str
    # It fails above 1.
    excess: float
    # Both as shares of the true values' RMS in that stretch.
    error: float
    allowed: float
    first: int
    count: int
    # The elements that are beyond their own limits, the worst first.
    places: Any
    # Whether more runs could not change a failure.
    is_settled: bool = False
    # If there are none: those that err in the blocks that are beyond theirs.
    stretches: Any = field(default_factory=lambda: torch.zeros(0, dtype=torch.int64))

    @property
    def fails(self) -> bool:
        return self.excess > 1


def _norms(x: Any) -> Any:
    return torch.linalg.vector_norm(x, dim=1)


def _is_beyond_chance(ratio: float, runs: int, candidates: int) -> bool:
    """Whether a sound kernel would hardly ever be so many times beyond every one of so many rough runs.

    A normal error z times the usual is beyond one with a chance of at most 0.8 z / (4 ratio), and the mean
    of z^n is at most (n - 1)!!.
    """
    if runs < 6 or ratio <= 0:
        return False
    moment = sum(math.log(k) for k in range(runs - 1, 0, -2))
    return runs * math.log(0.8 / AMPLIFICATION / min(ratio, 1e30)) + moment < math.log(
        _ACCEPTED_CHANCE / candidates
    )


class IntegerYardstick:
    """An element may lie between the least and the most that it has been, but only so many may differ."""

    def __init__(self, screen: Screen) -> None:
        self.screen, self.runs = screen, 0
        self._low, self._high = screen.truth.clone(), screen.truth.clone()
        self._most_differing = 0
        if screen.any_index:
            self._low.masked_fill_(screen.any_index[0], 0)
            self._high.masked_fill_(screen.any_index[0], screen.any_index[1] - 1)

    def add_run(self, values: Any, is_plain: bool = False) -> None:
        own = self.screen.in_blocks(values)
        self._low, self._high = torch.minimum(self._low, own), torch.maximum(self._high, own)
        self._most_differing = max(self._most_differing, int(self.screen.errors(values).sum()))
        self.runs += not is_plain

    @property
    def is_open(self) -> Any:
        if self.screen.dtype == torch.bool:
            return self.screen.is_open | (self._low != self._high)
        limits = torch.iinfo(self.screen.dtype)
        return self.screen.is_open | ((self._low == limits.min) & (self._high == limits.max))

    def limits_at(self, place: int) -> tuple[float, float]:
        return self._low.view(-1)[place].item(), self._high.view(-1)[place].item()

    def reading(self, observed: Any) -> Reading:
        own, size = self.screen.in_blocks(observed), self.screen.size
        places = (((own < self._low) | (own > self._high)) & ~self.screen.is_open).view(-1).nonzero().view(-1)
        if len(places):
            is_settled = self.runs >= 12 and 2 * len(places) > size >= 4
            return Reading("elements", math.inf, len(places) / size, 0, 0, size, places, is_settled)
        # The few more are for chance.
        differing, allowed = int(self.screen.errors(observed).sum()), 1.25 * self._most_differing + 8
        return Reading("whole", differing / allowed, differing / size, allowed / size, 0, size, places)

    def zeros(self) -> tuple[bool, bool]:
        """Whether an output of zeros would pass, and whether it would be right."""
        return not self.reading(torch.zeros_like(self.screen.raw)).fails, not self.screen.truth.any()


class FloatYardstick:
    """With `is_coarse`, a small element may have the error of a large neighbour."""

    def __init__(self, screen: Screen, jumps: bool, is_coarse: bool, free_factor: float) -> None:
        self.screen, self.runs, self.is_open = screen, 0, screen.is_open
        self._jumps, self._is_coarse, self._free_factor = jumps, is_coarse, free_factor
        # The squares of float64 outputs could overflow.
        is_double = screen.dtype == torch.float64
        self._scale = screen.truth.abs().amax(1, keepdim=True).clamp(1e-150, None) if is_double else None
        self._truth = self._scaled(screen.truth)
        self._sizes = _norms(self._truth)
        # The most in any run: for each element, by its own errors and by its neighbours', and for each block.
        self._own = self._by_neighbours = self._squares = self._blocks = self._truth.new_zeros(())
        self._whole = self._factor = 0.0
        self._weights: Any = None

    def _scaled(self, x: Any) -> Any:
        return x if self._scale is None else x / self._scale

    def add_run(self, values: Any, is_plain: bool = False) -> None:
        """The reference's own result, whose errors are not amplified, counts as a run with 2.5 times them."""
        screen = self.screen
        own = screen.in_blocks(values)
        errors = self._scaled(2.5 * screen.errors(values) if is_plain else own - screen.truth)
        self.is_open = self.is_open | ~(errors.abs() < 1e150) | (~own.isfinite() if is_plain else False)
        errors.masked_fill_(self.is_open, 0)
        blocks = _norms(errors)
        # Errors that are as large as the values no longer grow with the noise, as after a norm or a softmax.
        growth = torch.where(blocks > _SATURATED * self._sizes, _IF_SATURATED, 1.0)
        errors, blocks = errors.mul_(growth.unsqueeze(1)), blocks * growth
        if self._weights is None:
            # Each block counts alike, unless its values are mostly noise.
            self._weights = 1 / (
                self._sizes.square() + 100 * blocks.square() + _norms(self._scaled(screen.slack)).square()
            )
            self._weights.nan_to_num_(0, 0, 0)
        whole, factor = self._over_all(errors, blocks)
        self._whole, self._factor = max(self._whole, whole), max(self._factor, abs(factor))
        self._blocks = torch.maximum(self._blocks, blocks)
        sizes = errors.abs_()
        usual = blocks.unsqueeze(1)
        if not self._is_coarse:
            relative = _norms((sizes / self._truth).nan_to_num_(0, math.inf, math.inf)).unsqueeze(1)
            usual = torch.fmin(usual, self._truth.abs().mul_(relative))
        self._by_neighbours = torch.maximum(
            self._by_neighbours, usual * (_AS_ITS_NEIGHBOURS / sizes.shape[1] ** 0.5)
        )
        if is_plain:
            self._by_neighbours = torch.maximum(self._by_neighbours, sizes)
            return
        self._own, self._squares = torch.maximum(self._own, sizes), torch.addcmul(self._squares, sizes, sizes)
        self.runs += 1

    def _over_all(self, errors: Any, blocks: Any) -> tuple[float, float]:
        """The RMS error as a share of the RMS value, and the one factor that best explains the errors."""
        weights = (
            self._weights if self._weights is not None else (1 / self._sizes.square()).nan_to_num_(0, 0, 0)
        )
        parts = torch.stack([self._sizes.square(), blocks.square(), torch.linalg.vecdot(errors, self._truth)])
        values, squares, along = (parts * weights).nan_to_num_(0, math.inf, -math.inf).sum(1).tolist()
        values = max(values, 1e-60)
        return math.sqrt(squares / values), along / values if math.isfinite(along) else 0.0

    def _limits(self) -> Any:
        own = self._own
        if not self._jumps and self.runs > 4:
            own = torch.minimum(own, (self._squares * (_OWN_SPREAD**2 / self.runs)).sqrt_())
        return torch.maximum(own, self._by_neighbours)

    def limits_at(self, place: int) -> tuple[float, float]:
        limits = self._limits().expand(self._truth.shape)
        row = place // limits.shape[1]
        room = limits[row, place % limits.shape[1]] * (1 if self._scale is None else self._scale[row, 0])
        room, truth = room + self.screen.slack.view(-1)[place], self.screen.truth.view(-1)[place]
        return (truth - room).item(), (truth + room).item()

    def reading(self, observed: Any) -> Reading:
        errors, size = (
            self._scaled(self.screen.errors(observed)).masked_fill_(self.is_open, 0),
            self.screen.size,
        )
        blocks, length = _norms(errors), errors.shape[1]
        nowhere = torch.zeros(0, dtype=torch.int64)
        if not blocks.any():
            return Reading("whole", 0, 0, self.usual_error, 0, size, nowhere)
        whole, factor = self._over_all(errors, blocks)
        share = _WITH_JUMPS if self._jumps else _WHOLE if size >= _FEW else _WHOLE_IF_FEW
        block_share = _WITH_JUMPS if self._jumps else _BLOCK
        by_block = (blocks / (self._blocks * block_share)).nan_to_num_(0, math.inf)
        by_element = errors.abs_().div_(self._limits()).nan_to_num_(0, math.inf).view(-1)
        (block_excess, block), (element_excess, place) = (
            [own.item() for own in x.max(0)] for x in (by_block, by_element)
        )
        # Each with the share of the rough runs' errors that it allows, and the chances that it has to fail.
        tests = {
            "whole": (_ratio(whole, self._whole * share), share, 1),
            "factor": (_ratio(abs(factor) - self._free_factor, self._factor), 1, 1),
            "block": (block_excess, block_share, len(blocks)),
            "elements": (element_excess, 0.7, size),
        }
        # The broadest test that fails says most.
        test = next(
            (name for name, own in tests.items() if own[0] > 1), max(tests, key=lambda name: tests[name][0])
        )
        excess = tests[test][0]
        if excess <= 1:
            return Reading("whole", excess, whole, self._whole * share, 0, size, nowhere)
        places = nowhere
        if element_excess > 1:
            places = (by_element > 1).nonzero().view(-1)
            places = torch.cat([places.new_tensor([place]), places[places != place]])
        is_settled = self.runs >= 12 and 2 * int((by_block > 1).sum()) > len(blocks) >= 4
        if not self._jumps and math.isfinite(whole):
            is_settled |= any(
                own > 1 and _is_beyond_chance(own * allowed, self.runs, candidates)
                for own, allowed, candidates in tests.values()
            )
        if test in ("whole", "factor"):
            error, first, count = whole if test == "whole" else abs(factor), 0, size
        elif test == "block":
            error, first = _ratio(blocks[block].item(), self._sizes[block].item()), block * length
            count = min(length, size - first)
        else:
            miss = self._scaled(self.screen.errors(observed)).view(-1)[place].item()
            error, first, count = _ratio(abs(miss), abs(self._truth.view(-1)[place].item())), place, 1
        return Reading(
            test,
            excess,
            error,
            error / excess if 0 < excess < math.inf else 0,
            first,
            count,
            places,
            is_settled,
            ((by_block > 1).unsqueeze(1) & (errors > 0)).view(-1).nonzero().view(-1)
            if not len(places)
            else nowhere,
        )

    @property
    def usual_error(self) -> float:
        """The RMS error that the runs stand for, as a share of the values'."""
        return self._whole / AMPLIFICATION

    def error_of(self, observed: Any) -> tuple[float, float]:
        """Its RMS as a share of the values', and the factor that best explains it, slack included."""
        errors = self._scaled(self.screen.in_blocks(observed) - self.screen.truth).masked_fill_(
            self.is_open, 0
        )
        return self._over_all(errors, _norms(errors))

    def noticed(self) -> float:
        """A share by which the whole output could not be off and pass, with room for further runs."""
        slack = self._scaled(self.screen.slack).copysign(self._truth).masked_fill_(self.is_open, 0)
        return 4 * self._factor + 2 * self._free_factor + 3 * self._over_all(slack, _norms(slack))[1]

    def zeros(self) -> tuple[bool, bool]:
        """Whether an output of zeros would pass, and whether it would be right."""
        nothing = torch.zeros_like(self.screen.raw)
        sizes = self.screen.errors(nothing).masked_fill_(self.is_open, 0).abs_()
        # A true zero that is found by cancellation keeps float64's errors.
        are_right = bool((self._scaled(sizes) <= self._limits() * 2.0**-16).all())
        return not self.reading(nothing).fails, are_right


def _ratio(a: float, b: float) -> float:
    return 0.0 if a <= 0 or b == math.inf else a / b if a < math.inf and b > 0 else math.inf
