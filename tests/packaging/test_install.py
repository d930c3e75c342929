"""An installed copy works wherever it is put, and another project can test its kernels with it."""

import json
import re
import shutil
import tarfile
from pathlib import Path

import pytest

from support.building import build_project
from support.commands import attempt, python_with, shell, statuses
from support.paths import BUILD
from support.samples import CUDA_GATED_ADD, gated_add_case


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    shell("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here")


@pytest.fixture(scope="module")
def examples(prefix):
    source = shutil.copytree(prefix / "share/conformance/examples", prefix.parent / "mine")
    build_project(source, source / "build", prefix)
    return source


def test_it_uses_its_own_cases_and_python_files(prefix):
    case = {"name": "only_here", "inputs": {"X": {"dtype": "float32", "shape": [1], "values": [1]}}}
    (prefix / "share/conformance/cases/extra.json").write_text(
        json.dumps({"format": 1, "op": "sigmoid", "cases": [case]})
    )
    impl = prefix.parent / "where.py"
    impl.write_text("DEVICE = 'cpu'\nimport conformance\nraise RuntimeError(conformance.__file__)")
    command = [prefix / "bin/conformance-run", "--case", "sigmoid/only_here"]
    assert "1 passed" in shell(*command)
    assert str(prefix) in attempt(*command, "--impl", impl).stderr


def test_pytorch_example_runs(prefix):
    impl = prefix / "share/conformance/examples/pytorch_operators.py"
    path = {"PATH": str(Path(python_with("torch")).parent)}
    assert "0 failed" in shell(
        prefix / "bin/conformance-run", "--impl", impl, "--case", "gated_add/model", env=path
    )


def test_examples_pass_under_ctest(examples):
    output = shell("ctest", "--test-dir", examples / "build", "--output-on-failure")
    assert all(f"{name}.emulator ..." in output for name in ("gated_add", "swiglu"))


