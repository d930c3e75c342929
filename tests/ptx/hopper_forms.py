"""The forms of wgmma, bulk copies, mbarriers and clusters that are held to a real GPU."""

from dataclasses import replace
from itertools import product

from forms import registers
from operands import bits_of, register_kind
from programs import EVERYONE, THREADS, TILE, Map, Program

START_OF_B = 10240
WAIT = "{ again: mbarrier.try_wait.parity.shared.b64 p, [bar], 0; @!p bra again; }"
WAIT_FOR_STORE = "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
COUNTED = "mbarrier::complete_tx::bytes"
OWN_WORDS = "mad.wide.u32 w, t, 4, {};"


def expect(count):
    return f"@first mbarrier.arrive.expect_tx.shared.b64 _, [bar], {count};"


def stored(names):
    return OWN_WORDS.format("out") + "".join(
        f"st.global.b32 [w+{4 * THREADS * i}], {own};" for i, own in enumerate(names)
    )


def descriptor(name, start, swizzle, is_transposed, first_row):
    """The two offsets differ, and leave gaps, wherever the layout has room for that."""
    rows = 128 << swizzle
    leading, stride = (
        (4 * rows, rows) if is_transposed else (128, 640) if swizzle == 0 else (rows, rows << (swizzle == 1))
    )
    bits = leading << 12 | stride << 28 | first_row << 49 | (4 - swizzle) % 4 << 62
    return (
        f"add.u32 i, tile, {start}; bfe.u32 i, i, 4, 14; "
        f"cvt.u64.u32 {name}, i; or.b64 {name}, {name}, {bits};"
    )


