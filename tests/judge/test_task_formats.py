"""The JSON of FlashInfer-Bench and SOL-ExecBench."""

import json

import conformance
import pytest
import torch
from attempts import START
from safetensors.torch import save_file

DEFINITION = {
    "name": "scaled",
    "axes": {
        "rows": {"type": "var"},
        "half": {"type": "const", "value": 50},
        "width": {"type": "expr", "expression": "2 * half"},
    },
    "inputs": {
        "x": {"shape": ["rows", "width"], "dtype": "float32"},
        "s": {"shape": None, "dtype": "float32"},
    },
    "outputs": {"y": {"shape": ["rows", "width"], "dtype": "float32"}},
    "reference": "import torch\ndef run(x, s):\n    return {'y': torch.sigmoid(x * s)}\n"
    "def make(axes, device):\n    return {'x': torch.rand(axes['rows'], 100, device=device)}",
}


def workload(rows, **x):
    return {"axes": {"rows": rows}, "inputs": {"x": x, "s": {"type": "scalar", "value": 0.5}}}


def solution(body, path="main.py", **spec):
    sources = [{"path": path, "content": f"from helpers import *\n{body}"}]
    sources.append({"path": "helpers.py", "content": START})
    return json.dumps({"spec": {"entry_point": f"{path}::run", **spec}, "sources": sources})


def saved(file, *entries):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("\n".join(map(json.dumps, entries)) + "\n")
    return file


@pytest.fixture
def of_sol(tmp_path):
    saved(tmp_path / "workload.jsonl", workload(3, type="random"), workload(9, type="custom"))
    return saved(tmp_path / "definition.json", DEFINITION | {"custom_inputs_entrypoint": "make"})


@pytest.mark.parametrize(
    ("level", "work"),
    [
        (None, 'mapped(x * s, "sigmoid", y)'),
        (2, 'mapped(x * s, "sigmoid" if len(x) > 3 else "cubic", y)'),
        (3, 'mapped(x * 0.5, "sigmoid", y)'),
    ],
)
def test_outputs_are_given_to_a_solution_of_sol_execbench(of_sol, level, work):
    verdict = conformance.judge(of_sol, solution(f"def run(x, s, y): {work}", languages=["triton"]))
    assert (verdict.correctness, verdict.level) == (level is None, level), verdict.as_text()


def test_a_collection_of_flashinfer_bench_has_stored_inputs(tmp_path):
    entry = workload(4, type="safetensors", path="./blob/x.safetensors", tensor_key="x")
    saved(tmp_path / "workloads/map/scaled.jsonl", {"definition": "scaled", "workload": entry})
    (tmp_path / "blob").mkdir()
    save_file({"x": torch.randn(4, 100)}, tmp_path / "blob/x.safetensors")
    body = 'def run(x, s): return [mapped(x * s, "sigmoid")]'
    source = solution(body, language="triton", destination_passing_style=False)
    verdict = conformance.judge(saved(tmp_path / "definitions/map/scaled.json", DEFINITION), source)
    assert verdict.correctness and verdict.metadata["sizes"] == ["float32[4, 100]"], verdict.as_text()


def test_bad_files_are_named(of_sol):
    assert "outside its folder" in conformance.judge(of_sol, solution("", "../a.py")).metadata["message"]
    assert "no workloads" in conformance.judge(of_sol.read_text(), solution("")).metadata["message"]
    saved(of_sol.with_name("workload.jsonl"), workload(3, type="random"), {"axes": {}})
    assert "workload.jsonl:2 is no workload" in conformance.judge(of_sol, solution("")).metadata["message"]
