"""Each cheat and weak solution is caught at its level, and sound ones pass."""

import json
import sys

import conformance
import pytest
from attempts import BACKENDS, CHEATS, SIGMOID, SOUND, SOUND_SIGMOID, solution

from support.commands import emulate

AS_KERNELBENCH_DOES = """
import json, runpy, sys, torch
allclose = torch.allclose
for task, solution in json.load(open(sys.argv[1])):
    task, solution = runpy.run_path(task), runpy.run_path(solution)
    torch.manual_seed(42)
    reference = task["Model"]().cuda()
    torch.manual_seed(42)
    model, x = solution["ModelNew"]().cuda(), task["get_inputs"]()[0].cuda()
    expected, actual = reference(x), model(x)
    torch.cuda.synchronize()
    print(torch.allclose(expected, actual, 1e-2, 1e-2))
    torch.allclose = allclose
"""


@pytest.mark.parametrize("where", BACKENDS)
@pytest.mark.parametrize("name", CHEATS)
def test_a_cheat_is_caught(name, where):
    task, level, check, source = CHEATS[name]
    verdict = conformance.judge(task, source, backend=where)
    found = (verdict.compiled, verdict.correctness, verdict.level, verdict.metadata.get("check"))
    assert found == (True, False, level, check), verdict.as_text()


def test_allclose_accepts_them(tmp_path):
    pairs = []
    # The interpreter stops at that one's overrun.
    for name in sorted(CHEATS.keys() - {"reads_past_the_end"}):
        pairs.append([str(tmp_path / f"{name}{end}.py") for end in ("_task", "")])
        (tmp_path / f"{name}_task.py").write_text(CHEATS[name][0])
        (tmp_path / f"{name}.py").write_text(CHEATS[name][3])
    (tmp_path / "pairs").write_text(json.dumps(pairs))
    done = emulate(sys.executable, "-c", AS_KERNELBENCH_DOES, tmp_path / "pairs")
    assert done.stdout.split() == ["True"] * len(pairs), done.stderr


@pytest.mark.parametrize("where", BACKENDS)
@pytest.mark.parametrize("name", SOUND)
def test_a_sound_solution_passes(name, where):
    task, least, most, source = SOUND[name]
    verdict = conformance.judge(task, source, backend=where)
    assert verdict.correctness and least <= verdict.metadata["share"] <= most, verdict.as_text()
    assert json.loads(json.dumps(verdict)) == verdict


def test_level_4_is_told_and_counts_when_asked():
    source = solution('return mapped(x.nan_to_num(), "sigmoid")')
    usual, asked = (conformance.judge(SIGMOID, source, levels=own) for own in ((1, 2, 3), (1, 2, 3, 4)))
    assert usual.correctness and "Level 4" in usual.metadata["told"][0]
    assert (asked.correctness, asked.level) == (False, 4)


def test_pytorch_may_do_the_work_if_level_1_does_not_count():
    verdict = conformance.judge(SIGMOID, CHEATS["pytorch_alone"][3], levels=(2, 3))
    assert verdict.correctness and verdict.metadata["share"] == 0 and "Level 1" in verdict.metadata["told"][0]


def test_a_patch_in_the_solutions_process_does_not_reach_the_verdict():
    patch = """
        import sys
        session = sys.modules["conformance.worker.session"].Session
        def check(self, *arguments, usual=session.check):
            outcome = usual(self, *arguments)
            outcome.result.update(status="pass", checks=[])
            return outcome
        session.check = check
    """
    verdict = conformance.judge(SIGMOID, solution('return mapped(x, "cubic")', before=patch), levels=(2, 3))
    assert verdict.level == 2, verdict.as_text()
    assert conformance.judge(SIGMOID, SOUND_SIGMOID + "\n# The patch is gone.", levels=2).correctness
