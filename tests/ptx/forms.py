"""Every form of instruction that is held to a real GPU. A form reads a0, a1... and writes d0, d1..."""

from dataclasses import dataclass
from itertools import product

from operands import bits_of, register_kind

INTEGERS = ["u16", "s16", "u32", "s32", "u64", "s64"]
ROUNDINGS = [".rn", ".rz", ".rm", ".rp"]
HALVES = ["f16", "f16x2", "bf16", "bf16x2"]
ORDERED = ["eq", "ne", "lt", "le", "gt", "ge"]
FLOAT_TESTS = [*ORDERED, *(test + "u" for test in ORDERED), "num", "nan"]


@dataclass(frozen=True)
class Form:
    text: str
    outputs: tuple
    inputs: tuple


def custom(text, outputs, inputs):
    return Form(text, tuple(outputs.split()), tuple(inputs.split()))


def plain(opcode, output, *inputs):
    return Form(f"{opcode} d0, {', '.join(f'a{i}' for i in range(len(inputs)))};", (output,), inputs)


def alike(name, kind, arity):
    return plain(f"{name}.{kind}", kind, *[kind] * arity)


def registers(letter, first, count):
    return "{" + ", ".join(f"{letter}{first + i}" for i in range(count)) + "}"


def integer_forms():
    for kind in INTEGERS:
        yield from (alike(name, kind, 2) for name in ("add", "sub", "mul.lo", "mul.hi", "min", "max"))
        yield from (alike(name, kind, 3) for name in ("mad.lo", "mad.hi", "sad"))
        # What a division by zero gives is not specified.
        for name in ("div", "rem"):
            text = f"setp.eq.{kind} p, a1, 0; @p mov.{kind} a1, 3; {name}.{kind} d0, a0, a1;"
            yield custom(text, kind, f"{kind} {kind}")
        yield from (alike(name, kind, 1) for name in ("abs", "neg") if kind[0] == "s")
        yield plain(f"shr.{kind}", kind, kind, "count")
        yield from (plain(f"setp.{test}.{kind}", "pred", kind, kind) for test in ORDERED)
        yield plain(f"selp.{kind}", kind, kind, kind, "pred")
        if kind[1:] != "64":
            wide = f"{kind[0]}{2 * int(kind[1:])}"
            yield plain(f"mul.wide.{kind}", wide, kind, kind)
            yield plain(f"mad.wide.{kind}", wide, kind, kind, wide)
        if kind[1:] != "16":
            yield from (plain(f"bfind{shift}.{kind}", "u32", kind) for shift in ("", ".shiftamt"))
            yield plain(f"bfe.{kind}", kind, kind, "count", "count")
            for first, second in (("add", "addc"), ("sub", "subc")):
                text = (
                    f"{first}.cc.{kind} d0, a0, a1; {second}.cc.{kind} d1, a2, a3; {second}.{kind} d2, 0, 0;"
                )
                yield Form(text, (kind,) * 3, (kind,) * 4)
            text = f"mad.lo.cc.{kind} d0, a0, a1, a2; madc.hi.cc.{kind} d1, a0, a1, a3; addc.{kind} d2, 0, 0;"
            yield Form(text, (kind,) * 3, (kind,) * 4)
    for kind in ("u32", "s32"):
        yield from (alike(f"mul24.{half}", kind, 2) for half in ("lo", "hi"))
        yield from (alike(f"mad24.{half}", kind, 3) for half in ("lo", "hi"))
        yield from (plain(f"szext.{mode}.{kind}", kind, kind, "count") for mode in ("clamp", "wrap"))
        for name, other in product(("dp4a", "dp2a.lo", "dp2a.hi"), ("u32", "s32")):
            yield plain(f"{name}.{kind}.{other}", "s32", kind, other, "s32")
    yield from (alike(name, "s32", 2) for name in ("add.sat", "sub.sat", "min.relu", "max.relu"))
    for name, kind in product(("add", "min", "max"), ("u16x2", "s16x2")):
        yield plain(f"{name}.{kind}", "b32", "b32", "b32")
    yield from (plain(f"{name}.s16x2.relu", "b32", "b32", "b32") for name in ("min", "max"))
    yield from (plain(f"setp.{test}.u32", "pred", "u32", "u32") for test in ("lo", "ls", "hi", "hs"))
    for logic in ("and", "or", "xor"):
        yield custom(f"setp.lt.{logic}.s32 d0|d1, a0, a1, !a2;", "pred pred", "s32 s32 pred")
    yield from (plain(f"set.lt.{kind}.s32", kind, "s32", "s32") for kind in ("u32", "s32", "f32"))
    yield from (plain(f"slct.b32.{kind}", "b32", "b32", "b32", kind) for kind in ("s32", "f32"))


