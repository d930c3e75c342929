"""The quick ways to check a launch find what the full search does, on any number of cores."""

import itertools
import pickle
import random
import re
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from programs import HEADER
from runtime import BUFFER_BYTES

from support.commands import attempt
from support.paths import BUILD

BLOCKS, THREADS, SPAN = 24, 96, 16
RUN = f"""
import contextlib, hashlib, pickle, sys, numpy, runtime
text, count = pickle.loads(open(sys.argv[1], "rb").read())
own = runtime.Runtime("libconformance-ptx.so", text.encode())
start = numpy.arange({BLOCKS * THREADS * SPAN}, dtype=numpy.uint32)
for number in range(count):
    with contextlib.suppress(RuntimeError):
        own.launch(f"k{{number}}", {BLOCKS}, {THREADS}, [own.put(name, start) for name in "abc"])
        print([hashlib.md5(own.get(name, start)).hexdigest() for name in "abc"])
"""
FRAME = f"""
.visible .entry k{{number}}(.param .u64 first, .param .u64 second, .param .u64 third) {{{{
  .reg .pred p; .reg .b32 t, block, own, i, sum, v<4>; .reg .b64 a, b, c, at;
  .shared .align 16 .b8 tile[{THREADS * SPAN * 2}];
  mov.u32 t, %tid.x; mov.u32 block, %ctaid.x; mad.lo.u32 own, block, {THREADS}, t; mov.u32 sum, 0;
  ld.param.u64 a, [first]; ld.param.u64 b, [second]; ld.param.u64 c, [third];
  mov.u32 i, tile; mad.lo.u32 i, t, {2 * SPAN}, i;
  st.shared.v4.b32 [i], {{{{t, t, t, t}}}}; st.shared.v4.b32 [i+16], {{{{t, t, t, t}}}}; bar.sync 0;
{{steps}}
  mad.wide.u32 at, own, 4, c; st.global.b32 [at], sum;
  setp.eq.u32 p, t, 1000; @!p ret;
{{dead_code}}
AGAIN: bra AGAIN;
}}}}
"""
FUNCTIONS = """
.extern .func (.param .b32 z) vprintf(.param .b64 x, .param .b64 y);
.func (.param .b32 held) from_local_array(.param .b32 writes) {
  .reg .pred p; .reg .b32 v; .local .align 4 .b8 array[8];
  ld.param.b32 v, [writes]; setp.ne.u32 p, v, 0; @p st.local.b32 [array], v;
  ld.local.b32 v, [array]; st.param.b32 [held], v; ret;
}
"""
# A kernel that may print cannot be run twice, and so gets the full search at once.
MAY_PRINT = "{ .param .b64 x; .param .b64 y; .param .b32 z; call.uni (z), vprintf, (x, y); }"


