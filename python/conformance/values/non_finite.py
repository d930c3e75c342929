"""A NaN or an infinity that the reference carries from an input to an output must come out."""

from __future__ import annotations

import contextlib
from typing import Any

import torch

from conformance.values.evaluations import Evaluations, RejectedError


def swallowed_places(evaluations: Evaluations, name: str, observed: Any) -> Any:
    """Where the kernel has a number or the other infinity, and may not."""
    screen, kinds = evaluations.screens[name], evaluations.non_finite_inputs
    truth, values = screen.raw, observed.reshape(-1).to(screen.raw.device, torch.float64)
    # With finite inputs, only the infinities of a mask are sure to be meant.
    is_lost = truth.isinf() & (values != truth)
    if kinds:
        is_lost = (values.isfinite() & ~truth.isfinite()) | (truth.isinf() & (values == -truth))
    if is_lost.any() and kinds:
        # A kernel need not touch what has a weight of zero.
        is_lost &= ~evaluations.absorbing[name].reshape(-1).isfinite()
        # What the reference makes of finite numbers, such as the root of a negative one, is not carried.
        with contextlib.suppress(RejectedError):
            is_lost &= evaluations.truth_with_ones[name].reshape(-1).isfinite()
    if is_lost.any():
        with contextlib.suppress(RejectedError):
            plain = evaluations.plain[name].reshape(-1).to(truth.device, torch.float64)
            is_lost &= ~plain.isfinite() & (plain != values) if kinds else plain == truth
    # Which elements inf / inf spoils depends on the formula, but it spoils some. A row that is masked
    # altogether, with -inf, has no right answer.
    if kinds and "nan" not in kinds and not ("inf" in kinds and values.isfinite().all()):
        is_lost &= truth.isinf()
    return is_lost.nonzero().view(-1)


def reach_of_chunks(evaluations: Evaluations, name: str) -> Any:
    """Where a chunked recurrence may have a NaN.

    A chunk multiplies its later tokens by zeros, which spreads a NaN to the same place in the earlier ones.
    """
    screen = evaluations.screens[name]
    is_spoilt = ~screen.raw.view(screen.shape).isfinite()
    axes = range(is_spoilt.dim())
    reach = is_spoilt.clone()
    for axis in [own for own in axes if screen.shape[own] % evaluations.roles.tokens == 0] or axes:
        reach |= is_spoilt.any(axis, keepdim=True)
    return reach.view(-1)


def needless_places(evaluations: Evaluations, name: str, observed: Any) -> Any:
    """Where the kernel has no number, and the reference has one both as it is written and in float64."""
    screen = evaluations.screens[name]
    is_needless = ~observed.reshape(-1).double().isfinite().to(screen.raw.device)
    if is_needless.any():
        is_needless &= ~screen.is_open.view(-1)[: screen.size]
        is_needless &= evaluations.as_written[name].reshape(-1).double().isfinite().to(screen.raw.device)
    return is_needless.nonzero().view(-1)
