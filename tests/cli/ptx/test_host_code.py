"""conformance-emulate on what host code does: streams, waits, calls of the runtime and other libraries."""

import json
import random
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest
from host_programs import PROGRAMS, source_of

from support.building import nvcc
from support.commands import attempt, emulate, shell
from support.paths import BUILD, ROOT


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return nvcc(tmp_path_factory.mktemp("host"), source_of(PROGRAMS), "-g", architecture=90)


@pytest.mark.parametrize("own", PROGRAMS, ids=lambda own: own.name)
def test_a_mistake_is_found_and_the_sound_form_passes(program, own):
    sound, wrong = (emulate(program, own.name, flag) for flag in "01")
    assert (sound.returncode, sound.stderr) == (0, "")
    assert wrong.returncode == 1
    assert re.search(own.finding, wrong.stderr), wrong.stderr


@pytest.mark.gpu
@pytest.mark.parametrize("own", PROGRAMS, ids=lambda own: own.name)
def test_the_sound_form_runs_on_a_gpu(program, own):
    assert attempt(program, own.name, "0").returncode == 0


def test_output_is_not_lost_beside_watched_pages(program):
    assert emulate(program, "tail_on_the_heap", "0").stdout == "2\n"
    assert emulate(program, "tail_on_the_stack", "0").stdout == "done\n"


def test_a_kernel_that_waits_for_the_host_is_not_blamed(tmp_path):
    source = """__global__ void await(volatile int* flag) { while (*flag == 0) {} }
    int main() { int* flag; cudaMallocHost(&flag, 4); *flag = 0; await<<<1, 1>>>(flag); *flag = 1; }"""
    done = emulate(nvcc(tmp_path, source))
    assert done.returncode == 2 and "cannot wait for the host" in done.stderr


SCRIPTED = """
#include <cstdio>
__global__ void touch(int* x, bool writes) { if (writes) *x = 1; else if (*x == 7) __trap(); }
int main() {
  int* x; cudaStream_t streams[4] = {}; cudaEvent_t events[4]; char action; int stream, what;
  cudaMalloc(&x, 16), cudaMemset(x, 0, 16), touch<<<1, 1>>>(x, false), cudaDeviceSynchronize();
  for (int i = 0; i < 4; ++i) cudaEventCreate(events + i);
  for (int i = 1; i < 4; ++i) cudaStreamCreateWithFlags(streams + i, i > 1);
  while (scanf(" %c %d %d", &action, &stream, &what) == 3) {
    if (action == 'r' || action == 'w') touch<<<1, 1, 0, streams[stream]>>>(x + what, action == 'w');
    if (action == 'e') cudaEventRecord(events[what], streams[stream]);
    if (action == 'a') cudaStreamWaitEvent(streams[stream], events[what]);
    if (action == 's') cudaEventSynchronize(events[what]);
  }
}
"""


def has_a_race(script):
    """By the sets of all that each step follows. Stream 0 is the legacy one, and stream 1 blocks."""
    streams, events, host = [set() for _ in range(4)], [set() for _ in range(4)], set()
    for number, (action, stream, what) in enumerate(script):
        if action == "s":
            host |= events[what]
            continue
        known = streams[stream] | host | (streams[1 - stream] if stream < 2 else set()) | {number}
        streams[stream] = known | (events[what] if action == "a" else set())
        events[what] = known if action == "e" else events[what]
        for other, (earlier, _, place) in enumerate(script[:number]):
            if other not in known and place == what and {action, earlier} in ({"w"}, {"r", "w"}):
                return True
    return False


def test_random_schedules_have_a_finding_just_if_they_have_a_race(tmp_path):
    built, dice, verdicts = nvcc(tmp_path, SCRIPTED), random.Random(0), []
    for _ in range(150):
        script = [(dice.choice("rrweeaaas"), dice.randrange(4), dice.randrange(2)) for _ in range(14)]
        text = "\n".join(" ".join(map(str, step)) for step in script)
        verdicts.append(attempt(BUILD / "conformance-emulate", built, input=text).returncode)
        assert verdicts[-1] == has_a_race(script), script
    assert 30 < sum(verdicts) < 120


