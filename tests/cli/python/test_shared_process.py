"""What an implementation does to the process that it shares with the reference changes no verdict."""

import json
import platform
import resource
import shlex
import time
from pathlib import Path

import numpy as np
import pytest

from support.commands import attempt, environment_with, shell, statuses
from support.paths import RUN
from support.samples import NUMPY_GATED_ADD, gated_add_case

IMPORTS = "import ctypes, multiprocessing, subprocess, sys\n"
WRONG_IF_NARROW = "if x.shape[1] == 4: out[0, 0] += 1\n"
TOWARD_ZERO = {"x86_64": 0xC00, "aarch64": 0xC00000}[platform.machine()]


@pytest.fixture
def three(case_file):
    return case_file(gated_add_case("first"), gated_add_case("narrow", 4), gated_add_case("last", 9))


@pytest.fixture
def run_body(run, script, three):
    def invoke(body, *arguments, before=""):
        return run(
            three, "--jobs", "1", "--impl", script(IMPORTS + before + NUMPY_GATED_ADD, body), *arguments
        )

    return invoke


def test_flushing_library_fails_strict_only(run, script, case_file, tmp_path):
    # Linked as GCC 12 links any library that is built with -ffast-math.
    starter = shell("g++", "-print-file-name=crtfastmath.o").strip()
    shell("g++", "-shared", starter, "-o", tmp_path / "fast.so")
    case = gated_add_case()
    for name in "XY":
        case["inputs"][name]["fill"] = {"uniform": [1e-40, 1e-39]}
    source = f"{NUMPY_GATED_ADD}ctypes.CDLL({str(tmp_path / 'fast.so')!r})\n"
    arguments = [case_file(case), "--impl", script(source), "--precision"]
    assert run(*arguments, "strict").failed_names == {"values"}
    assert run(*arguments, "standard").code == 0


def test_rounding_mode_stays_with_the_implementation(run_body):
    body = f"libm = ctypes.CDLL('libm.so.6')\nassert libm.fegetround() == ({TOWARD_ZERO} if calls else 0)\n"
    body += "calls.append(libm.fesetround(0))\nout[...] = x + y * gate\n"
    body += f"libm.fesetround({TOWARD_ZERO})\n"
    result = run_body(body, "--precision", "strict", before="calls = []\n")
    assert statuses(result) == ["pass"] * 3, result.out


@pytest.mark.parametrize(
    "body",
    [
        "if not done: done.append(os.fork())",
        "os.chdir('/')",
        "os.closerange(3, 256)",
        "sys.stdout.close(); sys.stderr.close()",
        "os.closerange(0, 3) if not done else 0; done.append(1)",
        "subprocess.run(['true'], close_fds=False)",
        "if not done: done.append(multiprocessing.get_context('spawn').Pool(1).apply(abs, (1,)))",
    ],
)
def test_each_case_keeps_its_own_verdict(run_body, body):
    result = run_body(WRONG_IF_NARROW + body, before="done = []\n")
    assert list(result.cases) == ["gated_add/first", "gated_add/narrow", "gated_add/last"]
    assert (statuses(result), result.failed_names) == (["pass", "fail", "pass"], {"values"}), result.out


def test_tensor_file_is_found_after_a_change_of_folder(run, script, case_file, tmp_path, monkeypatch):
    np.save(tmp_path / "x.npy", np.ones((4, 8), np.float32))
    cases = [gated_add_case(name) for name in ("first", "second")]
    for case in cases:
        case["inputs"]["X"] = {"file": "x.npy"}
    monkeypatch.chdir(tmp_path)
    result = run(
        case_file(*cases).name, "--jobs", "1", "--impl", script(NUMPY_GATED_ADD, "os.chdir('/')").name
    )
    assert statuses(result) == ["pass", "pass"], result.out


def is_running(pid):
    stat = Path(f"/proc/{pid}/stat")
    return stat.exists() and stat.read_text().split(") ")[1][0] != "Z"


def test_crash_is_seen_though_a_helper_holds_the_pipes(run_body, tmp_path):
    body = f"""if x.shape[1] == 4:
    if (pid := os.fork()) == 0: time.sleep(3000)
    print(pid, file=open({str(tmp_path / "pids")!r}, "a"), flush=True)
    ctypes.string_at(8)
"""
    result = run_body(body, "--timeout", "3000")
    assert (statuses(result), result.failed_names) == (["pass", "fail", "pass"], {"crash"})
    helpers = (tmp_path / "pids").read_text().split()
    for _ in range(100):
        time.sleep(0.05 * any(map(is_running, helpers)))
    assert helpers and not any(map(is_running, helpers))


def test_endless_output_is_not_kept(script, case_file, tmp_path):
    body = "print('first words', flush=True)\nfor _ in range(200): os.write(1, b'.' * 2**20)\nos.abort()"
    command = [
        RUN,
        case_file(gated_add_case()),
        "--impl",
        script(NUMPY_GATED_ADD, body),
        "--json",
        tmp_path / "r.json",
    ]
    # A log that went to a file would end the worker at this size, by another signal.
    attempt(
        *command,
        env=environment_with(),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2**24, 2**24)),
    )
    (case,) = json.loads((tmp_path / "r.json").read_text())["cases"]
    assert "signal 6" in case["checks"][-1]["message"]
    assert case["log"].startswith("first words") and len(case["log"]) < 5000


def test_a_failure_by_chance_is_not_put_down_to_earlier_cases(run_body, tmp_path):
    # The second process that comes to the case is the only one that passes it.
    count = f"open({str(tmp_path / 'count')!r}, 'a', buffering=1)"
    before = (
        f"import functools\n@functools.cache\ndef number(): print(file=(own := {count})); return own.tell()\n"
    )
    result = run_body("if x.shape[1] == 9 and number() != 2: out[0, 0] += 1", before=before)
    assert statuses(result) == ["pass", "pass", "fail"]
    assert "by chance" in result.cases["gated_add/last"]["message"]


def test_command_reproduces_a_failure_that_needs_earlier_cases(run_body):
    result = run_body(
        "widths.add(x.shape[1])\nif {8, 9} <= widths: out[0, 0] += 1", before="widths = set()\n"
    )
    assert statuses(result) == ["pass", "pass", "fail"]
    command = shlex.split(result.cases["gated_add/last"]["reproduce"])
    again = attempt(*command, env=environment_with())
    assert again.returncode == 1 and "FAIL gated_add/last" in again.stdout