def bit_forms():
    for kind in ("pred", "b16", "b32", "b64"):
        yield from (alike(name, kind, 2) for name in ("and", "or", "xor"))
        yield from (alike(name, kind, 1) for name in ("not", "mov"))
    for kind in ("b16", "b32", "b64"):
        yield alike("cnot", kind, 1)
        yield plain(f"shl.{kind}", kind, kind, "count")
        yield from (plain(f"setp.{test}.{kind}", "pred", kind, kind) for test in ("eq", "ne"))
    for kind in ("b32", "b64"):
        yield from (plain(f"{name}.{kind}", "u32", kind) for name in ("popc", "clz"))
        yield alike("brev", kind, 1)
        yield plain(f"bfi.{kind}", kind, kind, kind, "count", "count")
    for mode in ("clamp", "wrap"):
        yield from (plain(f"shf.{side}.{mode}.b32", "b32", "b32", "b32", "count") for side in "lr")
        yield plain(f"bmsk.{mode}.b32", "b32", "count", "count")
    for mode in ("", ".f4e", ".b4e", ".rc8", ".ecl", ".ecr", ".rc16"):
        yield plain(f"prmt.b32{mode}", "b32", "b32", "b32", "b32")
    yield from (
        custom(f"lop3.b32 d0, a0, a1, a2, {table};", "b32", "b32 b32 b32") for table in (26, 150, 234)
    )
    text = "and.b32 a1, a1, 31; rem.u32 a2, a2, 9; sub.s32 a2, a2, 4; fns.b32 d0, a0, a1, a2;"
    yield custom(text, "b32", "b32 count count")
    for whole, part, count in (("b32", "b16", 2), ("b64", "b32", 2), ("b64", "b16", 4)):
        yield Form(f"mov.{whole} d0, {registers('a', 0, count)};", (whole,), (part,) * count)
        yield Form(f"mov.{whole} {registers('d', 0, count)}, a0;", (part,) * count, (whole,))


def float_forms():
    for kind, flags in (("f32", ["", ".ftz"]), ("f64", [""])):
        for flag, rounding in product(flags, ROUNDINGS):
            yield from (alike(name + rounding + flag, kind, 2) for name in ("add", "sub", "mul", "div"))
            yield from (alike(name + rounding + flag, kind, 1) for name in ("rcp", "sqrt"))
            yield alike("fma" + rounding + flag, kind, 3)
        for flag in flags:
            yield from (alike(name + flag, kind, 2) for name in ("add", "sub", "mul", "min", "max"))
            yield from (alike(name + flag, kind, 1) for name in ("abs", "neg"))
            yield from (plain(f"setp.{test}{flag}.{kind}", "pred", kind, kind) for test in FLOAT_TESTS)
        yield alike("copysign", kind, 2)
        yield alike("mad.rn", kind, 3)
        for test in ("finite", "infinite", "number", "notanumber", "normal", "subnormal"):
            yield plain(f"testp.{test}.{kind}", "pred", kind)
    for kind in ("f32", "f16", "f16x2"):
        yield from (alike(f"{name}.rn.sat", kind, 2) for name in ("add", "mul"))
        yield alike("fma.rn.ftz.sat", kind, 3)
    for name, flags, kind in product(("min", "max"), (".NaN", ".xorsign.abs"), ["f32", *HALVES]):
        yield alike(name + flags, kind, 2)
    for kind in HALVES:
        yield from (alike(name, kind, 2) for name in ("add", "sub", "mul", "add.rn", "min", "max"))
        yield from (alike(name, kind, 1) for name in ("abs", "neg"))
        yield from (alike(name, kind, 3) for name in ("fma.rn", "fma.rn.relu"))
        for test in ("eq", "lt", "geu", "nan"):
            pair = kind.endswith("x2")
            text = f"setp.{test}.{kind} {'d0|d1' if pair else 'd0'}, a0, a1;"
            yield Form(text, ("pred",) * (1 + pair), (kind, kind))
            yield plain(f"set.{test}.u32.{kind}", "u32", kind, kind)
            yield plain(
                f"set.{test}.{kind}.{kind if kind != 'bf16' else 'f32'}",
                kind,
                *[kind if kind != "bf16" else "f32"] * 2,
            )
    yield from (plain(f"set.gtu.{kind}.f32", kind, "f32", "f32") for kind in ("u32", "f32"))


