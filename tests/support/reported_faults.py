"""Faults from public reports on Triton kernels, each rebuilt small, with a switch that mends it."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

BLOCK = 128
CHUNK = 16


def _randn(*shapes):
    generator = torch.Generator().manual_seed(0)
    return tuple(torch.randn(shape, generator=generator) for shape in shapes)


def _dense(*tensors):
    return tuple(tensor.contiguous() for tensor in tensors)


@triton.jit
def _row_and_columns(width, BLOCK: tl.constexpr):
    # One flat grid over rows and column tiles, in 64 bits.
    program = tl.program_id(0).to(tl.int64)
    tiles = (width - 1) // BLOCK + 1
    return program // tiles, program % tiles * BLOCK + tl.arange(0, BLOCK)


def _row_grid(rows, width):
    return (rows * triton.cdiv(width, BLOCK),)


@triton.jit
def _read_slots(pool, slots, out, width, slot_stride, column_stride, FAULTY: tl.constexpr, N: tl.constexpr):
    row, columns = _row_and_columns(width, N)
    slot = tl.load(slots + row)
    if not FAULTY:
        slot = slot.to(tl.int64)
    values = tl.load(pool + slot * slot_stride + columns * column_stride, columns < width)
    tl.store(out + row * width + columns, values, columns < width)


def read_slots(is_faulty, pool, slots):
    """An int32 slot number was multiplied by the pool's stride in 32 bits."""
    assert pool.dim() == 2 and slots.dim() == 1
    out = pool.new_empty(len(slots), pool.shape[1])
    _read_slots[_row_grid(*out.shape)](
        pool, slots.contiguous(), out, pool.shape[1], *pool.stride(), is_faulty, BLOCK
    )
    return out


def read_slots_reference(pool, slots):
    return pool.index_select(0, slots)


def read_slots_example():
    return (*_randn((40, 64)), torch.tensor([7, 31, 2, 18, 39, 11], dtype=torch.int32))


