"""The bundled adapters run, and conformance-compare shows nothing as passed that did not."""

import json
import os
import re
import sys

import pytest

from support.commands import attempt
from support.paths import BUILD

ACTIVATION = ("--case", "sigmoid/model/T=float32")
ROW_OPERATORS = ("sigmoid", "softplus", "softmax", "rms_norm", "layer_norm", "add_rms_norm", "silu_and_mul")
ONE_OF_EACH = (
    *(f"{op}/model/T=bfloat16" for op in ROW_OPERATORS),
    "gated_rms_norm/model/T=bfloat16,model=35b,tokens=4",
    "rotary_embedding/worked_example/T=bfloat16,interleaved=0",
    "linear_attention/chunk_edges/T=bfloat16,L=17",
    "group_query_attention/stressed_first_prompt/T=bfloat16,stress=long",
)


@pytest.fixture
def compare(tmp_path):
    def invoke(*flags, libraries=(), sitecustomize=None):
        environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "CONFORMANCE_PYTHON": sys.executable}
        if sitecustomize:
            (tmp_path / "sitecustomize.py").write_text(sitecustomize)
            environment["PYTHONPATH"] = str(tmp_path)
        chosen = [f"--library={name}" for name in libraries]
        command = [BUILD / "conformance-compare", "--out", tmp_path / "my pages", *chosen, *flags]
        done = attempt(*command, env=environment, start_new_session=True)
        page = tmp_path / "my pages/index.html"
        return done, page.read_text() if page.exists() else None

    return invoke


def report_of(tmp_path, library):
    return json.loads((tmp_path / "my pages" / f"{library}.json").read_text())


def with_sigmoid(body):
    """A sitecustomize that gives PyTorch another sigmoid."""
    return f"""
import torch
real = torch.sigmoid
def sigmoid(x):
    {body}
torch.sigmoid = sigmoid
"""


@pytest.mark.slow
def test_each_library_that_needs_no_gpu_passes_a_call_of_each_operator(compare, tmp_path):
    done, page = compare(*(f"--case={case}" for case in ONE_OF_EACH))
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.findall(r"^(\S+): not run: it needs a GPU", done.stdout, re.MULTILINE) == [
        "pytorch-efficient",
        "pytorch-cudnn",
    ]
    for library in (
        "pytorch",
        "pytorch-compiled",
        "pytorch-math",
        "pytorch-flash",
        "fla-core",
        "liger-kernel",
    ):
        report = report_of(tmp_path, library)
        passed = {case["op"] for case in report["cases"] if case["status"] == "pass"}
        assert passed == set(report["run"]["operators"]), library
        assert all(f'id="{library}.{op}"' in page for op in passed)
    assert report_of(tmp_path, "liger-kernel")["run"]["backend"] == "ptx"
    assert re.search(r"liger-kernel \d.*fla-core \d|fla-core \d.*liger-kernel \d", page, re.DOTALL)


def test_wrong_library_fails_with_its_cause(compare):
    done, page = compare(
        *ACTIVATION, libraries=["pytorch"], sitecustomize=with_sigmoid("return real(x) * 1.001")
    )
    assert done.returncode == 1
    assert 'class="bad"' in page and 'class="good"' not in page
    assert "<small>1 failed</small>" in page
    assert "wrong values (values)" in page and "--impl pytorch" in page


def test_words_of_a_library_stay_text(compare):
    refusal = with_sigmoid("raise NotImplementedError('<script>alert(1)</script>')")
    done, page = compare(*ACTIVATION, libraries=["pytorch"], sitecustomize=refusal)
    assert done.returncode == 2
    assert "&lt;script&gt;" in page and "<script>" not in page
    assert "nothing ran" in page and 'class="good"' not in page


@pytest.mark.slow
def test_earlier_report_is_not_shown_for_a_library_that_no_longer_loads(compare):
    assert compare(*ACTIVATION, libraries=["pytorch"])[0].returncode == 0
    done, page = compare(
        *ACTIVATION, libraries=["pytorch"], sitecustomize="import torch; del torch.nn.attention.SDPBackend"
    )
    assert done.returncode == 2
    assert "not run" in page and 'class="good"' not in page


def test_attribute_that_onnxruntime_lacks_is_outside_its_domain(compare, tmp_path):
    done, _ = compare("--case=gated_rms_norm/stressed*/T=float32*", libraries=["onnxruntime"])
    assert done.returncode == 0, done.stdout
    skipped = [case for case in report_of(tmp_path, "onnxruntime")["cases"] if case["status"] == "skip"]
    assert any("Unrecognized attribute: activation" in case["message"] for case in skipped)


@pytest.mark.slow
def test_interrupted_comparison_keeps_what_has_run(compare):
    interrupts = with_sigmoid("import os, signal; os.killpg(os.getsid(0), signal.SIGINT)")
    done, page = compare(*ACTIVATION, libraries=["pytorch", "onnxruntime"], sitecustomize=interrupts)
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert "INCOMPLETE" in page and "not run: interrupted" in page and 'class="good"' not in page


def test_named_library_must_run(compare):
    done, page = compare(*ACTIVATION, libraries=["pytorch-cudnn"])
    assert done.returncode == 2 and "it needs a GPU" in page


def test_flag_that_would_change_the_subject_is_refused(compare):
    done, page = compare("--impl=builtin")
    assert done.returncode == 2 and "--impl=builtin does not apply" in done.stderr and page is None