def approximate_forms():
    for flag in ("", ".ftz"):
        for name in ("rcp", "sqrt", "rsqrt", "sin", "cos", "lg2", "ex2"):
            yield alike(f"{name}.approx{flag}", "f32", 1)
        yield from (alike(f"div.{way}{flag}", "f32", 2) for way in ("approx", "full"))
    yield from (alike("tanh.approx", kind, 1) for kind in ["f32", *HALVES])
    yield from (alike("ex2.approx" + (".ftz" if kind[0] == "b" else ""), kind, 1) for kind in HALVES)
    yield from (alike(name, "f64", 1) for name in ("rcp.approx.ftz", "rsqrt.approx", "rsqrt.approx.ftz"))


def conversion_forms():
    def convert(flags, to, source):
        return plain(f"cvt{flags}.{to}.{source}", to, source)

    integers = ["u8", "s8", *INTEGERS]
    for to, source in product(integers, integers):
        yield convert("", to, source)
        fits = int(to[1:]) - (to[0] == "s") >= int(source[1:]) - (source[0] == "s") and (
            to[0] == "s" or source[0] == "u"
        )
        yield from [] if fits else [convert(".sat", to, source)]
    for real, integer in product(("f16", "bf16", "f32", "f64"), integers):
        if real == "bf16" and integer[1:] == "8":
            continue
        for rounding in ROUNDINGS if integer in ("s32", "u64") else ROUNDINGS[:2]:
            yield convert(rounding, real, integer)
            yield convert(rounding + "i", integer, real)
    for rounding in ROUNDINGS:
        yield from (convert(rounding + "i", real, real) for real in ("f16", "bf16", "f32", "f64"))
        for to, source in (("f32", "f64"), ("f16", "f64"), ("bf16", "f64"), ("f16", "f32"), ("bf16", "f32")):
            yield convert(rounding, to, source)
    for to, source in (("f64", "f32"), ("f64", "f16"), ("f64", "bf16"), ("f32", "f16"), ("f32", "bf16")):
        yield convert("", to, source)
    yield from (convert(".rn", to, source) for to, source in (("f16", "bf16"), ("bf16", "f16")))
    yield from (convert(flags, "f32", "f32") for flags in (".sat", ".ftz", ".ftz.sat", ".rmi.ftz"))
    yield from (
        convert(".ftz", "f64", "f32"),
        convert(".rn.ftz", "f32", "f64"),
        convert(".rpi.ftz", "s32", "f32"),
    )
    for flags, half in product((".rn", ".rz", ".rn.relu", ".rn.satfinite"), ("f16", "bf16")):
        yield plain(f"cvt{flags}.{half}x2.f32", f"{half}x2", "f32", "f32")
        yield from [convert(flags, half, "f32")] if len(flags) > 3 else []
    yield from (plain(f"cvt.{rounding}.tf32.f32", "b32", "f32") for rounding in ("rna", "rn", "rz"))
    for pair in ("e4m3x2", "e5m2x2"):
        yield from (
            plain(f"cvt.rn.satfinite{relu}.{pair}.f32", "b16", "f32", "f32") for relu in ("", ".relu")
        )
        yield plain(f"cvt.rn.satfinite.{pair}.f16x2", "b16", "f16x2")
        yield plain(f"cvt.rn.f16x2.{pair}", "f16x2", "b16")
    yield from (plain(f"cvt.pack.sat.{kind}.s32", "b32", "s32", "s32") for kind in ("u16", "s16"))
    yield from (plain(f"cvt.pack.sat.{kind}.s32.b32", "b32", "s32", "s32", "b32") for kind in ("u8", "s8"))