@triton.jit
def _chunk_cumsum(
    steps, rates, out, length, heads, stride_b, stride_t, stride_h, FAULTY: tl.constexpr, N: tl.constexpr
):
    program = tl.program_id(0)
    head_tiles = tl.cdiv(heads, N)
    chunks = tl.cdiv(length, N)
    head = (program % head_tiles).to(tl.int64) * N + tl.arange(0, N)[None, :]
    time = (program // head_tiles % chunks).to(tl.int64) * N + tl.arange(0, N)[:, None]
    batch = program // head_tiles // chunks
    if not FAULTY:
        batch = batch.to(tl.int64)
    live = (time < length) & (head < heads)
    step = tl.load(steps + batch * stride_b + time * stride_t + head * stride_h, live, 0.0).to(tl.float32)
    rate = tl.load(rates + head, head < heads, 0.0).to(tl.float32)
    tl.store(out + (batch.to(tl.int64) * length + time) * heads + head, tl.cumsum(step * rate, 0), live)


def chunk_cumsum(is_faulty, steps, rates):
    """The chunk index had been widened, but the batch index still met the input's stride in 32 bits."""
    batch, length, heads = steps.shape
    assert rates.shape == (heads,)
    out = steps.new_empty(steps.shape)
    grid = (batch * triton.cdiv(length, CHUNK) * triton.cdiv(heads, CHUNK),)
    _chunk_cumsum[grid](steps, rates.contiguous(), out, length, heads, *steps.stride(), is_faulty, CHUNK)
    return out


def chunk_cumsum_reference(steps, rates):
    length = steps.shape[1]
    chunks = F.pad(steps * rates, (0, 0, 0, -length % CHUNK)).unflatten(1, (-1, CHUNK))
    return chunks.cumsum(2).flatten(1, 2)[:, :length]


def chunk_cumsum_example():
    steps, rates = _randn((2, 48, 8), (8,))
    return F.softplus(steps), -rates.exp()


@triton.jit
def _chunk_gram(keys, gains, out, length, heads, width, FAULTY: tl.constexpr, N: tl.constexpr):
    program = tl.program_id(0)
    chunks = tl.cdiv(length, N)
    head = program // chunks % heads
    batch = program // chunks // heads
    if not FAULTY:
        batch = batch.to(tl.int64)
    first = batch * length * heads + head
    lanes = tl.arange(0, N)
    time = (program % chunks).to(tl.int64) * N + lanes[:, None]
    live = time < length
    rows = keys + first * width + time * heads * width
    gram = tl.zeros((N, N), tl.float32)
    for start in range(0, width, N):
        columns = start + lanes[None, :]
        tile = tl.load(rows + columns, live & (columns < width), 0.0).to(tl.float32)
        gram = tl.dot(tile, tl.trans(tile), gram, input_precision="ieee")
    token = first.to(tl.int64) + time * heads
    gram *= tl.load(gains + token, live, 0.0).to(tl.float32)
    tl.store(out + token * N + lanes[None, :], tl.where(lanes[:, None] > lanes[None, :], gram, 0.0), live)


def chunk_gram(is_faulty, keys, gains):
    """The base offset of a batch and head, a product of four sizes, was formed in 32 bits."""
    batch, length, heads, width = keys.shape
    assert gains.shape == (batch, length, heads)
    out = keys.new_empty(batch, length, heads, CHUNK)
    grid = (batch * heads * triton.cdiv(length, CHUNK),)
    _chunk_gram[grid](*_dense(keys, gains), out, length, heads, width, is_faulty, CHUNK)
    return out


def chunk_gram_reference(keys, gains):
    length = keys.shape[1]
    chunks = F.pad(keys.transpose(1, 2), (0, 0, 0, -length % CHUNK)).unflatten(2, (-1, CHUNK))
    gram = (chunks @ chunks.mT).flatten(2, 3)[:, :, :length].transpose(1, 2)
    places = torch.arange(length, device=keys.device)[:, None, None] % CHUNK
    return torch.where(places > torch.arange(CHUNK, device=keys.device), gram * gains[..., None], 0.0)


def chunk_gram_example():
    keys, gains = _randn((2, 32, 2, 16), (2, 32, 2))
    return keys, gains.sigmoid()


@triton.jit
def _group_tile(first, c, p, size, channels, length, FAULTY: tl.constexpr, C: tl.constexpr, P: tl.constexpr):
    channel = first + c + tl.arange(0, C)[:, None]
    place = p + tl.arange(0, P)[None, :]
    end = channels if FAULTY else first + size
    return channel, channel < end, channel * length + place, (channel < end) & (place < length)


@triton.jit
def _group_norm(
    x, weight, bias, out, size, channels, length, eps, FAULTY: tl.constexpr, C: tl.constexpr, P: tl.constexpr
):
    program = tl.program_id(0).to(tl.int64)
    first = program * size % channels
    sample = program * size // channels * channels * length
    count = tl.cast(size, tl.float32) * length
    sums = tl.zeros((C, P), tl.float32)
    for c in range(0, size, C):
        for p in range(0, length, P):
            _, _, at, live = _group_tile(first, c, p, size, channels, length, FAULTY, C, P)
            sums += tl.load(x + sample + at, live, 0.0).to(tl.float32)
    mean = tl.div_rn(tl.sum(sums), count)
    squares = tl.zeros((C, P), tl.float32)
    for c in range(0, size, C):
        for p in range(0, length, P):
            _, _, at, live = _group_tile(first, c, p, size, channels, length, FAULTY, C, P)
            centred = tl.where(live, tl.load(x + sample + at, live, 0.0).to(tl.float32) - mean, 0.0)
            squares += centred * centred
    scale = 1.0 / tl.sqrt_rn(tl.sum(squares) / count + eps)
    for c in range(0, size, C):
        for p in range(0, length, P):
            channel, owned, at, live = _group_tile(first, c, p, size, channels, length, FAULTY, C, P)
            normed = (tl.load(x + sample + at, live, 0.0).to(tl.float32) - mean) * scale
            gain = tl.load(weight + channel, owned, 0.0).to(tl.float32)
            shift = tl.load(bias + channel, owned, 0.0).to(tl.float32)
            tl.store(out + sample + at, normed * gain + shift, live)


def group_norm(is_faulty, x, groups, weight, bias, eps):
    """Spare channel lanes were bounded by the channel count, so they reached into the next group."""
    batch, channels, length = x.shape
    assert groups > 0 and channels % groups == 0 and weight.shape == bias.shape == (channels,)
    size = channels // groups
    out = x.new_empty(x.shape)
    lanes = min(triton.next_power_of_2(size), 16)
    _group_norm[(batch * groups,)](
        *_dense(x, weight, bias), out, size, channels, length, eps, is_faulty, lanes, 32
    )
    return out


def group_norm_reference(x, groups, weight, bias, eps):
    grouped = x.unflatten(1, (groups, -1))
    centred = grouped - grouped.mean((2, 3), keepdim=True)
    normed = centred / (centred.square().mean((2, 3), keepdim=True) + eps).sqrt()
    return normed.flatten(1, 2) * weight[:, None] + bias[:, None]


def group_norm_example():
    x, weight, bias = _randn((2, 16, 64), (16,), (16,))
    return x, 4, weight, bias, 1e-5


@triton.jit
def _linear(x, weight, out, m, n, k, FAULTY: tl.constexpr, TILE: tl.constexpr, STEP: tl.constexpr):
    tile_row, columns = _row_and_columns(n, TILE)
    rows = tile_row * TILE + tl.arange(0, TILE)
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, STEP):
        inner = start + tl.arange(0, STEP)
        # Spare rows and columns wrap round, so only the inner axis needs a mask.
        left = tl.load(x + (rows % m)[:, None] * k + inner[None, :], inner[None, :] < k, 0.0)
        right = tl.load(weight + (columns % n)[None, :] * k + inner[:, None], inner[:, None] < k, 0.0)
        total = tl.dot(left.to(tl.float32), right.to(tl.float32), total, input_precision="ieee")
    targets = out + rows[:, None] * n + columns[None, :]
    if FAULTY:
        tl.store(targets, total)
    else:
        tl.store(targets, total, (rows[:, None] < m) & (columns[None, :] < n))