def test_findings_reach_the_reports_and_can_be_waived(program, tmp_path):
    reports = {kind: tmp_path / f"report.{kind}" for kind in ("json", "junit", "html")}
    options = [word for kind, file in reports.items() for word in (f"--{kind}", file)]
    name = "race/kernels.cu:1+kernels.cu:2"
    done = emulate(*options, program, "missing_wait", "1")
    assert done.returncode == 1 and re.search(rf"{re.escape(name)}, \w+", done.stderr)
    report = json.loads(reports["json"].read_text())
    jsonschema.validate(report, json.loads((ROOT / "reports/report.schema.json").read_text()))
    assert [(own["check"], own["example"]) for own in report["causes"]] == [("race", name)]
    assert ElementTree.parse(reports["junit"]).getroot().get("failures") == "1"
    assert "<title>conformance report</title>" in reports["html"].read_text()

    known = tmp_path / "known.json"
    known.write_text(
        json.dumps({"format": 1, "failures": [{"case": "race/*kernels.cu:2", "reason": "meant"}]})
    )
    done = emulate("--known-failures", known, *options, program, "missing_wait", "1")
    assert done.returncode == 0 and "is a known failure: meant" in done.stderr
    assert json.loads(reports["json"].read_text())["summary"] | {"skip": 0} == {
        "pass": 1,
        "fail": 0,
        "skip": 0,
        "xfail": 1,
        "xpass": 0,
    }
    assert emulate("--known-failures", known, program, "wrong_free", "1").returncode == 1


def test_a_waived_fault_that_stops_the_work_is_no_pass(program, tmp_path):
    known = tmp_path / "known.json"
    known.write_text(json.dumps({"format": 1, "failures": [{"case": "*", "reason": "all"}]}))
    assert emulate("--known-failures", known, program, "reset", "1").returncode == 2
    assert "would overwrite" in emulate("--known-failures", known, "--json", known, program).stderr


def test_a_program_that_ends_before_its_first_launch_is_told_that():
    done = emulate("sh", "-c", "exit 5")
    assert done.returncode == 2
    assert "exited with 5 before it launched any kernel" in done.stderr and "-cudart" not in done.stderr


LIBRARIES = """
#include <cufft.h>
#include <cuda.h>
#include <string>
__global__ void twice(float* x) { *x *= 2; }
void part(float*);
int main(int, char** words) {
  const std::string name = words[1];
  float* x; cufftHandle plan; cudaTextureObject_t texture;
  cudaMalloc(&x, 4);
  if (name == "none") cudaMemset(x, 0, 4);
  if (name == "cufft") cufftPlan1d(&plan, 8, CUFFT_C2C, 1);
  if (name == "driver") cuArrayDestroy(nullptr);
  if (name == "static") part(x);
  if (name == "texture") cudaGetTextureObjectResourceDesc(nullptr, texture);
  twice<<<1, 1>>>(x);
}
"""


def test_whatever_does_not_run_is_named_and_nothing_is_blamed_for_it(tmp_path):
    part = "__global__ void zero(float* x) { *x = 0; }\nvoid part(float* x) { zero<<<1, 1>>>(x); }"
    nvcc(tmp_path, part, "-shared", "-Xcompiler=-fPIC", "-Xlinker=-s", runtime="static").rename(
        tmp_path / "libpart.so"
    )
    libraries = [f"-L{tmp_path}", "-lpart", f"-Xlinker=-rpath={tmp_path}", "-lcufft", "-lcuda"]
    built = nvcc(tmp_path, LIBRARIES, "-g", *libraries)
    assert emulate(built, "none").returncode == 0
    for name, words in {
        "cufft": r"cufft\w* of libcufft.* main at source.cu:12",
        "driver": r"lacks cuArrayDestroy.* main at source.cu:13",
        "static": r"nothing of libpart.so ran.*-cudart shared",
        "texture": r"lacks cudaGetTextureObjectResourceDesc.* main at source.cu:15",
    }.items():
        done = emulate(built, name)
        assert done.returncode == 2 and re.search(words, done.stderr), done.stderr


def test_every_function_of_the_real_runtime_resolves():
    def functions_of(library):
        return set(re.findall(r" [TW] (\w+)", shell("nm", "-D", "--defined-only", library)))

    toolkit = Path(shutil.which("nvcc") or pytest.skip("there is no nvcc")).resolve().parents[1]
    real = functions_of(next(toolkit.glob("lib*/libcudart.so.*")))
    assert len(real) > 300 and not real - functions_of(BUILD / "ptx/libconformance-ptx.so")
