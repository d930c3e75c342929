"""Gives the markers of pytest.ini their effect, and holds the fixtures that several files use."""

import json
import subprocess
import sys
import textwrap
from collections import Counter

import pytest

pytest.register_assert_rewrite("support")

from support.commands import Run, environment_with, has_gpu  # noqa: E402
from support.paths import RUN, variants_plugin  # noqa: E402

SKIPPED = 77  # The exit code that ctest shows as a skip.


@pytest.hookimpl(trylast=True)
def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames and metafunc.definition.get_closest_marker("each_backend"):
        metafunc.parametrize("backend", ["emulator", pytest.param("cuda", marks=pytest.mark.gpu)])


def is_wanted(item):
    if item.get_closest_marker("slow") and "slow" not in item.config.option.markexpr:
        return False
    if not item.get_closest_marker("gpu"):
        return True
    on_emulator = hasattr(item, "callspec") and item.callspec.params.get("backend") == "emulator"
    return not on_emulator and not item.get_closest_marker("emulator_only") and has_gpu()


def mark_samples(items):
    counts = Counter()
    for item in items:
        sampled = item.get_closest_marker("sampled")
        if sampled and not item.get_closest_marker("gpu") and getattr(item, "callspec", None):
            if counts[item.function] % sampled.args[0] and not has_gpu():
                item.add_marker(pytest.mark.slow)
            counts[item.function] += 1


# Before pytest's own, which applies -m.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    mark_samples(items)
    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


def pytest_sessionfinish(session, exitstatus):
    """A run with a skipped test has not passed, nor has one whose tests were all left out."""
    stats = session.config.pluginmanager.get_plugin("terminalreporter").stats
    if exitstatus == pytest.ExitCode.OK and stats.get("skipped"):
        session.exitstatus = SKIPPED
    if exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and (stats.get("skipped") or stats.get("deselected")):
        session.exitstatus = SKIPPED


@pytest.fixture(autouse=True)
def seeded():
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)


@pytest.fixture
def backend(request):
    return "cuda" if request.node.get_closest_marker("gpu") else "emulator"


@pytest.fixture
def run(tmp_path, backend):
    """Runs conformance-run. `variant` names a kernel of tests/faults/."""

    def invoke(*arguments, variant=None, plugin=None, python=sys.executable):
        report = tmp_path / "out" / "report.json"
        report.parent.mkdir(exist_ok=True)
        report.unlink(missing_ok=True)
        command = [RUN, *arguments]
        if "--backend" not in arguments:
            command += ["--backend", backend]
        if "--json" not in arguments:
            command += ["--json", report]
        if variant is not None:
            command += ["--impl", plugin or variants_plugin(backend)]
        environment = environment_with(variant, python)
        done = subprocess.run(command, capture_output=True, env=environment, timeout=600, check=False)
        parsed = json.loads(report.read_text()) if report.exists() else None
        return Run(done.returncode, done.stdout.decode(), done.stderr.decode(errors="replace"), parsed)

    return invoke


@pytest.fixture
def case_file(tmp_path):
    def write(*cases, op="gated_add", name="cases.json"):
        path = tmp_path / name
        path.write_text(json.dumps({"format": 1, "op": op, "cases": cases}, indent=1, ensure_ascii=False))
        return path

    return write


@pytest.fixture
def script(tmp_path):
    """Writes an implementation. `body` goes on with the last function of `text`."""

    def write(text, body=""):
        path = tmp_path / "my impl.py"
        path.write_text(text + textwrap.indent(body, "    "))
        return path

    return write