@pytest.mark.skipif(not (BUILD / "ptx/builtin.so").exists(), reason="this build has no CUDA backend")
def test_plain_cuda_is_tested_with_no_gpu(prefix, case_file, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text("""cmake_minimum_required(VERSION 3.22)
project(mine LANGUAGES CXX)
enable_testing()
find_package(conformance REQUIRED)
conformance_add_kernel_test(right PLAIN_CUDA SOURCES plain.cu ARGS right.json)
conformance_add_kernel_test(wrong PLAIN_CUDA SOURCES plain.cu ARGS wrong.json)""")
    (tmp_path / "plain.cu").write_text(CUDA_GATED_ADD)
    for name, width in (("right", 8), ("wrong", 10)):
        case_file(gated_add_case(name, width), name=f"{name}.json")
    build_project(tmp_path, tmp_path / "build", prefix)
    command = ["ctest", "--test-dir", tmp_path / "build", "--output-on-failure", "-L", "ptx"]
    output = attempt(*command).stdout
    assert re.search(r"right\.ptx \.+ +Passed", output) and re.search(r"wrong\.ptx \.+\*+Failed", output)
    assert "plain.cu:9" in output


def test_outside_operator_can_be_explored(run, examples):
    libraries = [
        "--reference",
        examples / "build/swiglu_reference.so",
        "--impl",
        examples / "build/swiglu_emulator.so",
    ]
    result = run("--explore", "300", *libraries)
    assert result.report["summary"]["pass"] == 300, result.out
    assert 20 < sum("rejection" in case["tags"] for case in result.report["cases"]) < 150


def test_outside_operator_fails_a_wrong_python_kernel(run, examples, tmp_path):
    impl = tmp_path / "no_alpha.py"
    impl.write_text(
        "import numpy as np\nDEVICE = 'cpu'\ndef swiglu(inputs, outputs, attrs):\n"
        "    gate, up = np.asarray(inputs['gate']), np.asarray(inputs['up'])\n"
        "    np.asarray(outputs['Y'])[...] = gate / (1 + np.exp(-gate)) * up\n"
    )
    reference = ["--reference", examples / "build/swiglu_reference.so"]
    result = run(examples / "swiglu/cases.json", *reference, "--impl", impl, "--case", "*/random/T=float32*")
    assert statuses(result) == ["pass", "fail"]
    assert "--reference" in result.report["cases"][1]["reproduce"]


@pytest.mark.parametrize(
    ("flag", "library", "cause"),
    [
        ("--reference", "absent.so", "No such file"),
        ("--reference", "swiglu_emulator.so", "does not export conformance_reference"),
        ("--impl", "swiglu_reference.so", "does not export conformance_plugin"),
        ("--impl", "swiglu_emulator.so", 'unknown operator: "swiglu"'),
    ],
)
def test_wrong_library_stops_the_run(run, examples, flag, library, cause):
    result = run("--case", "add/empty", flag, examples / "build" / library)
    assert result.code == 2
    assert cause in result.err


@pytest.mark.skipif(not shutil.which("dpkg-shlibdeps"), reason="a .deb needs dpkg-dev")
@pytest.mark.slow
def test_packages_hold_a_working_copy(tmp_path):
    shell("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path)
    (deb,), (tarball,) = tmp_path.glob("*.deb"), tmp_path.glob("*.tar.gz")
    assert "libfmt" in shell("dpkg-deb", "--field", deb, "Depends")
    shell("dpkg-deb", "--extract", deb, tmp_path / "deb")
    assert "0 failed" in shell(tmp_path / "deb/usr/bin/conformance-run", "--case", "add/empty")
    with tarfile.open(tarball) as archive:
        assert any(name.endswith("lib/conformance/conformance-worker.so") for name in archive.getnames())


@pytest.fixture
def edited_reference(prefix, examples, tmp_path):
    """Builds the example's reference with `addition` put before the text `place`."""

    def build(place, addition):
        source = (examples / "swiglu/reference.cpp").read_text()
        (tmp_path / "reference.cpp").write_text(source.replace(place, addition + place))
        (tmp_path / "CMakeLists.txt").write_text(
            "cmake_minimum_required(VERSION 3.22)\nproject(p CXX)\nfind_package(conformance REQUIRED)\n"
            "conformance_add_reference(edited reference.cpp)"
        )
        build_project(tmp_path, tmp_path, prefix)
        return ["--reference", tmp_path / "edited.so", "--impl", examples / "build/swiglu_emulator.so"]

    return build


@pytest.mark.parametrize(
    ("hook", "override"),
    [
        (
            "chains",
            'std::vector<Chain> chains(const Call& call) const override { call.input("up"); return {}; }',
        ),
        (
            "fields",
            "std::vector<Field> fields(const Call&, const std::string&) const override { return {}; }",
        ),
    ],
)
@pytest.mark.sampled(2)
def test_hook_that_the_abi_does_not_carry_is_an_error(run, examples, edited_reference, hook, override):
    result = run(examples / "swiglu/cases.json", *edited_reference(" private:", override))
    assert result.code == 2 and f"swiglu overrides {hook}" in result.err


def test_error_of_a_reference_is_not_the_kernels(run, edited_reference, case_file):
    stumbles = (
        'if (gate.size() == 3) throw std::runtime_error("stumbled"); if (gate.size() == 5) std::abort();'
    )
    libraries = edited_reference('    evaluation.expect("Y"', stumbles)
    tensor = {"dtype": "float32", "shape": ["$n"], "fill": {"uniform": [-1, 1]}}
    case = {"name": "n", "matrix": {"n": [3, 5, 1]}, "inputs": {"gate": tensor, "up": tensor}}
    result = run(case_file(case, op="swiglu"), *libraries)
    assert (result.code, statuses(result)) == (2, ["skip", "skip", "pass"])
    assert "not the implementation" in result.report["cases"][1]["message"]


NUMPY_PROJECTION = """
import numpy as np
DEVICE = "cpu"
def cut(x, bits):
    return (x.view(np.uint32) >> bits << bits).view(np.float32)
def projection(inputs, outputs, attrs):
    x, w, y = np.asarray(inputs["X"]), np.asarray(inputs["W"]), np.asarray(outputs["Y"])
"""


@pytest.mark.parametrize(
    ("formula", "tightest"),
    [("x @ w.T", "strict"), ("cut(x, 13) @ cut(w, 13).T", "tensor_core"), ("x @ w.T * 1.01", None)],
)
def test_outside_operator_gets_the_accuracy_check(run, examples, script, formula, tightest):
    arguments = [
        examples / "projection/cases.json",
        "--reference",
        examples / "build/projection_reference.so",
    ]
    arguments += [
        "--case",
        "*T=float32,K=4096,fill=centred",
        "--impl",
        script(NUMPY_PROJECTION, f"y[...] = {formula}"),
    ]
    result = run(*arguments)
    assert result.report["cases"][0]["precision"] == tightest
    assert result.failed_names == (
        set() if tightest == "strict" else {"values" if tightest is None else "accuracy"}
    )