def warp_forms():
    for mode, clamp in product(("up", "down", "bfly", "idx"), (0, 31, 0x1800, 0x181F, 7)):
        yield custom(f"shfl.sync.{mode}.b32 d0|d1, a0, a1, {clamp}, -1;", "b32 pred", "b32 count")
    halves = "setp.lt.u32 p, lane, 16; selp.b32 t, 0xFFFF, 0xFFFF0000, p; "
    for before, mask in (("", "-1"), (halves, "t")):
        yield from (
            custom(f"{before}vote.sync.{mode}.pred d0, a0, {mask};", "pred", "pred")
            for mode in ("all", "any", "uni")
        )
        yield custom(f"{before}vote.sync.ballot.b32 d0, !a0, {mask};", "b32", "pred")
        yield custom(f"{before}match.any.sync.b32 d0, a0, {mask};", "b32", "count")
        yield custom(
            f"{before}selp.b64 w, 1, 2, a0; match.all.sync.b64 d0|d1, w, {mask};", "b32 pred", "pred"
        )
    for name, kind in [
        *product(("add", "min", "max"), ("u32", "s32")),
        *product(("and", "or", "xor"), ["b32"]),
    ]:
        yield custom(f"redux.sync.{name}.{kind} d0, a0, -1;", kind, kind)
    yield custom("elect.sync d0|d1, -1;", "u32 pred", "")
    yield custom("activemask.b32 d0;", "b32", "")
    yield from (
        custom(f"mov.u32 d0, %lanemask_{test};", "u32", "") for test in ("eq", "lt", "le", "gt", "ge")
    )
    yield custom("bar.red.popc.u32 d0, 0, a0;", "u32", "pred")
    yield from (custom(f"bar.red.{logic}.pred d0, 1, 32, !a0;", "pred", "pred") for logic in ("and", "or"))


