"""Every command and example in docs/reference/findings.md does what the page says."""

import re
import signal
import sys

import pytest

from support.commands import attempt, environment_with
from support.paths import BUILD, ROOT

*_, PYTORCH, ONNX_RUNTIME = (ROOT / "docs/reference/findings.md").read_text().split("\n## ")
ROWS = re.findall(r"^\| .* \| `(.*)` \| `(.*)` \| `(.*)` \|$", ONNX_RUNTIME, re.MULTILINE)


def blocks(text):
    return re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def finding(section):
    marks = [pytest.mark.gpu] if '"cuda"' in section else []
    return pytest.param(section, id=section.partition("\n")[0], marks=marks)


@pytest.fixture
def execute(tmp_path):
    environment = environment_with() | {"CONFORMANCE_BUILD_DIR": str(BUILD), "TMPDIR": str(tmp_path)}
    environment |= {"PATH": f"{BUILD}:{environment['PATH']}", "PYTHONPATH": str(ROOT / "python")}

    def invoke(language, code):
        return attempt(
            "sh" if language == "sh" else sys.executable, "-c", code, env=environment, cwd=tmp_path
        )

    return invoke


@pytest.mark.parametrize("section", [finding(section) for section in PYTORCH.split("\n### ")[1:]])
@pytest.mark.sampled(4)
def test_pytorch(execute, section):
    assert len(blocks(section)) == 2
    for language, code in blocks(section):
        done = execute(language, blocks(PYTORCH)[0][1] * (language == "python") + code)
        last, _, promised = code.splitlines()[-1].partition("  # ")
        if language == "sh":
            assert done.returncode == 1 and "Cause 1" in done.stdout, done.stdout + done.stderr
        elif last.startswith("print"):
            assert done.stdout.strip() == promised, done.stderr
        else:
            assert done.returncode != 0 and promised in done.stderr, done.stderr


@pytest.mark.parametrize(("pattern", "expression", "promised"), ROWS, ids=[row[0] for row in ROWS])
@pytest.mark.sampled(4)
def test_onnx_runtime(execute, pattern, expression, promised):
    assert execute("sh", f"conformance-run --impl onnxruntime --case '{pattern}'").returncode == 1
    done = execute("python", f"{blocks(ONNX_RUNTIME)[0][1]}print({expression})")
    assert (signal.Signals(-done.returncode).name if done.returncode < 0 else done.stdout.strip()) == promised


def test_every_row_is_read():
    assert len(ROWS) == ONNX_RUNTIME.count("\n| ") - 1
