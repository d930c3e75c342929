"""What PTX leaves undefined in Hopper's instructions is a finding, and the recorded programs have none."""

import pickle
import re
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from hopper_forms import (
    COUNTED,
    PROGRAMS,
    WAIT,
    WAIT_FOR_STORE,
    expect,
    load_text,
    product_program,
    tile_load,
    tile_store,
)
from programs import Map, Program

from support.commands import attempt
from support.paths import BUILD

RUN = """
import contextlib, pickle, sys, programs, runtime
for own in pickle.loads(open(sys.argv[1], "rb").read()):
    with contextlib.suppress(RuntimeError):
        programs.run(runtime.Runtime("libconformance-ptx.so", programs.module_text([own]).encode()), own)
"""
MAP = Map("u16", (64, 16), (32, 4))
PRODUCT = product_program("f16", "f16", "f32")
LOAD = f"cp.async.bulk.shared::cluster.global.{COUNTED}"
START_LOAD = f"{expect(16)} @first {LOAD} [tile], [in+9008], 16, [bar];"
NEIGHBOUR = (
    "xor.b32 r0, rank, 1; mapa.shared::cluster.u32 r1, tile, r0; mapa.shared::cluster.u32 r2, bar, r0;"
)
FRESH = "{ .shared .align 1024 .b8 fresh[8192]; mov.u32 r130, fresh; }"
OWN_COPY = "mad.lo.u32 i, t, 16, tile; cp.async.cg.shared.global [i], [in+9008], 16;"
OWN_COPY += "cp.async.mbarrier.arrive.shared.b64 [bar];"


def alone(text):
    return Program("", text)


def in_pairs(text):
    return Program("", NEIGHBOUR + text, blocks=(8, 8), cluster=(2, 1, 1))


def changed(program, old, new, **more):
    assert old in program.text
    return replace(program, text=program.text.replace(old, new), **more)