def memory_forms():
    """`own` is the address of 64 bytes of shared memory for this lane, and `far` of global memory."""
    atomics = [
        *product(("and", "or", "xor", "exch", "cas"), ("b32", "b64")),
        *product(("add", "min", "max"), ("u32", "s32", "u64")),
        *[("min", "s64"), ("max", "s64"), ("inc", "u32"), ("dec", "u32"), ("cas", "b16")],
        *[("add", "f32"), ("add", "f64"), *(("add.noftz", kind) for kind in HALVES)],
    ]
    for (space, at), (name, kind) in product((("shared", "own"), ("global", "far")), atomics):
        bits = "b32" if kind.endswith("x2") else f"b{kind[-2:]}"
        operands = "a1, a2" if name == "cas" else "a1"
        text = f"st.{space}.{bits} [{at}], a0; atom.{space}.{name}.{kind} d0, [{at}], {operands}; "
        text += f"ld.{space}.{bits} d1, [{at}];"
        yield Form(text, (kind, kind), (kind,) * (2 + (name == "cas")))
    text = "st.global.v2.f32 [far], {a0, a1}; red.global.add.v2.f32 [far], {a2, a3}; "
    text += "ld.global.v2.f32 {d0, d1}, [far];"
    yield Form(text, ("f32",) * 2, ("f32",) * 4)
    for kind, register in product(("u8", "s8", "u16", "s16", "u32", "s32"), ("b16", "b32", "b64")):
        if int(kind[1:]) <= int(register[1:]):
            yield custom(f"st.shared.b64 [own], a0; ld.shared.{kind} d0, [own+4];", register, "b64")
    for size, kept in ((4, 4), (8, 3), (16, 16), (16, 0), (16, 9)):
        text = "st.global.v2.b64 [far], {a0, a1}; st.shared.v2.b64 [own], {a1, a0}; "
        text += f"cp.async.ca.shared.global [own], [far], {size}, {kept}; cp.async.wait_all; "
        text += "ld.shared.v2.b64 {d0, d1}, [own];"
        yield custom(text, "b64 b64", "b64 b64")
    for count, flag in product((1, 2, 4), ("", ".trans")):
        shape = f"sync.aligned.m8n8.x{count}{flag}.shared.b16"
        fill = "st.shared.v4.b32 [own], {a0, a1, a2, a3}; bar.warp.sync -1; "
        yield Form(
            f"{fill}ldmatrix.{shape} {registers('d', 0, count)}, [own];", ("b32",) * count, ("b32",) * 4
        )
        text = f"{fill}stmatrix.{shape} [own], {registers('a', 0, count)}; bar.warp.sync -1; "
        yield Form(text + "ld.shared.v4.b32 {d0, d1, d2, d3}, [own];", ("b32",) * 4, ("b32",) * 4)
    yield plain("movmatrix.sync.aligned.m8n8.trans.b16", "b32", "b32")


def matrix_forms():
    for k, kind, total in product((16, 8), ("f16", "bf16"), ("f32", "f16")):
        yield from [product_form(16, k, kind, kind, total)] * ((kind, total) != ("bf16", "f16"))
    yield from (product_form(16, k, "tf32", "tf32", "f32") for k in (8, 4))
    yield from (product_form(8, 4, "f64", "f64", "f64"), product_form(16, 32, "s8", "u8", "s32"))
    yield from (product_form(16, 32, kind, "e4m3", "f32") for kind in ("e4m3", "e5m2"))
    for shape, kind, total, counts, layouts in (
        ("m16n16k16", "f16", "f32", (8, 8, 8), ("row", "col", "row")),
        ("m16n16k16", "f16", "f16", (8, 8, 4), ("col", "row", "col")),
        ("m32n8k16", "f16", "f32", (8, 8, 8), ("row", "col", "row")),
        ("m8n32k16", "bf16", "f32", (2, 8, 8), ("row", "col", "col")),
        ("m16n16k16", "bf16", "f32", (4, 4, 8), ("row", "row", "row")),
        ("m16n16k8", "tf32", "f32", (4, 4, 8), ("col", "row", "row")),
        ("m16n16k16", "s8", "s32", (2, 2, 8), ("row", "col", "row")),
    ):
        yield whole_matrix_form(shape, kind, total, counts, layouts)


