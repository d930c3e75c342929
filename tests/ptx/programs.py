"""Forms that need a warpgroup, a tensor map or a cluster. Checksums of their outputs are recorded."""

import ctypes
import functools
import hashlib
import math
import zlib
from dataclasses import dataclass

import numpy as np
from operands import bits_of, operand

HEADER = ".version 8.7\n.target sm_90a\n.address_size 64\n"
THREADS, TILE, REGISTERS = 128, 45056, 133
# Of each block's input: what its shared memory starts with, and then a word for each register and thread.
INPUT = TILE + 4 * THREADS * REGISTERS
EVERYONE = "barrier.cluster.arrive; barrier.cluster.wait;"
FRAME = """
.visible .entry {name}(.param .align 64 .b8 given[128], .param .u64 inputs, .param .u64 outputs) {limits} {{
  .reg .pred p, first; .reg .b16 mask; .reg .b32 t, block, tile, bar, rank, i, j, r<{registers}>;
  .reg .b64 in, out, map, state, w, a, b;
  .shared .align 1024 .b8 tiles[{tile}]; .shared .align 8 .b8 barriers[16];
  mov.u32 t, %tid.x; setp.eq.u32 first, t, 0; mov.u32 rank, %cluster_ctarank;
  mov.u32 i, %ctaid.y; mov.u32 j, %nctaid.x; mov.u32 block, %ctaid.x; mad.lo.u32 block, i, j, block;
  ld.param.u64 in, [inputs]; ld.param.u64 out, [outputs];
  mad.wide.u32 in, block, {input}, in; mad.wide.u32 out, block, {output}, out;
  mov.u32 tile, tiles; mov.u32 bar, barriers; mov.b64 map, given; cvta.param.u64 map, map;
  mul.lo.u32 i, t, 16;
fill:
  cvt.u64.u32 w, i; add.u64 w, w, in; add.u32 j, tile, i;
  ld.global.v2.b64 {{a, b}}, [w]; st.shared.v2.b64 [j], {{a, b}};
  add.u32 i, i, 2048; setp.lt.u32 p, i, {tile}; @p bra fill;
  @first mbarrier.init.shared.b64 [bar], 1;
  fence.proxy.async; {everyone}
  {text}
  {everyone}
  mul.lo.u32 i, t, 16;
show:
  setp.ge.u32 p, i, {shown}; @p ret;
  cvt.u64.u32 w, i; add.u64 w, w, out; add.u32 j, tile, i;
  ld.shared.v2.b64 {{a, b}}, [j]; st.global.v2.b64 [w], {{a, b}};
  add.u32 i, i, 2048; bra show;
}}
"""
# In the order of CUtensorMapDataType.
ELEMENTS = [
    "u8",
    "u16",
    "u32",
    "s32",
    "u64",
    "s64",
    "f16",
    "f32",
    "f64",
    "bf16",
    "f32.ftz",
    "tf32",
    "tf32.ftz",
]


@dataclass(frozen=True)
class Map:
    """Of a dense tensor, but for a gap after each row."""

    element: str
    sizes: tuple
    box: tuple
    swizzle: int = 0
    steps: tuple = (1,) * 6
    fills_with_nan: bool = False
    gap: int = 16
    offset: int = 0

    @property
    def element_bytes(self):
        return bits_of(self.element.split(".")[0]) // 8

    @property
    def strides(self):
        row = -(-self.sizes[0] * self.element_bytes // 16) * 16 + self.gap
        return [row * math.prod(self.sizes[1:axis]) for axis in range(1, len(self.sizes))]

    @property
    def box_bytes(self):
        counts = (-(-own // step) for own, step in zip(self.box[1:], self.steps[1:], strict=False))
        return self.element_bytes * self.box[0] * math.prod(counts)


@dataclass(frozen=True)
class Program:
    """It has the addresses `tile`, `bar`, `map`, `in` and `out`, and the thread's number `t`."""

    title: str
    text: str
    # From each offset of a block's input on: the kind of its registers' worth of data.
    data: tuple = ((0, "b32"),)
    # For each block: the warp of `operand` whose magnitudes it has.
    blocks: tuple = (8,)
    cluster: tuple = (1, 1, 1)
    # Of each block's output: its bytes, and how many of them are its shared memory at the end.
    output: int = 8192
    shown: int = 8192
    map: Map | None = None
    is_map_of_output: bool = False
    limits: str = ""

    @property
    def name(self):
        return "program_" + hashlib.sha256(repr(self).encode()).hexdigest()[:12]


def module_text(programs):
    return HEADER + "".join(
        FRAME.format(
            name=own.name,
            limits=f"{own.limits} .reqnctapercluster {str(own.cluster)[1:-1]}",
            registers=REGISTERS,
            tile=TILE,
            input=INPUT,
            output=own.output,
            shown=own.shown,
            everyone=EVERYONE,
            text=own.text,
        )
        for own in programs
    )


@functools.cache
def contents(kind, warp, count, seed):
    """So many bytes, drawn from that warp's operands, or from all if they are no matrix's."""
    pool = np.concatenate([operand(kind, position, False).reshape(-1, 32) for position in range(8)], axis=1)
    pool = (pool[warp] if kind[0] == "~" else pool.ravel()).astype(f"<u{bits_of(kind) // 8}")
    picks = np.frombuffer(
        hashlib.shake_128(f"{kind} {seed}".encode()).digest(count // pool.itemsize * 2), "<u2"
    )
    return pool[picks % len(pool)].tobytes()


def encode(runtime, own, address):
    """The driver's status, and the map."""
    made, axes = (ctypes.c_uint8 * 192)(), len(own.sizes)
    made = (ctypes.c_uint8 * 128).from_buffer(made, -ctypes.addressof(made) % 64)
    arrays = [(ctypes.c_uint64 * 6)(*numbers) for numbers in (own.sizes, own.strides)]
    arrays += [(ctypes.c_uint32 * 6)(*numbers) for numbers in (own.box, own.steps)]
    start = ctypes.c_void_p(address.value + own.offset)
    function = runtime.of_driver("cuTensorMapEncodeTiled")
    return function(
        made, ELEMENTS.index(own.element), axes, start, *arrays, 0, own.swizzle, 0, own.fills_with_nan
    ), made


def run(runtime, program):
    ends = [start for start, _ in program.data[1:]] + [INPUT]
    inputs = b"".join(
        contents(kind, warp, end - start, (start, block))
        for block, warp in enumerate(program.blocks)
        for (start, kind), end in zip(program.data, ends, strict=True)
    )
    outputs = np.frombuffer(
        contents(program.data[0][1], 8, program.output * len(program.blocks), "out"), np.uint8
    )
    addresses = [runtime.put("in", inputs), runtime.put("out", outputs)]
    status, made = 0, (ctypes.c_uint8 * 128)()
    if program.map:
        status, made = encode(runtime, program.map, addresses[program.is_map_of_output])
    assert status == 0
    grid = (len(program.blocks) // program.cluster[1], program.cluster[1], 1)
    runtime.launch(program.name, grid, THREADS, [made, *addresses])
    return runtime.get("out", outputs)


def checksums(output):
    return np.array([zlib.crc32(piece) for piece in output.reshape(-1, 2048)], np.uint32)