MISUSES = {
    "has not been initialised": alone("mbarrier.arrive.shared.b64 _, [bar+8];"),
    "has been invalidated": alone(f"@first mbarrier.inval.shared.b64 [bar]; bar.sync 0; {WAIT}"),
    "initialised again while the copy": alone(f"{START_LOAD} @first mbarrier.init.shared.b64 [bar], 1;"),
    "exits while a copy may still write": alone(f"{START_LOAD} ret;"),
    "reads it while the copy .* a wait for phase 0": alone(
        f"{START_LOAD} bar.sync 0; mbarrier.try_wait.parity.shared.b64 p, [bar], 0;"
        f"ld.shared.b32 r0, [tile]; {WAIT}"
    ),
    # One arrival is too many for the phase, and releases nothing in it.
    "a race at byte .* of the shared array tiles .* reads it, and thread": alone(
        "@first mbarrier.init.shared.b64 [bar], 127; bar.sync 0;"
        "mad.lo.u32 i, t, 4, tile; st.shared.b32 [i], t; mbarrier.arrive.shared.b64 _, [bar];"
        f"{WAIT} xor.b32 i, i, 128; ld.shared.b32 r0, [i];"
    ),
    "a race at byte 0 of the shared array tiles .* wrote it": in_pairs(
        "@first st.shared.b32 [tile], t; fence.mbarrier_init.release.cluster;"
        "barrier.cluster.arrive.relaxed; barrier.cluster.wait; @first ld.shared::cluster.b32 r3, [r1];"
    ),
    "invalidated or overwritten": alone(f"@first st.shared.b32 [bar+4], 0; bar.sync 0; {WAIT}"),
    "an mbarrier for 0 arrivals": alone("@first mbarrier.init.shared.b64 [bar+8], 0;"),
    "an mbarrier that is not in shared memory": alone("mbarrier.arrive.b64 _, [out];"),
    "more arrivals than the 1": alone("@first mbarrier.arrive.shared.b64 _, [bar], 2;"),
    "3 phases of .* have ended with no wait between them": alone(
        f"setp.lt.u32 p, t, 3; @p mbarrier.arrive.shared.b64 _, [bar]; {WAIT}"
    ),
    "expects 0 bytes, and copies bring 16": alone(
        f"@first {LOAD} [tile], [in], 16, [bar]; @first mbarrier.arrive.shared.b64 _, [bar];"
    ),
    "a race at byte 8 of the shared array barriers": alone(
        "setp.eq.u32 p, t, 96; @p mbarrier.init.shared.b64 [bar+8], 128; "
        "mbarrier.arrive.shared.b64 _, [bar+8];"
    ),
    "a bulk copy of 24 bytes": alone(f"@first {LOAD} [tile], [in], 24, [bar];"),
    "a bulk copy reads at an address that is no multiple of 16": alone(
        f"@first {LOAD} [tile], [in+8], 16, [bar];"
    ),
    "a bulk copy writes 32 bytes at byte 45040 .* past its end": alone(
        f"@first {LOAD} [tile+45040], [in], 32, [bar];"
    ),
    "it does not come after a wait for phase 0": alone(
        f"{expect(16)} @first {LOAD} [tile], [in+9008], 16, [bar];"
    ),
    "reads it while the copy .* may still be writing it": alone(OWN_COPY),
    "wait_group for that, without .read": alone(
        "@first cp.async.bulk.global.shared::cta.bulk_group [out], [tile], 16;"
        "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0; @first ld.global.b32 r0, [out];"
    ),
    "a tensor copy writes at an address that is no multiple of 128": tile_load(MAP, (0, 0), 64),
    "from element 4 of a row": tile_load(MAP, (4, 0)),
    "a tensor map that has a size of 0": changed(
        next(own for own in PROGRAMS if own.title == "changed map"), "1, 5", "1, 0"
    ),
    "a coordinate below zero": tile_store(MAP, (0, -1)),
    "it has 2 axes, and the copy has 1": tile_load(MAP, (0,)),
    "an invalid tensor map: its box has 0 elements": alone(load_text(MAP, (0, 0))),
    "a tensor map in local or shared memory": alone(
        "cvta.shared.u64 a, tiles;" + load_text(MAP, (0, 0), through="a")
    ),
    "on a type of element that it does not take": tile_store(MAP, (0, 0), operation="add"),
    "a multicast to the blocks 0x5 of a cluster that has 2": in_pairs(
        f"@first {LOAD}.multicast::cluster [tile], [in], 16, [bar], 5;"
    ),
    "a copy whose mbarrier is in another block": in_pairs(f"@first {LOAD} [r1], [in], 16, [bar];"),
    "which reaches only its own block's": in_pairs("ld.shared.b32 r3, [r1];"),
    "an address of rank 2, in a cluster of 2": in_pairs(
        "mapa.shared::cluster.u32 r1, tile, 2; ld.shared::cluster.b32 r3, [r1];"
    ),
    r"a race at byte 0 of the shared array tiles .* in block \(1, 0, 0\)": in_pairs(
        "@first ld.shared::cluster.b32 r3, [r1]; @first st.shared.b32 [tile], t;"
    ),
    r"of block \(1, 0, 0\) at [^,]+ has not waited for its copy": in_pairs(
        "{ .reg .pred copies, reads; setp.eq.and.u32 copies, rank, 1, first;"
        "setp.eq.and.u32 reads, rank, 0, first;"
        "@copies cp.async.cg.shared.global [tile], [in+9008], 16;"
        "barrier.cluster.arrive; barrier.cluster.wait;"
        "@reads ld.shared::cluster.b32 r3, [r1]; barrier.cluster.arrive; barrier.cluster.wait; }"
    ),
    "a second arrival at the cluster's barrier": in_pairs("barrier.cluster.arrive;"),
    "a deadlock.* waits for all threads of the cluster": in_pairs("barrier.cluster.wait;"),
    "its cluster has 16 blocks, and may have 1 to 8": Program("", "", blocks=(8,) * 16, cluster=(16, 1, 1)),
    "is no multiple of its cluster": Program("", "", blocks=(8,) * 3, cluster=(2, 1, 1)),
    "a matrix descriptor that reaches .* past the end of the shared array tiles": changed(
        PRODUCT, "tile, 10240", "tile, 44032"
    ),
    "whose descriptors or scale-d differ": changed(PRODUCT, "setp.ne.u32 p, 1, 0", "setp.lt.u32 p, t, 64"),
    "a deadlock.* waits for the other warps of its warpgroup": changed(
        PRODUCT, "wgmma.fence", "setp.lt.u32 first, t, 32; @first ret; wgmma.fence"
    ),
    "a sparse product whose metadata": changed(
        product_program("f16", "f16", "f32", selector=0), "wgmma.fence", "mov.b32 r4, 0; wgmma.fence"
    ),
    "the value stored .* depends on unwritten memory.*fresh": replace(
        PRODUCT, text=FRESH + PRODUCT.text.replace("tile, 10240", "r130, 0")
    ),
}
LACKING = {
    "lacks Blackwell's instructions, such as tcgen05.fence": alone("tcgen05.fence::before_thread_sync;"),
    "lacks the instruction cp.async.bulk.tensor.3d.*im2col": changed(
        tile_load(MAP, (0, 0, 0)), ".tile.", ".im2col."
    ),
}
SOUND = [
    alone(f"@first st.shared.b32 [tile], t; {START_LOAD} {WAIT}"),
    alone(f"{OWN_COPY} bar.sync 0; @first mbarrier.arrive.shared.b64 _, [bar]; {WAIT}"),
    alone(f"{OWN_COPY} cp.async.wait_all;"),
    alone(f"@first cp.async.bulk.global.shared::cta.bulk_group [out], [tile], 16; {WAIT_FOR_STORE}"),
]


def emulated(folder, programs):
    (folder / "programs").write_bytes(pickle.dumps(programs))
    command = (BUILD / "conformance-emulate", sys.executable, "-B", "-c", RUN, folder / "programs")
    return attempt(*command, cwd=Path(__file__).parent)


@pytest.mark.parametrize("finding", [*MISUSES, *LACKING])
def test_a_misuse_is_named(tmp_path, finding):
    done = emulated(tmp_path, [(MISUSES | LACKING)[finding]])
    assert done.returncode == (2 if finding in LACKING else 1) and re.search(finding, done.stderr), (
        done.stderr
    )


def test_sound_programs_have_no_finding(tmp_path):
    done = emulated(tmp_path, PROGRAMS + SOUND)
    assert (done.returncode, done.stderr) == (0, "")