def product_program(
    a, b, total, n=24, *, swizzle=0, shift=0, first_row=0, transposed=(0, 0), signs=(1, 1), keeps=1,
    has_registers=False, selector=None, flag="", blocks=(8,),
):  # fmt: skip
    is_sparse = selector is not None
    count, k = n * bits_of(total) // 64, (512 if is_sparse else 256) // bits_of(a)
    accumulator = registers("r", 5, count)
    text = OWN_WORDS.format("in") + "".join(
        f"ld.global.b32 r{i}, [w+{TILE + 4 * THREADS * i}];" for i in range(5 + count)
    )
    text += descriptor("a", shift, swizzle, transposed[0], first_row)
    text += descriptor("b", START_OF_B + shift, swizzle, transposed[1], first_row)
    operands = [
        accumulator,
        registers("r", 0, 4) if has_registers else "a",
        "b",
        *["r4", selector] * is_sparse,
        "p",
    ]
    operands += signs * (total != "s32") + transposed[has_registers:] * (bits_of(a) == 16)
    opcode = f"wgmma.mma_async{'.sp' * is_sparse}.sync.aligned.m64n{n}k{k}{flag}.{total}.{a}.{b}"
    opcode += ".and.popc" * (a == "b1")
    text += f"setp.ne.u32 p, {keeps}, 0; wgmma.fence.sync.aligned; {opcode} {', '.join(map(str, operands))};"
    text += "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
    text += stored(f"r{5 + i}" for i in range(count))
    data = [(0, register_kind(a)), (START_OF_B, register_kind(b)), (TILE, register_kind(a))]
    data += [
        (TILE + 16 * THREADS, "picks_tf32" if a == "tf32" else "picks"),
        (TILE + 20 * THREADS, register_kind(total)),
    ]
    title = f"{opcode} {swizzle=} {shift=} {first_row=} {operands[1 + (not has_registers) * 2 :]}"
    return Program(title, text, tuple(data), tuple(blocks), output=-(-count // 4) * 2048, shown=0)


def product_programs():
    kinds = [("f16", "f16", "f32"), ("f16", "f16", "f16"), ("bf16", "bf16", "f32"), ("tf32", "tf32", "f32")]
    kinds += [
        (a, b, total)
        for (a, b), total in product((("e4m3", "e4m3"), ("e5m2", "e4m3"), ("e5m2", "e5m2")), ("f32", "f16"))
    ]
    kinds += [("s8", "s8", "s32"), ("u8", "s8", "s32")]
    for kind in kinds:
        yield product_program(*kind, blocks=range(16))
        yield product_program(*kind, keeps=0, has_registers=True, blocks=range(16))
        yield product_program(*kind, selector=0, has_registers=True, blocks=range(16))
        yield product_program(*kind, selector=int(bits_of(kind[0]) > 8), swizzle=3)
    yield from (product_program("s8", "u8", "s32", flag=".satfinite", selector=own) for own in (None, 0))
    yield from (product_program("b1", "b1", "s32", has_registers=own) for own in (False, True))
    half = ("bf16", "bf16", "f32")
    yield from (product_program(*half, signs=own, blocks=(0, 2, 8)) for own in ((-1, 1), (1, -1), (-1, -1)))
    yield from (product_program(*half, n, swizzle=3) for n in (8, 128, 256))
    for swizzle, transposed in product(range(4), ((0, 0), (1, 0), (0, 1))):
        yield product_program(*half, 136 if swizzle else 40, swizzle=swizzle, transposed=transposed)
        yield product_program(*half, 32, swizzle=swizzle, transposed=transposed, selector=1)
        for shift, first_row in ((32, 0), (128, 0), (384, 3), (0, 1)):
            yield product_program(
                *half, swizzle=swizzle, transposed=transposed, shift=shift, first_row=first_row
            )
    yield from (
        product_program(kind, kind, "f32", swizzle=own) for kind, own in product(("tf32", "e4m3"), (1, 2, 3))
    )


def kind_of(element):
    return element.split(".")[0].replace("tf32", "f32")


def load_text(own, corner, shift=0, through="map"):
    copy = f"cp.async.bulk.tensor.{len(corner)}d.shared::cluster.global.tile.{COUNTED}"
    place = f"[{through}, {{{', '.join(map(str, corner))}}}]"
    return f"{expect(own.box_bytes)} @first {copy} [tile+{shift}], {place}, [bar]; {WAIT}"


def tile_load(own, corner, shift=0):
    data = ((0, kind_of(own.element)),)
    return Program(f"load {own} at {corner} to {shift}", load_text(own, corner, shift), data, map=own)


def tile_store(own, corner, shift=0, operation=""):
    name = f"cp.reduce.async.bulk.tensor.{len(corner)}d.global.shared::cta.{operation}"
    name = name if operation else f"cp.async.bulk.tensor.{len(corner)}d.global.shared::cta"
    text = (
        f"@first {name}.tile.bulk_group "
        f"[map, {{{', '.join(map(str, corner))}}}], [tile+{shift}]; {WAIT_FOR_STORE}"
    )
    data = ((0, kind_of(own.element)),)
    return Program(
        f"store {operation} {own} at {corner}", text, data, shown=0, map=own, is_map_of_output=True
    )


def tensor_programs():
    for swizzle, shift in product(range(4), (0, 128, 384)):
        own = Map("u16", (75, 21), (8 << swizzle, 12), swizzle)
        yield from (tile_load(own, (8, 3), shift), tile_store(own, (8, 3), shift))
    for swizzle, width in ((1, 8), (2, 16), (3, 8), (3, 24), (0, 24)):
        own = Map("u16", (75, 21), (width, 12), swizzle)
        yield from (tile_load(own, (16, 1)), tile_store(own, (16, 1)))
    for element, corner in product(("u8", "u16", "u32", "u64"), ((32, 15), (-16, -2), (48, 0), (0, 99))):
        own = Map(element, (37, 19), (32, 8))
        yield from [tile_load(own, corner), *[tile_store(own, corner)] * (corner[0] >= 0)]
    for sizes, box, corner in (
        ((100,), (64,), (48,)),
        ((8, 5, 4), (8, 3, 2), (0, 3, 1)),
        ((4, 3, 4, 5), (4, 2, 3, 2), (0, 1, 2, 4)),
        ((8, 2, 3, 2, 3), (4, 2, 2, 1, 3), (4, 0, 2, 1, 1)),
    ):
        yield from (make(Map("u32", sizes, box), corner) for make in (tile_load, tile_store))
    for steps in ((1, 2, 1), (1, 3, 2), (2, 1, 1)):
        own = Map("u32", (20, 9, 5), (16, 7, 3), steps=steps)
        yield from (make(own, (8, 3, 1)) for make in (tile_load, tile_store))
    for element in ("f16", "bf16", "f32", "f64", "f32.ftz", "tf32", "tf32.ftz"):
        own = Map(element, (30, 28), (32, 30), fills_with_nan=True)
        yield from (make(own, (0, 1)) for make in (tile_load, tile_store))
    for operation, element in REDUCTIONS + [("add", own) for own in ("f32.ftz", "tf32", "tf32.ftz")]:
        if (element[0], element[1:]) != ("b", "64") and (operation, element) != ("add", "s64"):
            yield tile_store(
                Map(element.replace("b32", "u32"), (30, 28), (32, 30)), (0, 1), operation=operation
            )


REDUCTIONS = [
    *product(("add", "min", "max"), ("u32", "s32", "u64", "f16", "bf16")),
    *product(("and", "or", "xor"), ("b32", "b64")),
    *[("min", "s64"), ("max", "s64"), ("inc", "u32"), ("dec", "u32"), ("add", "f32"), ("add", "f64")],
]


def stretch_programs():
    for space in ("cta", "cluster"):
        copy = f"cp.async.bulk.shared::{space}.global.{COUNTED} [tile+48], [in+9008], 4112, [bar];"
        yield Program(f"bulk load to {space}", f"{expect(4112)} @first {copy} {WAIT}")
    each_row = "mad.lo.u32 i, t, 64, tile; mad.wide.u32 w, t, 48, out;"
    copy = "cp.async.bulk.global.shared::cta.bulk_group [w], [i], 32;"
    yield Program("bulk stores", f"{each_row} {copy} {WAIT_FOR_STORE}", shown=0)
    for operation, kind in REDUCTIONS:
        name = f"{operation}{'.noftz' * (operation == 'add' and bits_of(kind) == 16)}.{kind}"
        copy = f"cp.reduce.async.bulk.global.shared::cta.bulk_group.{name} [out], [tile+16], 8176;"
        yield Program(f"bulk {name}", f"@first {copy} {WAIT_FOR_STORE}", ((0, kind),), shown=0)


def made_map_programs():
    """The map is made in shared memory as Triton does it, or changed from the host's as CUTLASS does."""
    fields = "tensormap.replace.tile.{}.shared::cta.b1024.b{} [i], {};".format
    publish = (
        "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu"
        ".sync.aligned [a], [i], 128;"
    )
    start = (
        "add.u32 i, tile, 16384; mad.lo.u32 j, t, 4, i; add.u64 a, out, 8192; "
        "setp.lt.u32 p, t, 32; @!p bra made;"
    )
    end = (
        f"bar.warp.sync -1; {publish} fence.proxy.tensormap::generic.acquire.gpu [a], 128; made: bar.sync 0;"
    )
    wipe = "bar.sync 0; mad.wide.u32 w, t, 4, a; st.global.b32 [w], 0;"
    for number, element in ((1, "u16"), (10, "bf16"), (9, "f64"), (8, "f32.ftz"), (11, "tf32")):
        own = Map(element, (37, 9), (64 // (bits_of(kind_of(element)) // 8), 8), 2, fills_with_nan=number > 5)
        changes = [("global_address", 64, "in"), ("rank", 32, 1), ("elemtype", 32, number)]
        changes += [("global_stride", 64, f"0, {own.strides[0]}"), ("interleave_layout", 32, 0)]
        changes += [("swizzle_mode", 32, own.swizzle), ("fill_mode", 32, int(own.fills_with_nan))]
        for name, numbers in (("box_dim", own.box), ("global_dim", own.sizes), ("element_stride", (1, 1))):
            changes += [(name, 32, f"{axis}, {value}") for axis, value in enumerate(numbers)]
        text = f"{start} st.shared.b32 [j], 0; bar.warp.sync -1;"
        text += "".join("@first " + fields(*change) for change in changes)
        text += end + load_text(own, (16, 3), through="a") + wipe
        yield Program(f"made map of {element}", text, ((0, kind_of(element)),), output=10240)
    own = Map("u32", (37, 9), (16, 8))
    text = f"{start} mad.wide.u32 w, t, 4, map; ld.b32 r0, [w]; st.shared.b32 [j], r0; bar.warp.sync -1;"
    text += "add.u64 b, in, 4096; @first " + fields("global_address", 64, "b")
    text += "@first " + fields("global_dim", 32, "1, 5") + end + load_text(own, (28, 2), through="a") + wipe
    yield Program("changed map", text, output=10240, map=own)


def barrier_programs():
    def noted(place, test):
        return f"mbarrier.{test}; selp.b32 r{place}, 1, 0, p;"

    steps = "mad.lo.u32 i, t, 8, tile; mbarrier.init.shared.b64 [i], 3;"
    steps += noted(0, "test_wait.parity.shared.b64 p, [i], 0") + noted(
        1, "test_wait.parity.shared.b64 p, [i], 1"
    )
    steps += "mbarrier.arrive.noComplete.shared.b64 state, [i], 1; mbarrier.pending_count.b64 r2, state;"
    steps += "mbarrier.expect_tx.shared.b64 [i], 48; mbarrier.arrive_drop.expect_tx.shared.b64 _, [i], 16;"
    steps += "mbarrier.arrive.shared.b64 state, [i];" + noted(3, "test_wait.shared.b64 p, [i], state")
    steps += "mbarrier.complete_tx.shared.b64 [i], 48;" + noted(4, "test_wait.shared.b64 p, [i], state")
    steps += "mbarrier.complete_tx.shared.b64 [i], 16;" + noted(5, "try_wait.shared.b64 p, [i], state, 1000")
    steps += (
        noted(6, "test_wait.parity.shared.b64 p, [i], 1")
        + "mbarrier.arrive.relaxed.cta.shared.b64 _, [i], 2;"
    )
    steps += (
        noted(7, "try_wait.parity.acquire.cluster.shared.b64 p, [i], 1") + "mbarrier.inval.shared.b64 [i];"
    )
    yield Program("phases", steps + stored(f"r{i}" for i in range(8)), shown=0)
    text = "setmaxnreg.dec.sync.aligned.u32 40; setmaxnreg.inc.sync.aligned.u32 64;"
    yield Program("setmaxnreg", text, limits=".maxnreg 64")


def cluster_programs():
    def in_pairs(title, text, **more):
        neighbour = (
            "xor.b32 r0, rank, 1; mapa.shared::cluster.u32 r1, tile, r0; "
            "mapa.shared::cluster.u32 r2, bar, r0;"
        )
        return Program(title, neighbour + text, **{"blocks": (8,) * 4, "cluster": (2, 1, 1)} | more)

    names = [
        f"%{name}.{axis}"
        for name in ("clusterid", "nclusterid", "cluster_ctaid", "cluster_nctaid")
        for axis in "xy"
    ]
    text = "".join(f"mov.u32 r{3 + i}, {name};" for i, name in enumerate([*names, "%cluster_nctarank"]))
    text += (
        "getctarank.shared::cluster.u32 r12, r1; cvta.shared.u64 a, tiles; "
        "mapa.u64 b, a, r0; getctarank.u64 r13, b;"
    )
    for i, test in enumerate(("shared p, a", "shared p, b", "shared::cluster p, b")):
        text += f"isspacep.{test}; selp.b32 r{14 + i}, 1, 0, p;"
    text += (
        "mad.wide.u32 w, t, 4, b; ld.b32 r17, [w]; mov.pred p, %is_explicit_cluster; selp.b32 r18, 1, 0, p;"
    )
    text += stored(f"r{i}" for i in range(3, 19))
    yield in_pairs("places", text, blocks=(8,) * 8, cluster=(2, 2, 1), shown=0)
    text = (
        "mad.lo.u32 i, t, 16, r1; ld.shared::cluster.v2.b32 {r3, r4}, [i+2048]; "
        "st.shared::cluster.b32 [i], r3;"
    )
    text += "atom.shared::cluster.add.u32 r5, [i+4], r4; st.shared::cluster.b32 [i+8], r5;"
    yield in_pairs("loads, stores and atomics", text + "red.shared::cluster.max.s32 [r1+4096], r4;")
    yield in_pairs("arrival", f"@first mbarrier.arrive.release.cluster.shared::cluster.b64 _, [r2]; {WAIT}")
    for kind, vector, values in (
        ("b32", "", "t"),
        ("b32", ".v4", "{t, rank, r0, block}"),
        ("b64", ".v2", "{a, b}"),
    ):
        text = f"{expect(THREADS * (16 if vector else 4))} mad.lo.u32 i, t, 16, r1;"
        text += f"st.async.weak.shared::cluster.{COUNTED}{vector}.{kind} [i], {values}, [r2]; {WAIT}"
        yield in_pairs(f"st.async{vector}.{kind}", text)
    for name in ("add.u32", "min.s32", "inc.u32", "xor.b32", "add.u64"):
        value, count = ("a", 8) if name.endswith("64") else ("r3", 4)
        text = f"{expect(THREADS * count)} mad.lo.u32 i, t, 16, r1; cvt.u32.u64 r3, a;"
        text += f"red.async.relaxed.cluster.shared::cluster.{COUNTED}.{name} [i], {value}, [r2]; {WAIT}"
        yield in_pairs(f"red.async.{name}", text)
    for name in ("", ".add.u32", ".max.s32", ".dec.u32", ".or.b32", ".add.u64"):
        copy = f"cp{'.reduce' * bool(name)}.async.bulk.shared::cluster.shared::cta.{COUNTED}{name}"
        yield in_pairs(
            f"copy{name} to a neighbour",
            f"{expect(4000)} @first {copy} [r1], [tile+8192], 4000, [r2]; {WAIT}",
        )
    own = Map("u16", (75, 21), (64, 12), 3)
    for name, source in (("", "[in+9008], 1536"), (".tensor.2d", "[map, {8, 14}]")):
        text = (
            "setp.eq.u32 p, rank, 2; @p bra left_out; "
            f"{expect(1536)} setp.eq.and.u32 p, rank, 1, first; mov.b16 mask, 11;"
        )
        text += (
            f"@p cp.async.bulk{name}.shared::cluster.global.{COUNTED}.multicast::cluster "
            f"[tile+1024], {source}, [bar], mask;"
        )
        yield Program(
            f"multicast{name}", f"{text} {WAIT} left_out:", blocks=(8,) * 4, cluster=(4, 1, 1), map=own
        )
    text = (
        "mad.lo.u32 i, t, 4, r1; fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed.aligned;"
    )
    yield in_pairs(
        "split barrier", f"{text} barrier.cluster.wait.aligned; st.shared::cluster.b32 [i], block; {EVERYONE}"
    )


GROUPS = (
    product_programs,
    tensor_programs,
    stretch_programs,
    made_map_programs,
    barrier_programs,
    cluster_programs,
)
PROGRAMS = list(dict.fromkeys(program for group in GROUPS for program in group()))

USUAL = Map("u16", (64, 8), (32, 4))
MAPS_TO_ENCODE = [
    replace(USUAL, **change)
    for change in (
        *({"offset": own} for own in (8, 16)),
        *({"gap": own} for own in (8, -64, -128, 2**40 - 144, 2**40 - 128)),
        *({"sizes": (64, own)} for own in (0, 2**32, 2**32 + 1)),
        *({"box": own} for own in ((4, 4), (8, 0), (8, 256), (8, 257), (256, 256), (264, 1), (128, 128))),
        *({"swizzle": own} for own in (1, 2, 3, 4)),
        *({"steps": own} for own in ((1, 0), (1, 8), (1, 9), (2, 1), (8, 1))),
        *({"sizes": (64,) * axes, "box": (8,) + (1,) * (axes - 1)} for axes in (1, 5, 6)),
        *({"element": own, "fills_with_nan": True} for own in ("u16", "f16")),
        *({"element": "u32", "box": (256, own)} for own in (227, 228, 229, 256)),
    )
]
