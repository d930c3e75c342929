"""The quick routine for 16-bit products against the rule that the recorded vectors show."""

import numpy as np
import pytest
from programs import HEADER
from runtime import Runtime

from support.paths import BUILD

TILES, KEPT_BITS = 64, 25
# The least normal exponent, and the bits of the fraction.
TYPES = {"f16": (-14, 10), "bf16": (-126, 7)}
# Each result takes the place of another part of the accumulator.
KERNEL = """
.visible .entry product(.param .u64 words) {{
  .reg .b32 t, r<10>; .reg .b64 at;
  mov.u32 t, %ctaid.x; mov.u32 r0, %tid.x; mad.lo.u32 t, t, 32, r0;
  ld.param.u64 at, [words]; mad.wide.u32 at, t, 40, at;
  {loads}
  mma.sync.aligned.m16n8k16.row.col.f32.{type}.{type}.f32
    {{r9, r8, r7, r6}}, {{r0, r1, r2, r3}}, {{r4, r5}}, {{r6, r7, r8, r9}};
  st.global.v2.b32 [at+24], {{r9, r8}}; st.global.v2.b32 [at+32], {{r7, r6}};
}}"""


def exponents_of(values, least):
    return np.where(values == 0, -999, np.maximum(np.frexp(values)[1] - 1, least))


def expected(a, b, c, least):
    """Each term is cut off below the largest exponent's kept bits, and so is the sum below its 24."""
    terms = np.concatenate([a[:, :, None] * b[:, None], c[..., None]], -1)
    of_products = exponents_of(a, least)[:, :, None] + exponents_of(b, least)[:, None]
    largest = np.maximum(of_products.max(-1), exponents_of(c, -126)).clip(-200)
    whole = np.trunc(np.ldexp(terms, (KEPT_BITS - largest)[..., None])).sum(-1)
    fraction, exponent = np.frexp(whole)
    return np.ldexp(np.trunc(fraction * 2**24), exponent - 24 + largest - KEPT_BITS), whole


def drawn(dice, shape, fraction_bits, kind):
    top = 2 << fraction_bits
    if kind == "sums that pass 2^31":
        return dice.integers(top - 3, top, shape) / top * dice.choice([-1, 1], (TILES, 1, 1))
    if kind == "near the limits":
        # The quick routine takes exponents up to 48. Those of float16 end sooner.
        exponents = dice.choice([-46, 46] if fraction_bits != 10 else [-17, 12], (TILES, 1, 1))
        exponents = exponents + dice.integers(-3, 5, (TILES, 1, 1)) - dice.integers(0, 2, shape)
        return np.ldexp(dice.integers(top // 2, top, shape) / top * dice.choice([-1, 1], shape), exponents)
    spread = {"alike": 1, "spread": 12, "sparse": 5}[kind]
    values = np.ldexp(dice.integers(-top + 1, top, shape) / top, dice.integers(-spread, spread, shape))
    return values * (dice.random(shape) < 0.15) if kind == "sparse" else values


@pytest.mark.parametrize("kind", ["alike", "spread", "sparse", "near the limits", "sums that pass 2^31"])
@pytest.mark.parametrize("name", TYPES)
def test_sums_are_cut_off_as_on_the_gpu(name, kind):
    dice, (least, fraction_bits) = np.random.default_rng(0), TYPES[name]
    a, b = (drawn(dice, (TILES, lines, 16), fraction_bits, kind) for lines in (16, 8))
    c = drawn(dice, (TILES, 16, 8), 23, kind) / 2
    if name == "f16":
        a, b = (own.astype(np.float16).astype(float) for own in (a, b))

    def pairs(values):
        wide = values.astype(np.float32).view(np.uint32)
        return (values.astype(np.float16) if name == "f16" else (wide >> 16).astype(np.uint16)).view(
            np.uint32
        )

    row, pair = np.divmod(np.arange(32), 4)
    of_c = [(row + 8 * (i // 2), 2 * pair + i % 2) for i in range(4)]
    registers = [pairs(a)[:, row + 8 * (i % 2), pair + 4 * (i // 2)] for i in range(4)]
    registers += [pairs(b)[:, row, pair + 4 * i] for i in range(2)]
    registers += [c.astype(np.float32).view(np.uint32)[:, rows, columns] for rows, columns in of_c]
    words = np.ascontiguousarray(np.stack(registers, -1))
    loads = " ".join(f"ld.global.b32 r{i}, [at+{4 * i}];" for i in range(10))
    text = HEADER + KERNEL.format(type=name, loads=loads)
    runtime = Runtime(BUILD / "ptx" / "libconformance-ptx.so", text.encode())
    runtime.launch("product", TILES, 32, [runtime.put("words", words)])

    wanted, whole = expected(a, b, c, least)
    actual = runtime.get("words", words)[..., 6:].view(np.float32)
    assert (actual == np.stack([wanted[:, rows, columns] for rows, columns in of_c], -1)).all()
    assert (abs(whole) >= 2**31).any() == (kind == "sums that pass 2^31")