def linear(is_faulty, x, weight):
    """The output tile was stored without its mask."""
    (m, k), n = x.shape, len(weight)
    assert weight.shape == (n, k)
    out = x.new_empty(m, n)
    _linear[(triton.cdiv(m, 32) * triton.cdiv(n, 32),)](*_dense(x, weight), out, m, n, k, is_faulty, 32, 16)
    return out


def linear_reference(x, weight):
    return F.linear(x, weight)


def linear_example():
    return _randn((64, 32), (32, 32))


@triton.jit
def _conv_backward(dy, weight, dstate, dx, length, width, taps, FAULTY: tl.constexpr, N: tl.constexpr):
    row, columns = _row_and_columns(width, N)
    time = row % length
    live = columns < width
    total = tl.zeros((N,), tl.float32)
    for lag in range(taps):
        later = tl.load(dy + (row + lag) * width + columns, live & (time + lag < length), 0.0)
        tap = tl.load(weight + columns * taps + taps - 1 - lag, live, 0.0)
        total += later.to(tl.float32) * tap.to(tl.float32)
    # The newest token sits in the state's last slot. Slot 0 is never read again and passes nothing back.
    first_kept = length - (taps - 1)
    if FAULTY:
        first_kept = tl.maximum(first_kept, 0)
    slot = time - first_kept + 1
    kept = tl.load(dstate + (row // length * width + columns) * taps + slot, live & (slot >= 1), 0.0)
    tl.store(dx + row * width + columns, total + kept.to(tl.float32), live)


def conv_backward(is_faulty, dy, weight, dstate):
    """A start clamped at zero sent the final state's gradient to the wrong tokens of a very short chunk."""
    batch, length, width = dy.shape
    taps = weight.shape[-1]
    assert weight.shape == (width, taps) and dstate.shape == (batch, width, taps)
    dx = dy.new_empty(dy.shape)
    _conv_backward[_row_grid(batch * length, width)](
        *_dense(dy, weight, dstate), dx, length, width, taps, is_faulty, BLOCK
    )
    return dx


def conv_backward_reference(dy, weight, dstate):
    length, taps = dy.shape[1], weight.shape[1]
    from_output = (F.pad(dy, (0, 0, 0, taps - 1)).unfold(1, taps, 1) * weight.flip(1)).sum(3)
    from_state = torch.cat((torch.zeros_like(dy), dstate.mT[:, 1:]), 1)[:, -length:]
    return from_output + from_state


def conv_backward_example():
    return _randn((2, 16, 32), (32, 4), (2, 32, 4))


@triton.jit
def _conv_step(x, state, weight, out, width, kept, taps, FAULTY: tl.constexpr, N: tl.constexpr):
    row, columns = _row_and_columns(width, N)
    live = columns < width
    at = row * width + columns
    oldest = 0 if FAULTY else kept - (taps - 1)
    total = tl.load(x + at, live, 0.0).to(tl.float32)
    total *= tl.load(weight + columns * taps + taps - 1, live, 0.0).to(tl.float32)
    for tap in range(taps - 1):
        past = tl.load(state + at * kept + oldest + tap, live, 0.0).to(tl.float32)
        total += past * tl.load(weight + columns * taps + tap, live, 0.0).to(tl.float32)
    tl.store(out + at, total, live)


def conv_step(is_faulty, x, state, weight):
    """A state longer than the filter needs was read from its start, not from its end."""
    batch, width, kept = state.shape
    taps = weight.shape[-1]
    assert x.shape == (batch, width) and weight.shape == (width, taps) and 0 < taps <= kept + 1
    out = x.new_empty(x.shape)
    _conv_step[_row_grid(batch, width)](*_dense(x, state, weight), out, width, kept, taps, is_faulty, BLOCK)
    return out


def conv_step_reference(x, state, weight):
    window = torch.cat((state, x[..., None]), 2)[..., -weight.shape[1] :]
    return (window * weight).sum(2)


def conv_step_example():
    return _randn((2, 64), (2, 64, 3), (64, 4))


@triton.jit
def _paged_scores(
    q, cache, table, out, pages, size, width, page_stride, slot_stride, column_stride, N: tl.constexpr
):
    entry, slots = _row_and_columns(size, N)
    page = tl.load(table + entry).to(tl.int64)
    rows = cache + page * page_stride + slots[:, None] * slot_stride
    total = tl.zeros((N, N), tl.float32)
    for start in range(0, width, N):
        columns = start + tl.arange(0, N).to(tl.int64)[None, :]
        query = tl.load(q + entry // pages * width + columns, columns < width, 0.0)
        keys = tl.load(rows + columns * column_stride, (slots[:, None] < size) & (columns < width), 0.0)
        total += query.to(tl.float32) * keys.to(tl.float32)
    tl.store(out + entry * size + slots, tl.sum(total, 1), slots < size)


def paged_scores(is_faulty, q, cache, table):
    """The stride between pages was worked out from the page size, not taken from the cache."""
    (batch, pages), (_, size, width) = table.shape, cache.shape
    assert q.shape == (batch, width)
    page_stride = size * cache.stride(1) if is_faulty else cache.stride(0)
    out = q.new_empty(batch, pages * size)
    _paged_scores[(batch * pages * triton.cdiv(size, 16),)](
        q.contiguous(), cache, table.contiguous(), out, pages, size, width, page_stride, *cache.stride()[1:],
        16,
    )  # fmt: skip
    return out


def paged_scores_reference(q, cache, table):
    keys = cache.index_select(0, table.flatten()).reshape(len(table), -1, cache.shape[2])
    return (keys * q[:, None]).sum(2)


def paged_scores_example():
    return (*_randn((2, 32), (7, 16, 32)), torch.tensor([[4, 0, 6], [2, 5, 1]], dtype=torch.int32))


@triton.jit
def _loss_backward(saved, dloss, out, width, N: tl.constexpr):
    row, columns = _row_and_columns(width, N)
    values = tl.load(saved + row * width + columns, columns < width, 0.0).to(tl.float32)
    tl.store(out + row * width + columns, values * tl.load(dloss + row).to(tl.float32), columns < width)


def loss_backward(is_faulty, saved, dloss):
    """The incoming gradient was read as dense, though after a sum it is one element with stride 0."""
    rows, width = saved.shape
    assert dloss.shape == (rows,)
    if not is_faulty:
        dloss = dloss.contiguous()
    out = saved.new_empty(saved.shape)
    _loss_backward[_row_grid(rows, width)](saved.contiguous(), dloss, out, width, BLOCK)
    return out


def loss_backward_reference(saved, dloss):
    return saved * dloss[:, None]


def loss_backward_example():
    return _randn((8, 200), (8,))


@triton.jit
def _softcap(scores, out, count, cap, FAULTY: tl.constexpr, N: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * N + tl.arange(0, N)
    z = tl.div_rn(tl.load(scores + at, at < count, 0.0).to(tl.float32), tl.cast(cap, tl.float32))
    if FAULTY:
        far = (tl.exp(z) - tl.exp(-z)) / (tl.exp(z) + tl.exp(-z))
    else:
        decay = tl.exp(-2.0 * tl.abs(z))
        far = tl.where(z < 0, decay - 1.0, 1.0 - decay) / (1.0 + decay)
    # Near zero the exponentials cancel, so a continued fraction takes over.
    square = z * z
    near = z / (1.0 + square / (3.0 + square / (5.0 + square / (7.0 + square / 9.0))))
    tl.store(out + at, cap * tl.where(tl.abs(z) < 0.5, near, far), at < count)


def softcap(is_faulty, scores, cap):
    """The tanh was a ratio of exponentials, which is inf / inf for large scores."""
    out = scores.new_empty(scores.shape)
    _softcap[_row_grid(1, out.numel())](scores.contiguous(), out, out.numel(), float(cap), is_faulty, BLOCK)
    return out


def softcap_reference(scores, cap):
    return cap * torch.tanh(scores / cap)


def softcap_example():
    return 20 * _randn((16, 64))[0], 50.0


@triton.jit
def _merge_states(a, a_lse, b, b_lse, out, width, FAULTY: tl.constexpr, N: tl.constexpr):
    row, columns = _row_and_columns(width, N)
    a_log = tl.load(a_lse + row).to(tl.float32)
    b_log = tl.load(b_lse + row).to(tl.float32)
    top = tl.maximum(a_log, b_log)
    a_mass = tl.exp(a_log - top)
    b_mass = tl.exp(b_log - top)
    a_share = a_mass / (a_mass + b_mass)
    b_share = b_mass / (a_mass + b_mass)
    if not FAULTY:
        is_empty = (a_log == float("-inf")) & (b_log == float("-inf"))
        a_share = tl.where(is_empty, 0.0, a_share)
        b_share = tl.where(is_empty, 0.0, b_share)
    at = row * width + columns
    live = columns < width
    merged = a_share * tl.load(a + at, live, 0.0).to(tl.float32)
    tl.store(out + at, merged + b_share * tl.load(b + at, live, 0.0).to(tl.float32), live)


def merge_states(is_faulty, a, a_lse, b, b_lse):
    """Merging two empty attention states, both with a log-sum of -inf, gave NaN and not zero."""
    assert a.shape == b.shape and a_lse.shape == b_lse.shape == a.shape[:-1]
    out = a.new_empty(a.shape)
    _merge_states[_row_grid(a_lse.numel(), a.shape[-1])](
        *_dense(a, a_lse, b, b_lse), out, a.shape[-1], is_faulty, BLOCK
    )
    return out


def merge_states_reference(a, a_lse, b, b_lse):
    logs = torch.stack((a_lse, b_lse), -1)
    shares = torch.where(logs.isneginf().all(-1, keepdim=True), 0.0, logs.softmax(-1))
    return shares[..., :1] * a + shares[..., 1:] * b


def merge_states_example():
    return _randn((6, 4, 32), (6, 4), (6, 4, 32), (6, 4))


@triton.jit
def _leaky_relu(x, out, count, slope, N: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * N + tl.arange(0, N)
    values = tl.load(x + at, at < count, 0.0).to(tl.float32)
    tl.store(out + at, tl.where(values > 0, values, values * slope), at < count)


_CONFIGS = [triton.Config({"N": 128}), triton.Config({"N": 256})]
_leaky_relu_faulty = triton.autotune(_CONFIGS, key=["count"])(_leaky_relu)
_leaky_relu_mended = triton.autotune(_CONFIGS, key=["count"], restore_value=["x"])(_leaky_relu)


def leaky_relu_(is_faulty, x, slope):
    """The autotuner's trial runs were not undone, so in place the slope was applied many times."""
    dense, count = x.contiguous(), x.numel()
    tuned = _leaky_relu_faulty if is_faulty else _leaky_relu_mended
    tuned[lambda meta: (triton.cdiv(count, meta["N"]),)](dense, dense, count, float(slope))
    return x if dense is x else x.copy_(dense)


def leaky_relu_reference(x, slope):
    return F.leaky_relu_(x, slope)


def leaky_relu_example():
    return torch.rand(8, 128, generator=torch.Generator().manual_seed(0)), 0.01


@triton.jit
def _scaled_cross_entropy(logits, labels, out, width, scale, FAULTY: tl.constexpr, N: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    logits += row * width
    tops = tl.full((N,), float("-inf"), tl.float32)
    for start in range(0, width, N):
        at = start + tl.arange(0, N)
        scaled = tl.load(logits + at, at < width, 0.0).to(tl.float32) * scale
        tops = tl.maximum(tops, tl.where(at < width, scaled, float("-inf")))
    top = tl.max(tops)
    masses = tl.zeros((N,), tl.float32)
    for start in range(0, width, N):
        at = start + tl.arange(0, N)
        scaled = tl.load(logits + at, at < width, 0.0).to(tl.float32) * scale
        masses += tl.where(at < width, tl.exp(scaled - top), 0.0)
    label = tl.load(labels + row)
    picked = tl.load(logits + label, label != -100, 0.0).to(tl.float32)
    if not FAULTY:
        picked *= scale
    tl.store(out + row, tl.where(label != -100, tl.log(tl.sum(masses)) + (top - picked), 0.0))


def scaled_cross_entropy(is_faulty, logits, labels, scale):
    """A logit that the kernel loaded a second time missed the scale factor."""
    rows, width = logits.shape
    assert labels.shape == (rows,)
    out = logits.new_empty(rows)
    # No fused multiply-add: the largest scaled logit less itself must be exactly zero.
    _scaled_cross_entropy[(rows,)](
        *_dense(logits, labels), out, width, float(scale), is_faulty, BLOCK, enable_fp_fusion=False
    )
    return out


def scaled_cross_entropy_reference(logits, labels, scale):
    return F.cross_entropy(logits * scale, labels, reduction="none")


def scaled_cross_entropy_example():
    return (*_randn((6, 256)), torch.tensor([17, 203, 0, 88, 255, 140]), 1.0)


@triton.jit
def _expert_sum(x, weights, ids, expert_map, out, picks, width, FAULTY: tl.constexpr, N: tl.constexpr):
    token, columns = _row_and_columns(width, N)
    total = tl.zeros((N,), tl.float32)
    for pick in range(picks):
        entry = token * picks + pick
        expert = tl.load(ids + entry)
        local = tl.load(expert_map + expert) if FAULTY else tl.load(expert_map + expert, expert >= 0, -1)
        values = tl.load(x + entry * width + columns, columns < width, 0.0).to(tl.float32)
        total += tl.where(local >= 0, values * tl.load(weights + entry).to(tl.float32), 0.0)
    tl.store(out + token * width + columns, total, columns < width)


def expert_sum(is_faulty, x, weights, ids, expert_map):
    """The id -1, which marks a slot that is not routed here, was used as an index into the expert map."""
    tokens, picks, width = x.shape
    assert weights.shape == ids.shape == (tokens, picks) and expert_map.dim() == 1
    out = x.new_empty(tokens, width)
    _expert_sum[_row_grid(tokens, width)](
        *_dense(x, weights, ids, expert_map), out, picks, width, is_faulty, BLOCK
    )
    return out


def expert_sum_reference(x, weights, ids, expert_map):
    local = expert_map.index_select(0, ids.clamp(min=0).flatten()).view(ids.shape)
    is_here = (ids >= 0) & (local >= 0)
    return torch.where(is_here[..., None], x * weights[..., None], 0.0).sum(1)


def expert_sum_example():
    x, weights = _randn((5, 2, 64), (5, 2))
    ids = torch.tensor([[0, 5], [3, 1], [7, 2], [4, 6], [2, 0]], dtype=torch.int32)
    return x, weights.softmax(1), ids, torch.tensor([0, 1, 2, 3, -1, -1, -1, -1], dtype=torch.int32)


@triton.jit
def _decode(q, k, v, lengths, out, room, width, FAULTY: tl.constexpr, S: tl.constexpr, D: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    columns = tl.arange(0, D)
    length = tl.minimum(tl.load(lengths + row), room)
    readable = room if FAULTY else length
    query = tl.load(q + row * width + columns, columns < width, 0.0).to(tl.float32)
    query /= tl.sqrt_rn(tl.cast(width, tl.float32))
    top = tl.full((), float("-inf"), tl.float32)
    mass = tl.zeros((), tl.float32)
    total = tl.zeros((D,), tl.float32)
    for start in range(0, length, S):
        slots = start + tl.arange(0, S)
        at = (row * room + slots[:, None]) * width + columns[None, :]
        live = (slots[:, None] < readable) & (columns[None, :] < width)
        scores = tl.sum(tl.load(k + at, live, 0.0).to(tl.float32) * query[None, :], 1)
        scores = tl.where(slots < length, scores, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores))
        shift = tl.where(new_top == float("-inf"), 0.0, new_top)
        shares = tl.exp(scores - shift)
        fade = tl.exp(top - shift)
        mass = mass * fade + tl.sum(shares)
        total = total * fade + tl.sum(shares[:, None] * tl.load(v + at, live, 0.0).to(tl.float32), 0)
        top = new_top
    tl.store(out + row * width + columns, total / mass, columns < width)


def decode(is_faulty, q, k, v, lengths):
    """Cache slots past the length were loaded and given weight zero, which does not remove a NaN."""
    batch, room, width = k.shape
    assert v.shape == k.shape and q.shape == (batch, width) and lengths.shape == (batch,)
    assert width <= 256, "heads wider than 256 are not supported"
    out = q.new_empty(q.shape)
    _decode[(batch,)](
        *_dense(q, k, v, lengths), out, room, width, is_faulty, 16, max(16, triton.next_power_of_2(width))
    )
    return out


def decode_reference(q, k, v, lengths):
    unused = torch.arange(k.shape[1], device=k.device) >= lengths[:, None]
    scores = (k * (q[:, None] / q.shape[1] ** 0.5)).sum(2).masked_fill(unused, float("-inf"))
    return (scores.softmax(1)[..., None] * v.masked_fill(unused[..., None], 0.0)).sum(1)


def decode_example():
    return (*_randn((3, 16), (3, 48, 16), (3, 48, 16)), torch.tensor([37, 48, 9], dtype=torch.int32))


@dataclass(frozen=True)
class Reported:
    source: str
    kernel: Callable  # takes is_faulty, then the reference's arguments
    reference: Callable
    example: Callable[[], tuple]
    is_huge: bool = False  # the fault needs offsets past 2^31


REPORTED: dict[str, Reported] = {
    "slot_offset_overflow": Reported(
        "https://github.com/lightseekorg/tokenspeed/pull/501",
        read_slots,
        read_slots_reference,
        read_slots_example,
        is_huge=True,
    ),
    "batch_stride_overflow": Reported(
        "https://github.com/state-spaces/mamba/pull/988",
        chunk_cumsum,
        chunk_cumsum_reference,
        chunk_cumsum_example,
        is_huge=True,
    ),
    "size_product_overflow": Reported(
        "https://github.com/fla-org/flash-linear-attention/issues/1080",
        chunk_gram,
        chunk_gram_reference,
        chunk_gram_example,
        is_huge=True,
    ),
    "group_lanes_spill": Reported(
        "https://github.com/flagos-ai/FlagGems/issues/4984",
        group_norm,
        group_norm_reference,
        group_norm_example,
    ),
    "tile_store_unmasked": Reported(
        "https://github.com/Dao-AILab/flash-attention/pull/2822",
        linear,
        linear_reference,
        linear_example,
    ),
    "short_chunk_state_gradient": Reported(
        "https://github.com/fla-org/flash-linear-attention/issues/1140",
        conv_backward,
        conv_backward_reference,
        conv_backward_example,
    ),
    "long_state_read_from_start": Reported(
        "https://github.com/sgl-project/sglang/issues/38622",
        conv_step,
        conv_step_reference,
        conv_step_example,
    ),
    "page_stride_assumed": Reported(
        "https://github.com/ROCm/aiter/pull/3498",
        paged_scores,
        paged_scores_reference,
        paged_scores_example,
    ),
    "expanded_gradient": Reported(
        "https://github.com/ROCm/TransformerEngine/pull/623",
        loss_backward,
        loss_backward_reference,
        loss_backward_example,
    ),
    "softcap_overflow": Reported(
        "https://github.com/vllm-project/vllm/issues/56578",
        softcap,
        softcap_reference,
        softcap_example,
    ),
    "empty_states_merged": Reported(
        "https://github.com/vllm-project/vllm/pull/39148",
        merge_states,
        merge_states_reference,
        merge_states_example,
    ),
    "autotune_in_place": Reported(
        "https://github.com/flagos-ai/FlagGems/pull/3753",
        leaky_relu_,
        leaky_relu_reference,
        leaky_relu_example,
    ),
    "reloaded_logit_unscaled": Reported(
        "https://github.com/ServiceNow/Fast-LLM/issues/228",
        scaled_cross_entropy,
        scaled_cross_entropy_reference,
        scaled_cross_entropy_example,
    ),
    "unrouted_expert_indexed": Reported(
        "https://github.com/vllm-project/vllm/pull/48371",
        expert_sum,
        expert_sum_reference,
        expert_sum_example,
    ),
    "cache_read_past_length": Reported(
        "https://github.com/vllm-project/vllm/pull/47305",
        decode,
        decode_reference,
        decode_example,
    ),
}
