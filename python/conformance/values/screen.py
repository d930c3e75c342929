"""One output against its true values, at every element."""

from __future__ import annotations

import functools
from typing import Any

import torch

_EXPONENT_BITS = 0x7FF << 52
# So many steps of the output's type need no yardstick. Half a step is the last rounding, and a sixteenth of
# a 16-bit step is thousands of float32 roundings.
_NARROW_STEPS, _WIDE_STEPS = 0.5625, 16


def _block_length(row_length: int) -> int:
    """Rows are cut into blocks of 128, or joined until a block has at least 64."""
    return 128 if row_length >= 128 else (63 // max(row_length, 1) + 1) * max(row_length, 1)


class Screen:
    """Its tensors have a row for each block of neighbouring elements."""

    def __init__(self, truth: Any, dtype: Any, is_exact: bool) -> None:
        self.shape, self.dtype, self.size, self.raw = truth.shape, dtype, truth.numel(), truth.reshape(-1)
        self._length = min(_block_length(truth.shape[-1] if truth.dim() else 1), max(self.size, 1))
        self.is_float, self._is_exact = dtype.is_floating_point, is_exact
        self.truth = self.in_blocks(truth)
        # The elements that nothing is known of. The padding of the last block is among them.
        self.is_open = torch.zeros_like(self.truth, dtype=torch.bool)
        if self.is_float:
            info = torch.finfo(dtype)
            self.is_open = ~(
                self.truth.abs() <= min(info.max * (1 + info.eps / 4), torch.finfo(torch.float64).max)
            )
            self.truth = self.truth.masked_fill(self.is_open, 0)
        self.is_open.view(-1)[self.size :] = True
        # The elements that may be any index, and the number of those.
        self.any_index: tuple[Any, int] | None = None

    def leave_open(self, elements: Any, count: int) -> None:
        """Of integers. If they all look like indices below `count`, these elements must still be such."""
        if self.dtype.itemsize >= 4 and bool(((self.truth >= 0) & (self.truth < count)).all()):
            self.any_index = (elements | (self.any_index[0] if self.any_index else False), count)
        else:
            self.is_open |= elements

    def in_blocks(self, tensor: Any) -> Any:
        flat = tensor.reshape(-1).to(self.raw.device, torch.float64 if self.is_float else torch.int64)
        padding = -self.size % self._length
        return (torch.cat([flat, flat.new_zeros(padding)]) if padding else flat).view(-1, self._length)

    @functools.cached_property
    def slack(self) -> Any:
        """The error that the last rounding explains."""
        if self._is_exact:
            return torch.zeros_like(self.truth)
        info = torch.finfo(self.dtype)
        steps = info.eps * (_NARROW_STEPS if info.bits < 32 else _WIDE_STEPS)
        powers = (self.truth.view(torch.int64) & _EXPONENT_BITS).view(torch.float64)
        # A float32 subnormal may be flushed.
        return powers.mul_(steps).clamp_(min=max(info.tiny * steps, info.tiny if info.tiny < 1e-30 else 0))

    def errors(self, observed: Any) -> Any:
        """Signed, and beyond the slack. Infinity counts as the largest number. NaN is infinitely off."""
        values = self.in_blocks(observed)
        if not self.is_float:
            is_free = self.is_open | self.any_index[0] if self.any_index else self.is_open
            return (values != self.truth).double().masked_fill_(is_free, 0)
        largest = torch.finfo(self.dtype).max
        errors = values.nan_to_num(torch.inf, largest, -largest).sub_(self.truth)
        return errors.sub_(errors.clamp(-self.slack, self.slack)).masked_fill_(self.is_open, 0)

    def worst_places(self, observed: Any, count: int) -> Any:
        """Those that err most for the size of their blocks, and those that err most for their own size."""
        if not self.is_float:
            return self.errors(observed).view(-1).topk(min(count, self.size)).indices.cpu()
        errors = (
            self.in_blocks(observed)
            .sub(self.truth)
            .abs_()
            .nan_to_num_(torch.inf)
            .masked_fill_(self.is_open, 0)
        )
        usual = torch.linalg.vector_norm(self.truth, dim=1)
        found: list[Any] = []
        for largest, column in (errors.max(1), errors.div_(self.slack).nan_to_num_(0).max(1)):
            keys = largest if found else (largest / usual).nan_to_num_(0)
            rows = keys.topk(min(max(count // 2, 1), len(keys))).indices
            found.append(rows * self._length + column[rows])
        return torch.stack(found, 1).view(-1).clamp_(max=self.size - 1).cpu()
