"""Kernels that are reached through an extension, torch.ops or ctypes are checked like any other."""

import ctypes
import ctypes.util
import importlib

import conformance
import pytest
import torch
from torch.utils.cpp_extension import load_inline

from support.checks import check_as_given, doubled, failed_checks, failure_of

EXTENSION = """
#include <pybind11/pybind11.h>
namespace py = pybind11;
PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  module.def("right", [](py::object x) { return x + x; });
  module.def("wrong", [](py::object x) { return x + x + x; });
}
"""
LIBRARY = """
#include <ATen/core/Tensor.h>
#include <torch/library.h>
TORCH_LIBRARY(compiled, library) {
  library.def("right", [](const at::Tensor& x) { return x.add(x); });
  library.def("wrong", [](const at::Tensor& x) { return x.add(x).add(x); });
}
"""
MODULE = """
import torch

@torch.library.custom_op("scripted::right", mutates_args=())
def right(x: torch.Tensor) -> torch.Tensor:
    return x + x

library = torch.library.Library("scripted", "FRAGMENT")
library.define("wrong(Tensor x) -> Tensor")
library.impl("wrong", lambda x: x + x + x, "CompositeExplicitAutograd")
"""


def assert_told_apart(right, wrong):
    example = torch.randn(8, 16)
    report = check_as_given(right, doubled, example)
    assert {case["status"] for case in report["cases"]} == {"pass"}
    assert "values" in failed_checks(failure_of(wrong, doubled, example).report)


def build(folders, name, source, **options):
    folder = str(folders.mktemp(name))
    return load_inline(name, source, build_directory=folder, no_implicit_headers=True, **options)


def test_functions_of_an_extension(tmp_path_factory, sent):
    extension = build(tmp_path_factory, "extension", EXTENSION)
    assert_told_apart(extension.right, extension.wrong)
    assert_told_apart(lambda x: extension.right(x), lambda x: extension.wrong(x))


def test_an_extension_that_has_cuda_kernels_and_launches_none_is_not_judged(tmp_path_factory):
    as_from_nvcc = '__attribute__((used, section(".nvFatBinSegment"))) static int kernels = 1;'
    kernel = build(tmp_path_factory, "with_cuda", EXTENSION + as_from_nvcc).right
    for backend in ["ptx"] if torch.cuda.is_available() else ["ptx", "auto"]:
        with pytest.raises(conformance.CheckError, match=r"with_cuda\.so, but the example launched no"):
            check_as_given(kernel, doubled, torch.randn(8), backend=backend)
    assert check_as_given(kernel, doubled, torch.randn(8), backend="cpu")["run"]["backend"] == "cpu"


def test_operators_of_a_compiled_library(tmp_path_factory, sent):
    build(tmp_path_factory, "library", LIBRARY, is_python_module=False)
    assert_told_apart(lambda x: torch.ops.compiled.right(x), lambda x: torch.ops.compiled.wrong(x))
    assert_told_apart(torch.ops.compiled.right, torch.ops.compiled.wrong.default)


def test_operators_that_an_import_registers(tmp_path, monkeypatch, sent):
    (tmp_path / "scripted_operators.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("scripted_operators")
    space = torch.ops.scripted
    assert_told_apart(lambda x: torch.ops.scripted.right(x), lambda x: space.wrong(x))
    assert_told_apart(module.right, space.wrong)


def test_an_operator_that_no_import_registers_is_named(sent):
    @torch.library.custom_op("local::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return x + x

    with pytest.raises(conformance.CheckError, match=r"no module registers torch\.ops\.local\.twice"):
        check_as_given(twice, doubled, torch.randn(8))


def test_a_ctypes_library_that_cannot_be_sent_is_named(sent):
    library = ctypes.CDLL(ctypes.util.find_library("m"))
    with pytest.raises(conformance.CheckError, match=r"kernel cannot be sent.*ctypes library libm"):
        check_as_given(lambda x: library and x * 2, doubled, torch.randn(8))


def test_a_fork_needs_nothing_to_be_sent():
    library = ctypes.CDLL(ctypes.util.find_library("m"))

    @torch.library.custom_op("forked::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return library and x + x

    if torch.cuda.is_available():
        with pytest.raises(conformance.CheckError, match="cannot be sent"):
            check_as_given(twice, doubled, torch.randn(8))
    else:
        assert_told_apart(twice, lambda x: twice(x) + x)
