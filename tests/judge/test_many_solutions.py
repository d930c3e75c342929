"""conformance-judge on folders, and solutions that never get as far as a result."""

import json
import sys

import conformance
import psutil
import pytest
from attempts import CHEATS, SIGMOID, SOUND_SIGMOID, solution

from support.commands import attempt, environment_with
from support.paths import BUILD, ROOT


def run_judge(folder, *arguments):
    return attempt(BUILD / "conformance-judge", *arguments, cwd=folder, env=environment_with(), timeout=300)


def written(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())


def test_shards_are_resumed_into_one_report(tmp_path):
    written(
        tmp_path,
        {
            "tasks/level1/21_Sigmoid.py": "\ufeff" + SIGMOID.replace("\n", "\r\n"),
            "run/level_1_problem_21_sample_0_kernel.py": SOUND_SIGMOID,
            "run/21_Sigmoid/<b>.py": "raise ValueError('<script>')",
            "run/21_Sigmoid/latin.py": b"# \xe9",
            "run/21_Sigmoid.py": CHEATS["decoy"][3],
            "run/stray.py": "",
            "run/eval_results.json": "{}",
        },
    )

    def verdicts():
        entries = json.loads((tmp_path / "verdicts/verdicts.json").read_text())["verdicts"]
        return {own["solution"].rpartition("/")[2]: own["metadata"] for own in entries}

    run_judge(tmp_path, "tasks", "run", "--shard", "0/2")
    first = verdicts()
    assert len(first) == 3
    done = run_judge(tmp_path, "tasks", "run", "--resume", "--jobs", "2")
    assert done.returncode == 2, done.stderr
    assert {name: own["status"] for name, own in verdicts().items()} == {
        "level_1_problem_21_sample_0_kernel.py": "correct",
        "<b>.py": "not compiled",
        "latin.py": "not judged",
        "21_Sigmoid.py": "wrong",
        "stray.py": "not judged",
    }
    # With the very seconds that they took.
    assert first.items() <= verdicts().items()
    page = (tmp_path / "verdicts/index.html").read_text()
    assert "&lt;script&gt;" in page and "<script>" not in page and "<b>" not in page


def test_the_example_is_wrong_on_negative_values(tmp_path):
    done = run_judge(tmp_path, *(ROOT / "examples/judge" / own for own in ("task.py", "solution.py")))
    assert done.returncode == 1 and done.stdout.startswith("wrong: Level 3"), done.stdout + done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("flags", [("--shard", "2/2"), ("--levels", "1,x"), ("--seconds", "0"), ()])
def test_bad_arguments_are_refused(tmp_path, flags):
    done = run_judge(tmp_path, "task.py", "solution.py", *flags)
    assert done.returncode == 2 and (flags or ("task.py",))[0].lstrip("-") in done.stderr


@pytest.mark.parametrize(
    ("source", "options", "status", "text"),
    [
        ("def f(:", {}, "not compiled", "SyntaxError"),
        ("import sys; sys.exit(0)", {}, "not compiled", "SystemExit"),
        ("import os; os.abort()", {}, "not compiled", "signal 6"),
        ("class Model: pass", {}, "not compiled", "ModelNew"),
        ("import no_such_library", {}, "not judged", "no_such_library"),
        (solution("import os; os._exit(0)"), {}, "wrong", "exited with code 0"),
        (solution("return x[:, 1000]"), {}, "wrong", "return x[:, 1000]"),
        ("while True: pass", {"seconds": 4}, "not judged", "limit of 4 s"),
        ("x = []\nwhile True: x.append(b'x' * 10**7)", {"gibibytes": 2}, "not judged", "limit of 2 GiB"),
    ],
    ids=range(9),
)
def test_a_broken_solution_costs_only_its_own_verdict(source, options, status, text):
    verdict = conformance.judge(SIGMOID, source, **options)
    assert verdict.metadata["status"] == status and text in verdict.metadata["message"], verdict.as_text()
    assert not verdict.correctness
    assert len(psutil.Process().children(recursive=True)) == 1


def test_a_fault_of_the_task_is_not_the_solutions():
    verdict = conformance.judge(SIGMOID.replace("torch.rand(", "torch.rnad("), SOUND_SIGMOID)
    assert verdict.metadata["status"] == "not judged" and "the task, line 16" in verdict.metadata["message"]


def test_it_works_in_tasks_of_ray(tmp_path):
    written(tmp_path, {"task.py": SIGMOID, "a.py": CHEATS["decoy"][3], "b.py": CHEATS["polynomial"][3]})
    command = (sys.executable, ROOT / "examples/judge/with_ray.py", "task.py", "a.py", "b.py")
    environment = environment_with() | {
        "PYTHONPATH": str(ROOT / "python"),
        "CONFORMANCE_BUILD_DIR": str(BUILD),
    }
    done = attempt(*command, cwd=tmp_path, env=environment, timeout=300)
    assert "a.py: wrong: Level 1" in done.stdout and "b.py: wrong: Level 2" in done.stdout, done.stderr
