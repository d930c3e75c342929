"""The interpreter gives what a GPU gave, for every form of instruction."""

import re
from pathlib import Path

import ml_dtypes
import numpy as np
import programs
import pytest
from forms import FORMS
from hopper_forms import MAPS_TO_ENCODE, PROGRAMS
from operands import bits_of, parts_of
from runtime import Runtime
from vectors import module_text, name_of, operands_of, run_form

from support.paths import BUILD

LIBRARY = BUILD / "ptx" / "libconformance-ptx.so"
TYPES = {"f64": np.float64, "f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}


@pytest.fixture(scope="module")
def runtime():
    return Runtime(LIBRARY, module_text().encode())


@pytest.fixture(scope="module")
def recorded():
    with np.load(Path(__file__).with_name("hopper.npz")) as file:
        return dict(file)


def numbers_in(row, kind):
    element, count = parts_of(kind)
    with np.errstate(invalid="ignore"):
        return (
            row.astype(f"<u{bits_of(kind) // 8}").view(TYPES[element]).astype(np.float64).reshape(-1, count)
        )


def documented_error(opcode, kind, x, result):
    """The largest error that the PTX manual gives, with half a unit for the interpreter's own rounding."""
    name, element = opcode.split(".")[0], parts_of(kind)[0]
    limits = ml_dtypes.finfo(TYPES[element])
    size = np.abs(result)
    unit = np.maximum(size * float(limits.eps), float(limits.smallest_subnormal))
    if element == "f64":
        return size * 2.0**-19 if ".ftz" in opcode else 2 * unit
    if name == "tanh":
        return {"f32": size * 2.0**-11, "f16": 2**-10.987, "bf16": 2.0**-8}[element] + unit / 2
    if name in ("sin", "cos"):
        # It is specified up to 100 pi, and the result must be a sine beyond.
        return np.select([np.abs(x) <= 2 * np.pi, np.abs(x) <= 100 * np.pi], [2**-20.5, 2**-14.7], 2)
    if name == "lg2":
        return np.where((x > 0.5) & (x < 2), 2.0**-22, size * 2.0**-22) + unit / 2
    return 2.5 * unit if element == "f32" else 1.5 * unit


@pytest.mark.parametrize("form", FORMS, ids=lambda form: form.text[:60])
def test_a_form_agrees_with_the_gpu(runtime, recorded, form):
    names, rows = recorded["names"], recorded["rows"]
    expected, actual = rows[names == name_of(form)], run_form(runtime, form)
    assert len(expected) == len(actual) > 0, "record the vectors again"
    agrees = expected == actual
    opcode = form.text.split()[0]
    if ".approx" in opcode or ".full" in opcode:
        (kind,) = form.outputs
        x, theirs, ours = (numbers_in(row[0], kind) for row in (operands_of(form), expected, actual))
        with np.errstate(invalid="ignore", over="ignore"):
            is_near = np.isfinite(ours) & (np.abs(theirs - ours) <= documented_error(opcode, kind, x, ours))
        # These are truncated, which a bound notices far sooner than their documented error.
        if parts_of(kind)[0] in ("f16", "bf16"):
            assert ((theirs == ours) | np.isnan(theirs)).mean() > 0.98
        agrees = (is_near | (theirs == ours) | (np.isnan(theirs) & np.isnan(ours))).all(axis=1)[None]
    wrong = [
        f"{[hex(value) for value in operands_of(form)[:, lane]]}: "
        f"{actual[i, lane]:#x}, not {expected[i, lane]:#x}"
        for i, lane in np.argwhere(~agrees)[:4]
    ]
    assert not wrong


def test_a_warp_that_lacks_a_lane_gives_the_same(runtime):
    """Only whole warps run compiled code."""
    forms = [own for own in FORMS if not re.search(r"sync|bar|activemask|\[", own.text)]
    for form in forms:
        whole, part = (run_form(runtime, form, own).reshape(-1, 32)[:, :31] for own in (32, 31))
        assert (whole == part).all(), form.text
    assert len(forms) > len(FORMS) / 2


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.title)
def test_a_program_of_hopper_agrees_with_the_gpu(recorded, program):
    assert program.name in recorded, "record the vectors again"
    output = programs.run(Runtime(LIBRARY, programs.module_text([program]).encode()), program)
    assert np.flatnonzero(programs.checksums(output) != recorded[program.name]).tolist() == []


def test_the_same_tensor_maps_are_refused(runtime, recorded):
    statuses = [programs.encode(runtime, own, runtime.put("in", b""))[0] for own in MAPS_TO_ENCODE]
    assert statuses == recorded["statuses"].tolist()
    assert 0 < statuses.count(0) < len(statuses)
