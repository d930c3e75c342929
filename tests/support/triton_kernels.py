"""Triton kernels for operators that are not bundled. Each is sound until V names a change to it."""

import math

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

BLOCK = tl.constexpr(128)


@triton.jit
def log_sum_exp(row, n, V: tl.constexpr):
    """Online: each lane keeps its own maximum and rescales its sum."""
    top = tl.full([BLOCK], -1e4 if V == "finite_start" else -float("inf"), tl.float32)
    total = tl.zeros([BLOCK], tl.float32)
    for start in range(0, n // BLOCK * BLOCK if V == "tail_dropped" else n, BLOCK):
        i = start + tl.arange(0, BLOCK)
        x = tl.load(row + i, mask=i < n, other=0 if V == "padded_with_zeros" else -float("inf")).to(
            tl.float32
        )
        higher = tl.zeros_like(x) if V == "no_maximum" else tl.maximum(top, x)
        shift = higher if V == "masked_start" else tl.where(higher == -float("inf"), 0, higher)
        if V == "base_two":
            total = total * tl.exp2((top - shift) * 1.4426950408889634) + tl.exp2(
                (x - shift) * 1.4426950408889634
            )
        else:
            total = total * tl.exp(top - shift) + tl.exp(x - shift)
        top = higher
    highest = tl.max(top, 0)
    return highest, tl.sum(total * tl.exp(top - highest), 0)


@triton.jit
def logsumexp(x, y, n, V: tl.constexpr):
    highest, total = log_sum_exp(x + tl.program_id(0) * n, n, V)
    tl.store(y + tl.program_id(0), highest + tl.log(total))


@triton.jit
def log_softmax(x, y, n, V: tl.constexpr):
    first = tl.program_id(0) * n
    highest, total = log_sum_exp(x + first, n, V)
    for start in range(0, n, BLOCK):
        i = start + tl.arange(0, BLOCK)
        shifted = tl.load(x + first + i, mask=i < n).to(tl.float32) - highest
        result = tl.log(tl.exp(shifted) / total) if V == "log_of_the_softmax" else shifted - tl.log(total)
        tl.store(y + first + i, result, mask=i < n)


@triton.jit
def cross_entropy(x, labels, y, n, V: tl.constexpr):
    row = x + tl.program_id(0) * n
    highest, total = log_sum_exp(row, n, V)
    chosen = tl.load(row + tl.load(labels + tl.program_id(0)))
    if V == "probability_clamped":
        loss = -tl.log(tl.maximum(tl.exp(chosen - highest) / total, 1e-12))
    else:
        loss = highest + tl.log(total) - chosen
    tl.store(y + tl.program_id(0), loss)


@triton.jit
def variance(x, y, n, V: tl.constexpr):
    row = x + tl.program_id(0) * n
    count, mean, squares = (
        tl.zeros([BLOCK], tl.float32),
        tl.zeros([BLOCK], tl.float32),
        tl.zeros([BLOCK], tl.float32),
    )
    for start in range(0, n, BLOCK):
        i = start + tl.arange(0, BLOCK)
        value = tl.load(row + i, mask=i < n, other=0).to(tl.float32)
        count += i < n
        step = tl.where(i < n, value - mean, 0)
        mean += step / tl.maximum(count, 1)
        squares += value * value if V == "raw_moments" else step * (value - mean)
    centre = tl.sum(mean * count, 0) / n
    if V == "raw_moments":
        total = tl.sum(squares, 0) - n * centre * centre
    elif V == "welford":
        total = tl.sum(squares + count * (mean - centre) * (mean - centre), 0)
    else:
        total = 0.0
        for start in range(0, n, BLOCK):
            i = start + tl.arange(0, BLOCK)
            apart = tl.load(row + i, mask=i < n, other=0).to(tl.float32) - centre
            total += tl.sum(apart * apart if V == "padding_counted" else tl.where(i < n, apart * apart, 0), 0)
    tl.store(y + tl.program_id(0), total / (n if V == "biased" else n - 1))


@triton.jit
def normalize(x, y, n, V: tl.constexpr):
    i = tl.arange(0, 256)
    value = tl.load(x + tl.program_id(0) * n + i, mask=i < n, other=0)
    squares = (
        (value * value).to(tl.float32) if V == "half_squares" else value.to(tl.float32) * value.to(tl.float32)
    )
    total = tl.sum(squares, 0)
    if V == "no_floor":
        result = value / tl.sqrt(total)
    elif V == "epsilon_under_the_root":
        result = value * tl.rsqrt(total + 1e-6)
    elif V == "reciprocal":
        result = value * (1 / tl.maximum(tl.sqrt(total), 1e-12, tl.PropagateNan.ALL))
    else:
        result = value / tl.maximum(tl.sqrt(total), 1e-12, tl.PropagateNan.ALL)
    tl.store(y + tl.program_id(0) * n + i, result, mask=i < n)


@triton.jit
def tanh(x, V: tl.constexpr):
    return (
        (tl.exp(2 * x) - 1) / (tl.exp(2 * x) + 1) if V == "growing_exponential" else 2 * tl.sigmoid(2 * x) - 1
    )


@triton.jit
def activation(x, y, n, V: tl.constexpr, OP: tl.constexpr):
    i = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    value = (tl.load(x + i) if V == "unmasked_load" else tl.load(x + i, mask=i < n)).to(tl.float32)
    if OP == "gelu":
        if V == "tanh_form":
            result = value * tl.sigmoid(1.5957691216057308 * (value + 0.044715 * value * value * value))
        else:
            result = 0.5 * value * (1 + tl.erf(value * 0.7071067811865476))
    elif OP == "soft_cap":
        result = 30 * tanh(value / 30, V)
    elif V == "log_of_the_sigmoid":
        result = tl.log(tl.sigmoid(value))
    else:
        result = tl.minimum(value, 0) - tl.log(1 + tl.exp(-tl.abs(value)))
    if V == "truncated":
        result = (result.to(tl.int32, bitcast=True) & -65536).to(tl.float32, bitcast=True)
    tl.store(y + i, result, mask=i < n)


@triton.jit
def cumsum(x, y, n, V: tl.constexpr):
    first, carry = tl.program_id(0) * n, 0.0
    for start in range(0, n, BLOCK):
        i = start + tl.arange(0, BLOCK)
        value = tl.load(x + first + i, mask=i < n, other=0).to(tl.float32)
        tl.store(y + first + i, carry + tl.cumsum(value, 0), mask=i < n)
        carry = tl.sum(value, 0) + (0.0 if V == "carry_replaced" else carry)
        if V == "half_carry":
            carry = carry.to(x.dtype.element_ty).to(tl.float32)


@triton.jit
def argmax(x, y, n, V: tl.constexpr):
    i = tl.arange(0, 256)
    value = tl.load(
        x + tl.program_id(0) * n + i, mask=i < n, other=0 if V == "padded_with_zeros" else -float("inf")
    )
    if V == "compared_in_half":
        value = value.to(tl.float16)
    hits = value == tl.max(value, 0)
    found = tl.max(tl.where(hits, i, 0), 0) if V == "last_of_equals" else tl.min(tl.where(hits, i, n), 0)
    tl.store(y + tl.program_id(0), found)


@triton.jit
def quantize(x, y, n, V: tl.constexpr):
    i = tl.arange(0, 256)
    value = tl.load(x + tl.program_id(0) * n + i, mask=i < n, other=0).to(tl.float32)
    scaled = value * 16 if V == "wraps" else tl.clamp(value * 16, -127, 127)
    whole = tl.floor(scaled + 0.5) if V == "ties_up" else libdevice.rint(scaled)
    tl.store(y + tl.program_id(0) * n + i, whole.to(tl.int32).to(tl.int8), mask=i < n)


@triton.jit
def matmul(a, b, y, depth, V: tl.constexpr):
    """[32, depth] times [depth, 32]. The programs share out the depth."""
    i, total = tl.arange(0, 32), tl.zeros([32, 32], tl.float32)
    for start in range(
        32 * tl.program_id(0), depth // 32 * 32 if V == "tail_dropped" else depth, 32 * tl.num_programs(0)
    ):
        k = start + i
        left = tl.load(a + i[:, None] * depth + k[None, :], mask=k[None, :] < depth, other=0)
        right = tl.load(b + k[:, None] * 32 + i[None, :], mask=k[:, None] < depth, other=0)
        total = tl.dot(left, right, total, input_precision="tf32" if V == "tf32" else "ieee")
        if V == "half_accumulator":
            total = total.to(a.dtype.element_ty).to(tl.float32)
    place = y + i[:, None] * 32 + i[None, :]
    if V == "split_k_by_atomics" or V == "split_k_into_garbage":
        tl.atomic_add(place, total)
    else:
        tl.store(place + 1024 * tl.program_id(0), total)


@triton.jit
def attention(q, k, v, y, keys, V: tl.constexpr):
    """16 queries, and heads of 32."""
    rows, columns = tl.arange(0, 16)[:, None] * 32, tl.arange(0, 32)[None, :]
    query = tl.load(q + rows + columns)
    top = tl.full([16], 0 if V == "maximum_from_zero" else -float("inf"), tl.float32)
    total, weighted = tl.zeros([16], tl.float32), tl.zeros([16, 32], tl.float32)
    for start in range(0, keys, 32):
        j = start + tl.arange(0, 32)
        place, inside = j[:, None] * 32 + columns, j[:, None] < keys
        scores = tl.dot(query, tl.trans(tl.load(k + place, mask=inside, other=0))) * (
            1.4426950408889634 / 32**0.5
        )
        if V != "padding_attended":
            scores = tl.where(j[None, :] < keys, scores, -float("inf"))
        higher = tl.maximum(top, tl.max(scores, 1))
        shift = tl.where(higher == -float("inf"), 0, higher)
        weights, rescale = tl.exp2(scores - shift[:, None]), tl.exp2(top - shift)
        total, top = total * rescale + tl.sum(weights, 1), higher
        weighted = tl.dot(
            weights.to(query.dtype), tl.load(v + place, mask=inside, other=0), weighted * rescale[:, None]
        )
    tl.store(y + rows + columns, weighted / total[:, None])


def by_rows(kernel, reduces=False, dtype=None):
    def run(variant, x, *more):
        y = x.new_empty(x.shape[:1] if reduces else x.shape, dtype=dtype)
        kernel[(len(x),)](x, *more, y, x.shape[1], variant)
        return y

    return run


def by_elements(op):
    def run(variant, x):
        y = torch.empty_like(x)
        activation[(math.ceil(x.numel() / 1024),)](x, y, x.numel(), variant, op)
        return y

    return run


def run_matmul(variant, a, b):
    splits = 4 if variant.startswith("split_k") else 1
    make = a.new_zeros if variant == "split_k_by_atomics" else a.new_empty
    y = make((splits if variant == "split_k" else 1, 32, 32), dtype=torch.float32)
    matmul[(splits,)](a, b, y, a.shape[1], variant)
    return y.sum(0).to(a.dtype)


def run_attention(variant, q, k, v):
    y = torch.empty_like(q)
    attention[(1,)](q, k, v, y, len(k), variant)
    return y


KERNELS = {
    "logsumexp": by_rows(logsumexp, reduces=True),
    "log_softmax": by_rows(log_softmax),
    "cross_entropy": by_rows(cross_entropy, reduces=True),
    "variance": by_rows(variance, reduces=True),
    "normalize": by_rows(normalize),
    "gelu": by_elements("gelu"),
    "soft_cap": by_elements("soft_cap"),
    "log_sigmoid": by_elements("log_sigmoid"),
    "cumsum": by_rows(cumsum),
    "argmax": by_rows(argmax, reduces=True, dtype=torch.int64),
    "quantize": by_rows(quantize, dtype=torch.int8),
    "matmul": run_matmul,
    "attention": run_attention,
}
