"""What was written or built for the first release works with this one. Never edit tests/stored/."""

import shutil

import pytest
from conftest import BUILD, NUMPY_GATED_ADD, ROOT, attempt, build_project, gated_add_case, python_with, shell

FIRST_RELEASE = "d5003d8"
EXAMPLES = ROOT / "tests/stored/examples_1"
FLAGS = ["-std=c++20", "-ffp-contract=off", "-fno-strict-aliasing", "-fno-tree-ter", "-fPIC", "-shared"]


@pytest.fixture(scope="module")
def first_release(tmp_path_factory):
    """Its headers and its reference library's sources."""
    folder = tmp_path_factory.mktemp("first_release")
    command = ["git", "-C", ROOT, "archive", "-o", folder / "all.tar", FIRST_RELEASE, "include", "reference"]
    if not shutil.which("git") or attempt(*command).returncode != 0:
        pytest.skip("this copy has no git history")
    shell("tar", "-xf", folder / "all.tar", "-C", folder)
    return folder


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    shell("cmake", "--install", BUILD, "--prefix", folder)
    return folder


def test_its_project_builds_against_this_release(prefix, tmp_path):
    build_project(EXAMPLES, tmp_path, prefix)
    output = shell("ctest", "--test-dir", tmp_path, "--output-on-failure")
    assert all(f"{name}.emulator ..." in output for name in ("gated_add", "swiglu"))


def test_its_reference_headers_are_still_installed(first_release, prefix):
    source = "".join(
        f'#include "reference/{file.name}"\n' for file in (first_release / "reference").glob("*.hpp")
    )
    folders = [f"-I{prefix}/include", f"-I{prefix}/include/conformance/internal", "-I/usr/include/eigen3"]
    shell("g++", "-std=c++20", "-fsyntax-only", *folders, "-xc++", "-", input=source)


def test_libraries_built_with_it_run(run, first_release, tmp_path):
    def build(name, *arguments):
        shell("g++", *FLAGS, f"-I{first_release}/include", *arguments, "-o", tmp_path / name)
        return tmp_path / name

    plugin = build("plugin.so", "-O2", "-xc++", EXAMPLES / "cuda_plugin.cu")
    assert run("--case", "gated_add", "--impl", plugin).code == 0

    sources = [EXAMPLES / "swiglu/reference.cpp", *(first_release / "reference").glob("*.cpp")]
    options = ["-fvisibility=hidden", "-Wl,-Bsymbolic", f"-I{first_release}", "-I/usr/include/eigen3"]
    libraries = ["--reference", build("reference.so", *options, *sources)]
    libraries += ["--impl", build("swiglu.so", "-O2", "-xc++", EXAMPLES / "swiglu/kernel.cu")]
    for cases in ([EXAMPLES / "swiglu/cases.json"], ["--explore", "100"]):
        result = run(*cases, *libraries)
        assert result.code == 0, result.out + result.err


def test_its_python_file_runs(run):
    arguments = ["--impl", EXAMPLES / "pytorch_operators.py", "--backend", "auto", "--tag", "model"]
    result = run(*arguments, python=python_with("torch"))
    assert result.code == 0, result.out + result.err


def test_a_helper_with_the_name_of_a_later_operator_is_not_taken_for_it(run, script, case_file):
    helper = "def layer_norm(x, weight, bias):\n    raise RuntimeError\n"
    impl = script(NUMPY_GATED_ADD + helper)
    result = run(case_file(gated_add_case()), "--backend", "cpu", "--impl", impl)
    assert (result.code, result.report["run"]["operators"]) == (0, ["gated_add"])
