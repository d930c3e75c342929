"""For the tests of conformance.check, which run on a GPU if there is one."""

import os
import shutil
import sys

import conformance
import pytest
import torch
import triton
import triton.language as tl

from support.commands import attempt
from support.paths import BUILD, ROOT

HAS_GPU = torch.cuda.is_available()
# Where a kernel's own tensors lie.
DEVICE = "cuda" if HAS_GPU else "cpu"


# For a test whose subject is not what varies by default, and for one whose subject is.
AS_GIVEN = {"axes": {}, "strides": False, "backward": False}
DEFAULTS = {"axes": None, "strides": True, "backward": None}


def check_as_given(kernel, reference, example, **options):
    """With the example's sizes and layouts, and no gradients, unless the options say otherwise."""
    return conformance.check(kernel, reference, example, **(AS_GIVEN | options))


def failure_of(kernel, reference, example, shrink=False, **options):
    with pytest.raises(conformance.Failure) as raised:
        check_as_given(kernel, reference, example, shrink=shrink, **options)
    if not shrink:
        shutil.rmtree(raised.value.folder)
    return raised.value


def hunted(kernel, reference, example, **options):
    return failure_of(kernel, reference, example, **(DEFAULTS | options))


def domain_of(*arguments, **options):
    return conformance.check(*arguments, **options)["run"]["domains"]["kernel"]


def failed_checks(report):
    return {
        check["name"] for case in report["cases"] for check in case["checks"] if check["status"] == "fail"
    }


def failed_cases(failure):
    return [case["id"] for case in failure.report["cases"] if case["status"] == "fail"]


def as_tf32(x):
    return ((x.contiguous().view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)


def cause_of(*arguments, **options):
    """The check that the failure starts with."""
    return failure_of(*arguments, **options).report["causes"][0]["check"]


def checks_of_example(report):
    cases = [
        case for case in report["cases"] if case["id"] in ("kernel/example", "kernel/example/in_a_graph")
    ]
    return {check["name"]: check for case in reversed(cases) for check in case["checks"]}


def environment_in(folder):
    """For a process of a user's, which leaves its temporary files in the folder."""
    own = {
        "PYTHONPATH": f"{ROOT}/python:{ROOT}/tests",
        "CONFORMANCE_PYTHON": sys.executable,
        "TMPDIR": str(folder),
    }
    return os.environ | own | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "CONFORMANCE_BUILD_DIR": str(BUILD)}


def run_in(folder, *command):
    return attempt(*command, cwd=folder, env=environment_in(folder))


PYTEST = (sys.executable, "-m", "pytest", "-p", "conformance.pytest_plugin", "-p", "xdist.plugin")


def doubled(x):
    return x * 2


@triton.jit
def times_kernel(x, y, count, FACTOR: tl.constexpr, IS_MASKED: tl.constexpr):
    place = tl.program_id(0) * 64 + tl.arange(0, 64)
    value = tl.load(x + place, mask=place < count) if IS_MASKED else tl.load(x + place)
    tl.store(y + place, value * FACTOR, mask=place < count)


def times(x, factor=2, is_masked=True):
    """It takes x for dense."""
    y = x.new_empty(x.shape)
    times_kernel[(triton.cdiv(x.numel(), 64),)](x, y, x.numel(), factor, is_masked)
    return y
