"""What is a failure and what is not, how one is told, and how it is found again."""

import ctypes
import json
import shutil
import tempfile
import time

import conformance
import pytest
import torch
import triton
import triton.language as tl

from support.checks import cause_of, check_as_given, doubled, failed_checks, failure_of, times


def capped(x):
    return x.clamp(max=100) * 2


def test_a_failure_starts_with_its_cause_its_smallest_example_and_the_users_line():
    failure = failure_of(capped, doubled, torch.randn(8, 100), shrink=True, axes=None)
    lines = str(failure).splitlines()
    assert isinstance(failure, AssertionError)
    assert lines[0].startswith("wrong values (values): 1 of 1 elements of output")
    assert lines[1].startswith("  brought on by values ")
    assert lines[2].startswith("  smallest example: x = float32[1, 1] of ")
    assert any(line.endswith(": def capped(x):") for line in lines)
    assert len(lines) <= 14 and str(failure.folder) not in "".join(lines[:-1])
    for name in ("shrunk.json", "cases.json"):
        assert cause_of(capped, doubled, torch.randn(8, 100), cases=failure.folder / name) == "values"
        report = check_as_given(doubled, doubled, torch.randn(8, 100), cases=[str(failure.folder / name)])
        assert report["summary"]["pass"] == 1
    shutil.rmtree(failure.folder)


def test_an_overrun_names_the_kernels_line_and_no_librarys():
    text = str(failure_of(lambda x: times(x, is_masked=False), doubled, torch.randn(100), backend="ptx"))
    assert text.startswith("an access outside a tensor (guard_pages): past the end of x")
    assert "else tl.load(x + place)" in text
    assert "site-packages" not in text and "python/conformance" not in text


def test_an_exception_names_the_users_line_and_keeps_what_was_printed(either_way):
    def kernel(x):
        print("about to look")
        return torch.cat([x, x[None]])

    text = str(failure_of(kernel, doubled, torch.randn(8)))
    assert "RuntimeError" in text.splitlines()[0]
    assert ": return torch.cat([x, x[None]])" in text and "| about to look" in text


def test_shrinking_keeps_equal_sizes_equal():
    failure = failure_of(
        lambda a, b: a * b + 1,
        lambda a, b: a * b,
        (torch.randn(3, 16), torch.randn(3, 16)),
        shrink=True,
        axes=None,
    )
    assert "a = float32[1, 1] of 1; b = float32[1, 1] of 1" in str(failure)
    shutil.rmtree(failure.folder)


def crash():
    ctypes.string_at(0)


def hang():
    time.sleep(100)


@pytest.mark.parametrize(
    ("mishap", "check", "line"),
    [(crash, "crash", "ctypes.string_at(0)"), (hang, "timeout", "time.sleep(100)")],
)
def test_a_kernel_that_crashes_or_hangs_fails_its_own_case(mishap, check, line, either_way):
    def kernel(x):
        if x.isnan().any():
            mishap()
        return x * 2

    failure = failure_of(kernel, doubled, torch.randn(8), backend="cpu", timeout=1)
    assert failed_checks(failure.report) == {check}
    assert failure.report["summary"]["fail"] == 1
    assert f": {line}" in str(failure)
    check_as_given(doubled, doubled, torch.randn(8), backend="cpu")


def test_a_hang_ends_the_check():
    report = failure_of(
        lambda x: hang(), doubled, torch.randn(8), timeout=0.1, shrink=True, backend="cpu"
    ).report
    assert (report["summary"]["fail"], report["summary"]["pass"]) == (1, 0)


def test_sizes_that_the_kernel_refuses_are_told_and_never_passed():
    def whole_vectors(x):
        assert len(x) % 8 == 0, "whole vectors only"
        return x * 2

    report = check_as_given(whole_vectors, doubled, torch.randn(16), axes={"x": ["n"]})
    assert report["run"]["domains"]["kernel"].startswith("n 8 to 4,104, a multiple of 8 (others refused);")
    with pytest.raises(conformance.CheckError, match="whole vectors only"):
        check_as_given(whole_vectors, doubled, torch.randn(15))


