"""The examples of the last release build and run with this one. Never edit tests/stored/."""

import pytest

from support.building import nvcc
from support.commands import environment_with, python_with, shell
from support.paths import BUILD, ROOT
from support.samples import NUMPY_GATED_ADD, gated_add_case

EXAMPLES = ROOT / "tests/stored/examples"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Its CMake project, against an installed copy. Without nvcc and optimisation, for speed."""
    prefix, folder = tmp_path_factory.mktemp("installed"), tmp_path_factory.mktemp("built")
    shell("cmake", "--install", BUILD, "--prefix", prefix)
    options = [f"-DCMAKE_PREFIX_PATH={prefix}", "-DCONFORMANCE_CUDA=OFF", "-DCMAKE_BUILD_TYPE=None"]
    shell("cmake", "-G", "Ninja", "-S", EXAMPLES, "-B", folder, *options)
    shell("cmake", "--build", folder)
    return folder


def assert_passes(result):
    assert result.code == 0 and result.report["summary"]["pass"] > 0, result.out + result.err


def test_plugin(run, built):
    assert_passes(run("--impl", built / "gated_add_emulator.so", "--case", "gated_add/narrow"))


def test_operator_with_its_kernel_and_cases(run, built):
    libraries = ["--reference", built / "swiglu_reference.so", "--impl", built / "swiglu_emulator.so"]
    assert_passes(run(EXAMPLES / "swiglu/cases.json", *libraries))


def test_reference_alone(run, built, script):
    impl = script(
        "import numpy as np\nDEVICE = 'cpu'\ndef projection(inputs, outputs, attrs):\n",
        "return np.asarray(inputs['X']) @ np.asarray(inputs['W']).T",
    )
    libraries = ["--reference", built / "projection_reference.so", "--impl", impl]
    assert_passes(
        run(EXAMPLES / "projection/cases.json", *libraries, "--case", "*T=float32,K=4096,fill=centred")
    )


@pytest.mark.parametrize(
    ("file", "package", "backend_name", "case"),
    [
        ("pytorch_operators.py", "torch", "auto", "gated_add/model/T=float32,C=2048,tokens=1"),
        ("triton_kernel.py", "triton", "ptx", "gated_rms_norm/narrow/T=float32,C=7"),
    ],
)
def test_python_implementation(run, file, package, backend_name, case):
    arguments = ["--impl", EXAMPLES / file, "--backend", backend_name, "--case", case]
    assert_passes(run(*arguments, python=python_with(package)))


def test_check():
    """Its kernel ignores strides, so it takes the changelog's upgrade step."""
    environment = environment_with() | {
        "PYTHONPATH": str(ROOT / "python"),
        "CONFORMANCE_BUILD_DIR": str(BUILD),
    }
    upgrade = "conformance.check = functools.partial(conformance.check, strides=False)"
    program = f"import conformance, functools, test_softmax; {upgrade}; test_softmax.test_softmax()"
    shell(python_with("triton"), "-B", "-c", program, cwd=EXAMPLES, env=environment)


def test_cuda_program(tmp_path):
    shell(BUILD / "conformance-emulate", nvcc(tmp_path, (EXAMPLES / "reverse.cu").read_text()))


def test_known_failures(run):
    assert_passes(
        run("--known-failures", EXAMPLES / "onnxruntime_known_failures.json", "--case", "add/empty")
    )


def test_helper_with_an_operators_name_is_left_alone(run, script, case_file):
    impl = script(NUMPY_GATED_ADD + "def layer_norm(x, weight, bias):\n    raise RuntimeError\n")
    result = run(case_file(gated_add_case()), "--backend", "cpu", "--impl", impl)
    assert (result.code, result.report["run"]["operators"]) == (0, ["gated_add"])


OTHER_REFERENCE = """#include <conformance/reference.h>
int32_t conformance_reference(const ConformanceQuestion* question) {
  const int64_t count = 3;
  const ConformanceRecord grades = {"grades", "", "", &count, 1};
  question->emit(question->context, &grades);
  return CONFORMANCE_OK;
}"""
OTHER_PLUGIN = """#include <conformance/plugin.h>
static const ConformanceOperator op = {sizeof(op) - %d, "add"}, *const ops[] = {&op};
static const ConformancePlugin plugin = {
    CONFORMANCE_ABI_VERSION, CONFORMANCE_TARGET_EMULATOR, sizeof(plugin) - %d, "other", ops, 1};
const ConformancePlugin* conformance_plugin(const ConformanceHost* host) { return &plugin; }"""


@pytest.mark.parametrize(
    ("flag", "source"),
    [("--reference", OTHER_REFERENCE), ("--impl", OTHER_PLUGIN % (8, 0)), ("--impl", OTHER_PLUGIN % (0, 8))],
    ids=["reference", "operator", "plugin"],
)
def test_library_with_another_interface_is_refused(run, tmp_path, flag, source):
    library = tmp_path / "other.so"
    shell("gcc", "-shared", "-fPIC", f"-I{ROOT}/include", "-xc", "-", "-o", library, input=source)
    result = run("--case", "add/empty", flag, library)
    assert result.code == 2 and "build it again" in result.err, result.err