@dataclass(frozen=True)
class Step:
    """Thread t takes the element (t ^ flip) >> alike, from `half` of a shared array or of a block's part."""

    space: str
    use: str
    bytes: int = 4
    flip: int = 0
    alike: int = 0
    half: int = 0
    lanes: range = range(THREADS)
    # Of the part of a global array.
    other_block: int = 0
    only_last_block: bool = False

    def text(self, number):
        if self.use == "barrier":
            return "bar.sync 0;"
        lines = [f"setp.lt.u32 p, t, {self.lanes.stop}; setp.ge.and.u32 p, t, {self.lanes.start}, p;"]
        lines += [f"xor.b32 i, t, {self.flip}; shr.u32 i, i, {self.alike};"]
        lines += [f"setp.eq.and.u32 p, block, {BLOCKS - 1}, p;"] * self.only_last_block
        lines += [f"mul.lo.u32 i, i, {self.bytes}; add.u32 i, i, {self.half * THREADS * SPAN};"]
        if self.space == "tile":
            space, address = "shared", "[i]"
            lines += ["mov.u32 v0, tile; add.u32 i, i, v0;"]
        else:
            space, address = "global", "[at]"
            lines += [f"xor.b32 v0, block, {self.other_block}; mad.lo.u32 i, v0, {2 * THREADS * SPAN}, i;"]
            lines += [f"mad.wide.u32 at, i, 1, {self.space};"]
        words = self.bytes // 4
        kind, values = f"{f'.v{words}' * (words > 1)}.b32", f"{{{', '.join(f'v{i}' for i in range(words))}}}"
        # No two stores have one value, and each depends on what its thread has read.
        fresh = f"and.b32 v0, sum, 255; mad.lo.u32 v0, own, 256, v0; or.b32 v0, v0, {number + 1 << 24};"
        fresh += "mov.b32 v1, v0; mov.b32 v2, v0; mov.b32 v3, v0;"
        uses = {
            "read": f"mov.b32 v0, 0; @p ld.{space}{kind} {values}, {address}; mad.lo.u32 sum, sum, 3, v0;",
            "write": f"{fresh} @p st.{space}{kind} {address}, {values};",
            "add": f"@p red.{space}.add.u32 {address}, 1;",
        }
        return " ".join([*lines, uses[self.use]])

    def places(self):
        """The word, block and thread of each of its accesses."""
        blocks = [BLOCKS - 1] if self.only_last_block else range(BLOCKS)
        block, t, word = np.meshgrid(blocks, self.lanes, range(self.bytes // 4))
        start = (block ^ self.other_block) * 2 * THREADS * SPAN + self.half * THREADS * SPAN
        return ((start + ((t ^ self.flip) >> self.alike) * self.bytes) // 4 + word).flat, block.flat, t.flat


def drawn(dice):
    steps = []
    for _ in range(dice.randint(2, 7)):
        space = dice.choice(["tile", "tile", "a", "b"])
        use = dice.choice(["read"] * 5 + ["write"] * 4 + ["add", "barrier", "barrier"])
        usual = Step(space, use, half=dice.randrange(2))
        changes = {
            "bytes": dice.choice([8, 16]) if use != "add" else 4,
            "flip": dice.choice([1, 8, 31]),
            "alike": dice.choice([1, 3, 5]),
            "lanes": range(*sorted(dice.sample(range(THREADS + 1), 2))),
            "other_block": int(space != "tile"),
            "only_last_block": True,
        }
        steps.append(replace(usual, **{name: own for name, own in changes.items() if dice.random() < 0.15}))
    return steps


def has_race(steps):
    earlier, phase = {}, 0
    for step in steps:
        phase += step.use == "barrier"
        for word, block, t in zip(*step.places(), strict=True) if step.use != "barrier" else ():
            others = earlier.setdefault((step.space, word), [])
            for use, other_block, other_t, other_phase in others:
                is_ordered = other_block == block and (other_t == t or other_phase < phase)
                if not is_ordered and (use != step.use or use == "write"):
                    return True
            others.append((step.use, block, t, phase))
    return False


def run(tmp_path, kernels, cores, dead_code="", *flags):
    text = HEADER + FUNCTIONS
    for number, steps in enumerate(kernels):
        lines = [own if isinstance(own, str) else own.text(i) for i, own in enumerate(steps)]
        text += FRAME.format(number=number, steps="\n".join(lines), dead_code=dead_code)
    (tmp_path / "kernels").write_bytes(pickle.dumps((text, len(kernels))))
    variables = [f"CONFORMANCE_EMULATE_THREADS={cores}", f"PYTHONPATH={Path(__file__).parent}"]
    command = ["env", *variables, sys.executable, "-c", RUN, tmp_path / "kernels"]
    done = attempt(BUILD / "conformance-emulate", "--timeout", "60", *flags, *command)
    return done.stdout, done.stderr


def test_random_kernels_give_the_same_values_and_findings_in_every_way(tmp_path):
    dice = random.Random(0)
    kernels = [drawn(dice) for _ in range(300)]
    values, findings = run(tmp_path, kernels, 1, MAY_PRINT)
    assert len(values.splitlines()) == len(kernels), findings
    for cores in (1, 5):
        assert run(tmp_path, kernels, cores) == (values, findings)
    racing = {int(number) for number in re.findall(r"a race at .*, in k(\d+)", findings)}
    # A plain write may follow its block's atomics, as when a counter is reset.
    plain = [number for number, steps in enumerate(kernels) if all(own.use != "add" for own in steps)]
    assert [number for number in plain if has_race(kernels[number]) != (number in racing)] == []
    assert 50 < len(racing) < 250


def test_a_write_meets_each_earlier_read_of_shared_memory(tmp_path):
    """The last warp to reach a barrier runs on first, so only its listed read can show the race."""
    dice, kernels = random.Random(0), []
    for _ in range(200):
        size, half, alike = dice.choice([4, 8, 16]), dice.randrange(2), dice.choice([0, 3])
        read = Step("tile", "read", size, dice.choice([0, 1, 8]), alike, half, range(64, 96))
        write = Step(
            "tile", "write", size, dice.randrange(48, 96), alike, half, range(1), only_last_block=True
        )
        kernels.append([read, write])
    racing = {int(own) for own in re.findall(r"a race at .*, in k(\d+)", run(tmp_path, kernels, 1)[1])}
    assert racing == {number for number, steps in enumerate(kernels) if has_race(steps)} and len(racing) > 40


@pytest.mark.parametrize("flags", [(), ("--fast",)])
def test_the_first_block_that_faults_is_named(tmp_path, flags):
    # The first of them comes to its fault last.
    slow = "mov.u32 i, 0; WAIT: add.u32 i, i, 1; setp.lt.u32 p, i, 99999; setp.eq.and.u32 p, block, 3, p;"
    steps = [slow + "@p bra WAIT; setp.ge.u32 p, block, 3; @p trap;", *[Step("a", "read")] * 3]
    assert re.findall(r"of block \(\d+", run(tmp_path, [steps], 4, "", *flags)[1]) == ["of block (3"]


def test_a_block_that_spins_on_a_plain_load_does_not_outlast_the_race(tmp_path):
    wait = "setp.eq.u32 p, block, 0; @p bra SET;"
    wait += "SPIN: ld.global.b32 i, [a]; setp.eq.u32 p, i, 0; @p bra SPIN; ret;"
    delay = "SET: mov.u32 i, 0; WAIT: add.u32 i, i, 1; setp.lt.u32 p, i, 99999; @p bra WAIT;"
    steps = [wait, delay, "setp.eq.u32 p, t, 0; @p st.global.b32 [a], 1;", *[Step("b", "read")] * 3]
    alone, spread = (run(tmp_path, [steps], cores) for cores in (1, 4))
    assert alone == spread and "a race" in alone[1] and "no end" not in alone[1]


@pytest.mark.parametrize("size", [4, 16])
@pytest.mark.parametrize("space", ["shared", "global"])
def test_an_access_that_has_been_dense_is_still_held_to_its_bounds(tmp_path, space, size):
    last_start = {"shared": 2 * THREADS * SPAN, "global": BUFFER_BYTES}[space] - THREADS * size
    values = "v4.b32 {v0, v1, v2, v3}" if size == 16 else "b32 v0"
    base = "mov.u64 b, tile;" if space == "shared" else ""

    def steps(start, of_last_lane=0):
        """Only its fourth turn starts there."""
        return [
            f"{base} mov.u32 sum, 0; TURN: setp.eq.u32 p, t, {THREADS - 1};",
            f"selp.s32 i, {start + of_last_lane}, {start}, p; setp.eq.u32 p, sum, 3; selp.s32 i, i, 0, p;",
            f"mad.lo.s32 i, t, {size}, i; cvt.s64.s32 at, i; add.s64 at, at, b; ld.{space}.{values}, [at];",
            "add.u32 sum, sum, 1; @!p bra TURN;",
        ]

    assert len(run(tmp_path, [steps(last_start)], 1)[0].splitlines()) == 1
    for wrong in (steps(last_start + size), steps(-size), steps(2), steps(last_start, size)):
        values_left, findings = run(tmp_path, [wrong], 1)
        assert not values_left and "of block (0, 0, 0)" in findings


@pytest.mark.parametrize(
    ("below", "index", "is_inside"),
    [(0, 1, True), (0, 1 << 30, False), (1 << 19, 1 << 17, True), (3 << 19, 3 << 17, True)],
)
def test_a_generic_pointer_to_shared_memory_does_not_wrap_round(tmp_path, below, index, is_inside):
    """The tile lies just above 2^20, so the last pointer is below zero until it gets its index."""
    start = f"mov.u32 i, tile; sub.u32 i, i, {below}; cvt.u64.u32 at, i; cvta.shared.u64 at, at;"
    values, findings = run(
        tmp_path, [[start, f"mov.u32 i, {index}; mad.wide.u32 at, i, 4, at; ld.b32 sum, [at];"]], 1
    )
    assert (bool(values), "far from every shared array" in findings) == (is_inside, not is_inside)


def test_two_lanes_that_copy_to_one_place_of_a_used_tile_race(tmp_path):
    def steps(place_of_lane_5):
        return [
            f"setp.eq.u32 p, t, 5; selp.u32 i, {place_of_lane_5}, t, p; mov.u32 v0, tile;",
            "mad.lo.u32 i, i, 16, v0; mad.wide.u32 at, t, 16, a; cp.async.cg.shared.global [i], [at], 16;",
            "cp.async.wait_all;",
        ]

    findings = run(tmp_path, [steps(5), steps(6), steps(30), steps(100)], 1)[1]
    assert set(re.findall(r"a race at .*, in k(\d+)", findings)) == {"1", "2"}


def test_no_block_sees_the_registers_of_another(tmp_path):
    steps = ["setp.eq.u32 p, block, 0; @p mov.u32 v3, 7; add.u32 sum, sum, v3;", *[Step("a", "read")] * 3]
    assert len({run(tmp_path, [steps], cores) for cores in (1, 4)}) == 1


def test_a_cleared_register_is_dropped_only_if_all_lanes_overwrite_it(tmp_path):
    loads = ("@p ld.global.b32 sum, [a+4];", "@p ld.global.b32 i, [a+4]; selp.b32 sum, i, 9, p;")
    kernels = [
        [f"setp.lt.u32 p, t, {lanes}; mov.b32 sum, 9;", load]
        for lanes, load in itertools.product((5, 96), loads)
    ]
    some, some_selected, every, every_selected = run(tmp_path, kernels, 1)[0].splitlines()
    assert some == some_selected != every == every_selected


def test_a_store_after_a_barrier_keeps_earlier_reads_for_other_blocks(tmp_path):
    def steps(load):
        first = f"{load}.b32 sum, [at]; bar.sync 0; st.relaxed.gpu.global.b32 [at], 99999; ret;"
        start = "mad.wide.u32 at, t, 4, a; setp.ne.u32 p, block, 0; @p bra OTHERS;"
        return [start, first, "OTHERS: red.global.add.u32 [at], 1;"]

    findings = run(tmp_path, [steps("ld.global"), steps("ld.relaxed.gpu.global")], 1)[1]
    assert re.findall(r"a race at .*, in k(\d+)", findings) == ["0"]


def test_a_call_does_not_inherit_the_local_memory_of_the_last(tmp_path):
    def call(writes):
        text = (
            f".param .b32 x; .param .b32 y; st.param.b32 [x], {writes}; call.uni (y), from_local_array, (x);"
        )
        return f"{{ {text} ld.param.b32 sum, [y]; }}"

    branch = "setp.gt.u32 p, sum, 0x7FFFFFFF; @p ret;"
    findings = run(tmp_path, [[call(1), call(0), branch], [call(0), call(1), branch]], 1)[1]
    assert re.findall(r"local memory.*, in k(\d+)", findings) == ["0"], findings
