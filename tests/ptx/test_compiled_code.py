"""Compiled stretches give the bits of the instructions run one by one."""

import random

import numpy as np
import pytest
from programs import HEADER
from runtime import Runtime

from support.paths import BUILD

REGISTERS, THREADS = 6, 64
STEPS = [
    *(f"{name}.f32 R, R, R;" for name in ("add", "sub", "mul", "min", "max")),
    *(f"{name}.b32 R, R, R;" for name in ("and", "or", "xor")),
    "fma.rn.f32 R, R, R, R;",
    "mov.b32 R, R;",
    "mad.lo.u32 R, R, R, R;",
    "shr.u32 R, R, 7;",
    "shfl.sync.bfly.b32 R, R, DISTANCE, 31, -1;",
    "cvt.rn.f16x2.f32 R, R, R;",
    "rsqrt.approx.f32 R, R;",
    "setp.lt.u32 p, R, R; selp.b32 R, R, R, p;",
    "setp.ge.s32 p, R, R; selp.b32 R, R, R, p;",
    *(
        f"setp.lt.u32 p, R, R; setp.ge.s32 q, R, R; {name}.pred p, p, q; selp.b32 R, R, R, p;"
        for name in ("and", "or", "xor")
    ),
    "add.ftz.f32 R, R, R;",
    "bfe.u32 R, R, 9, 14;",
    "mul.wide.s32 w, R, R; shr.u64 w, w, 13; cvt.u32.u64 R, w;",
    "cvt.u64.u32 w, R; add.u64 w, w, w; mov.b64 {R, _}, w;",
    "mov.u32 R, %tid.x;",
    "mov.u32 R, %ntid.x;",
    "mov.u32 R, %ctaid.y;",
    "ld.param.u32 R, [values+4];",
]
ODD_FLOATS = [0, 1 << 31, 0x7F800000, 0xFF800000, 0x7FC00001, 0xFFA00000, 1, 0x477FF000, 0x33000001]


def drawn(dice):
    """The registers that it does not store are read for the last time somewhere among its steps."""
    text = " ".join(dice.choices(STEPS, k=dice.randint(2, 14)))
    while "R" in text.replace("DISTANCE", ""):
        text = text.replace("R", f"r{dice.randrange(REGISTERS)}", 1)
    return text.replace("DISTANCE", str(dice.randrange(32))), dice.randint(1, REGISTERS), dice.randint(1, 2)


def kernel(name, steps, stored, turns):
    def each(text, count=REGISTERS):
        return " ".join(text.format(i=i, offset=4 * i) for i in range(count))

    if turns > 1:
        steps = f"mov.u32 t, {turns}; AGAIN: {steps} sub.u32 t, t, 1; setp.ne.u32 p, t, 0; @p bra AGAIN;"
    return f"""
.visible .entry {name}(.param .u64 values) {{
  .reg .pred p, q, always; .reg .b32 t, r<{REGISTERS}>; .reg .b64 w, at;
  mov.u32 t, %ctaid.y; mov.u32 r0, %tid.x; mad.lo.u32 t, t, {THREADS}, r0; setp.lt.u32 always, t, 1000;
  ld.param.u64 at, [values]; mad.wide.u32 at, t, {4 * REGISTERS}, at;
  {each("ld.global.b32 r{i}, [at+{offset}];")} {steps} {each("st.global.b32 [at+{offset}], r{i};", stored)}
}}"""


@pytest.mark.parametrize("seed", range(3))
def test_random_stretches(seed):
    dice = random.Random(seed)
    programs = [drawn(dice) for _ in range(200)]
    # An instruction with a guard is never compiled.
    guarded = [
        ("".join(f"@always {step};" for step in own.split(";")[:-1]), *rest) for own, *rest in programs
    ]
    text = "".join(kernel(f"k{i}", *own) for i, own in enumerate(programs + guarded))
    runtime = Runtime(BUILD / "ptx" / "libconformance-ptx.so", (HEADER + text).encode())
    values = (
        np.random.default_rng(seed).normal(size=2 * THREADS * REGISTERS).astype(np.float32).view(np.uint32)
    )
    values[dice.sample(range(len(values)), len(values) // 4)] = dice.choices(ODD_FLOATS, k=len(values) // 4)

    def results_of(number):
        runtime.launch(f"k{number}", (1, 2, 1), THREADS, [runtime.put("values", values)])
        return runtime.get("values", values).tolist()

    for number, program in enumerate(programs):
        assert results_of(number) == results_of(number + len(programs)), program
