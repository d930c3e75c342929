"""The README's five ways in, from the wheel and outside the checkout. `make test-wheel` runs this."""

import os
import re
import shlex
import shutil
import sys
import sysconfig
import zipfile
from email import message_from_bytes
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from support.commands import attempt, shell
from support.paths import ROOT

DIST = Path(os.environ.get("CONFORMANCE_DIST_DIR", ROOT / "dist")).resolve()
README = (ROOT / "README.md").read_text()


def distributions_for(requirements):
    """The installed distributions that these bring, directly or not."""
    found, waiting = {}, [(text, "") for text in requirements]
    while waiting:
        text, extra = waiting.pop()
        wanted = Requirement(text)
        if wanted.marker and not wanted.marker.evaluate({"extra": extra}):
            continue
        distribution = metadata.distribution(wanted.name)
        for part in {"", *wanted.extras}:
            if (distribution.name, part) not in found:
                found[distribution.name, part] = distribution
                waiting += [(needed, part) for needed in distribution.requires or []]
    return found.values()


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    """Holds the wheel, pytest and only what they declare. Those are links to this environment's copies."""
    wheels = list(DIST.glob("*.whl")) or pytest.skip(f"{DIST} holds no wheel; run make test-wheel")
    folder = tmp_path_factory.mktemp("venv")
    shell(sys.executable, "-m", "venv", "--without-pip", folder)
    with zipfile.ZipFile(*wheels) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith(".dist-info/METADATA"))
        declared = message_from_bytes(archive.read(name)).get_all("Requires-Dist")
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    for distribution in distributions_for([*declared, "pytest"]):
        for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (packages / top).exists():
                (packages / top).symlink_to(distribution.locate_file(top))
    shell(sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "--no-index", *wheels)
    return folder


@pytest.fixture
def follow(venv, tmp_path):
    """Runs the README's line that starts so, with the wheel's programs, on the wheel's examples."""
    (examples,) = venv.glob("lib/*/site-packages/conformance/prefix/share/conformance/examples")
    shutil.copytree(examples, tmp_path / "examples")
    environment = {
        k: v for k, v in os.environ.items() if not k.startswith(("CONFORMANCE", "PYTHON", "PYTEST"))
    }
    environment |= {"PATH": f"{venv}/bin:{os.environ['PATH']}", "TMPDIR": str(tmp_path)}

    def invoke(start):
        (line,) = re.findall(rf"^{re.escape(start)}.*", README, re.MULTILINE)
        line = line.replace("build/", f"{venv}/bin/").replace(" /tmp/", " ./")
        return attempt(
            *shlex.split(re.sub(r"\bpytest ", "python -m pytest ", line)), cwd=tmp_path, env=environment
        )

    return invoke


def edit(file, pattern):
    """Takes the pattern out, and gives the line where it first was."""
    text = file.read_text()
    file.write_text(re.sub(pattern, "", text, count=1))
    return text[: re.search(pattern, text).start()].count("\n") + 1


def test_pytorch_function(follow, tmp_path):
    done = follow("pytest examples/")
    assert done.returncode == 0 and "1 passed" in done.stdout, done.stdout + done.stderr
    line = edit(tmp_path / "examples/triton_softmax.py", r", mask=inside, other=-float\(.inf.\)")
    done = follow("pytest examples/")
    assert done.returncode == 1 and f"triton_softmax.py:{line}" in done.stdout, done.stdout + done.stderr


def test_existing_suite(follow, tmp_path):
    done = follow("conformance-emulate pytest")
    assert done.returncode == 0 and "1 kernel ran" in done.stderr, done.stdout + done.stderr
    line = edit(tmp_path / "examples/triton_softmax.py", r", mask=inside, other=-float\(.inf.\)")
    done = follow("conformance-emulate pytest")
    assert done.returncode == 1 and f"triton_softmax.py:{line}" in done.stdout, done.stdout + done.stderr


def test_judge(follow):
    done = follow("conformance-judge ")
    assert done.returncode == 1 and "Level 3" in done.stdout, done.stdout + done.stderr


@pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no nvcc")
def test_cuda_file(follow, tmp_path):
    def build_and_run():
        assert follow("nvcc ").returncode == 0
        return follow("build/conformance-emulate")

    done = build_and_run()
    assert done.returncode == 0, done.stdout + done.stderr
    edit(tmp_path / "examples/reverse.cu", r"__syncthreads\(\);")
    done = build_and_run()
    assert done.returncode != 0 and "race" in done.stderr and "reverse.cu:" in done.stderr, done.stderr


def test_bundled_operator(follow):
    done = follow("build/conformance-run --impl examples/")
    assert done.returncode == 0 and " 0 failed" in done.stdout, done.stdout + done.stderr