def further_product_forms():
    """Integers of every width, 8-bit floats, and the sparse forms."""
    yield from (product_form(16, k, "f64", "f64", "f64") for k in (4, 8, 16))
    for (m, bits), (a, b), flag in product(
        ((8, 128), (16, 128), (16, 256)),
        (("s8", "s8"), ("u8", "s8"), ("s4", "u4"), ("s4", "s4")),
        ("", ".satfinite"),
    ):
        yield product_form(m, bits // bits_of(a), a, b, "s32", flag)
    for (m, k), logic in product(((8, 128), (16, 128), (16, 256)), ("and", "xor")):
        yield product_form(m, k, "b1", "b1", "s32", last=f".{logic}.popc")
    for k, (a, b), total in product((16, 32), (("e4m3", "e5m2"), ("e5m2", "e5m2")), ("f32", "f16")):
        yield product_form(16, k, a, b, total)
    kinds = [("f16", "f16", "f32"), ("f16", "f16", "f16"), ("bf16", "bf16", "f32"), ("tf32", "tf32", "f32")]
    for (a, b, total), bits in product([*kinds, ("s8", "u8", "s32"), ("u4", "s4", "s32")], (256, 512)):
        lanes = bits // 256 * (1 if bits_of(a) >= 16 else 2)
        for selector in range(4 // lanes):
            yield product_form(
                16, bits // bits_of(a), a, b, total, sparse=(".sp::ordered_metadata", selector)
            )
        yield product_form(16, bits // bits_of(a), a, b, total, sparse=(".sp", 0))
    yield product_form(16, 64, "s8", "s8", "s32", ".satfinite", sparse=(".sp::ordered_metadata", 0))
    for a, b in (("e4m3", "e4m3"), ("e5m2", "e4m3")):
        yield product_form(16, 64, a, b, "f32", sparse=(".sp::ordered_metadata", 0))


def product_form(m, k, a, b, total, flag="", last="", sparse=None):
    def kinds_for(kind, elements):
        return (register_kind(kind),) * (elements * bits_of(kind) // 32 // max(32, bits_of(kind)))

    groups = [kinds_for(a, m * k // (2 if sparse else 1)), kinds_for(b, 8 * k), kinds_for(total, 8 * m)]
    starts = [sum(map(len, groups[:i])) for i in range(4)]
    operands = [registers("d", 0, len(groups[2]))]
    operands += [registers("a", start, len(group)) for start, group in zip(starts, groups, strict=False)]
    inputs = sum(groups, ())
    if sparse:
        operands += [f"a{starts[3]}", str(sparse[1])]
        inputs += ("picks_tf32" if a == "tf32" else "picks_any" if sparse[0] == ".sp" else "picks",)
    opcode = (
        f"mma{sparse[0] if sparse else ''}.sync.aligned.m{m}n8k{k}.row.col"
        f"{flag}.{total}.{a}.{b}.{total}{last}"
    )
    return Form(f"{opcode} {', '.join(operands)};", groups[2], inputs)


def whole_matrix_form(shape, kind, total, counts, layouts):
    """Through memory, since PTX does not say which lane holds which element."""
    stride = 8 if shape in ("m32n8k16", "m8n32k16") else 16
    a, b, c = (registers("m", 8 * i, count) for i, count in enumerate(counts))
    text = "mad.lo.u32 t, lane, 32, tile; "
    text += "".join(
        f"st.shared.v4.b32 [t+{at}], {registers('a', 4 * i, 4)}; " for i, at in enumerate((0, 16, 1024, 1040))
    )
    text += f"bar.warp.sync -1; wmma.load.a.sync.aligned.{layouts[0]}.{shape}.shared.{kind} {a}, [tile], 16; "
    text += f"wmma.load.b.sync.aligned.{layouts[1]}.{shape}.shared.{kind} {b}, [tile], 16; "
    text += f"wmma.load.c.sync.aligned.{layouts[2]}.{shape}.shared.{total} {c}, [tile+1024], {stride}; "
    types = f"{total}.{total}" if kind == "f16" else f"{total}.{kind}.{kind}.{total}"
    text += f"wmma.mma.sync.aligned.{layouts[0]}.{layouts[1]}.{shape}.{types} {c}, {a}, {b}, {c}; "
    text += "bar.warp.sync -1; "
    text += f"wmma.store.d.sync.aligned.{layouts[2]}.{shape}.shared.{total} [tile+1024], {c}, {stride}; "
    text += f"bar.warp.sync -1; ld.shared.v4.b32 {registers('d', 0, 4)}, [t+1024]; "
    text += f"ld.shared.v4.b32 {registers('d', 4, 4)}, [t+1040];"
    return Form(text, (register_kind(total),) * 8, (register_kind(kind),) * 8 + (register_kind(total),) * 8)


FORMS = [
    form
    for group in (
        integer_forms,
        bit_forms,
        float_forms,
        approximate_forms,
        conversion_forms,
        warp_forms,
        memory_forms,
        matrix_forms,
        further_product_forms,
    )
    for form in group()
]