def test_a_refusal_of_values_is_a_failure():
    def by_list(x):
        if max(x.tolist()) > 100:
            raise ValueError("too large")
        return x * 2

    def at_one_size(x):
        assert (x * (1 / 0.5 if len(x) != 17 else torch.inf)).isfinite().all() or len(x) != 17
        return x * 2

    assert cause_of(by_list, doubled, torch.randn(8)) == "launch"
    assert cause_of(at_one_size, doubled, torch.randn(8), axes={"x": ["n"]}, keep="x") == "launch"


def test_a_refusal_of_an_address_is_a_failure_unless_it_is_declared():
    def kernel(x):
        assert x.data_ptr() % 64 == 0
        return x * 2

    assert cause_of(kernel, doubled, torch.randn(5)) in ("alignment", "guard_pages")
    check_as_given(kernel, doubled, torch.randn(5), alignment=64)


@triton.jit
def through_float8(x, y):
    tl.store(y + tl.arange(0, 8), tl.load(x + tl.arange(0, 8)).to(tl.float8e4nv).to(tl.float32))


@triton.jit
def with_a_texture(x, y):
    code: tl.constexpr = "{ .reg .b64 t; txq.width.b32 $0, [t]; }"
    tl.store(
        y + tl.arange(0, 8),
        tl.inline_asm_elementwise(code, "=r,r", [tl.load(x + tl.arange(0, 8))], tl.float32, True, 1),
    )


def launching(kernel):
    def run(x):
        kernel[(1,)](x, y := torch.empty_like(x))
        return y

    return run


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        (launching(through_float8), "fp8e4nv"),
        (launching(with_a_texture), "interpreter cannot run it.*txq"),
        (lambda x: times(x).to_sparse().to_dense(), "lacks tensors that are not dense"),
    ],
)
def test_what_cannot_be_run_here_is_no_failure(kernel, cause):
    with pytest.raises(conformance.CheckError, match=f"(?s){cause}"):
        check_as_given(kernel, doubled, torch.randn(8), backend="ptx", arch="sm_80")


def test_a_failure_is_tried_first_with_its_values_until_it_is_mended():
    def check(x, bad):
        return check_as_given(lambda x: (x * 2).masked_fill(x == bad, 0), doubled, x, shrink=False)

    def first_case(x, bad):
        with pytest.raises(conformance.Failure) as raised:
            check(x, bad)
        shutil.rmtree(raised.value.folder)
        return raised.value.report["cases"][0]["id"]

    assert first_case(torch.full((4,), 0.375 / 16), 0.375) == "kernel/example"
    assert first_case(torch.randn(4), 0.375) == "kernel/large/again"
    assert check(torch.randn(4), torch.nan)["cases"][0]["id"] == "kernel/large/again"
    assert check(torch.randn(4), 0.375)["cases"][0]["id"] == "kernel/example"


def test_a_pass_writes_nothing_and_a_failure_survives_a_disk_that_takes_nothing(
    tmp_path, monkeypatch, either_way
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    check_as_given(doubled, doubled, torch.randn(100))
    assert not list(tmp_path.iterdir())
    monkeypatch.setenv("XDG_CACHE_HOME", "/dev/null")
    monkeypatch.setattr(tempfile, "tempdir", "/dev/null")
    with pytest.raises(conformance.Failure, match=r"(?s)wrong values.*could not be saved"):
        check_as_given(capped, doubled, torch.randn(8))


def test_a_stored_case_is_run_whole(tmp_path):
    def step(p):
        p.data.mul_(2)
        return p + 1

    def stored(name, **members):
        case = {
            "name": name,
            "inputs": {"p": {"dtype": "float32", "shape": [2], "values": [1, 2]}},
            **members,
        }
        (tmp_path / f"{name}.json").write_text(json.dumps({"format": 1, "op": "kernel", "cases": [case]}))
        return tmp_path / f"{name}.json"

    files = [
        stored("listed", outputs={"output": {}}),
        stored("expecting", expected={"p_after": {"values": [2, 4]}}),
    ]
    assert check_as_given(step, step, torch.randn(8), cases=files)["summary"]["pass"] == 2
    assert cause_of(lambda p: p * 2 + 1, step, torch.randn(8), cases=files[0]) == "values"
    assert (
        cause_of(step, step, torch.randn(8), cases=stored("wrong", expected={"output": {"values": [0, 0]}}))
        == "expected"
    )
