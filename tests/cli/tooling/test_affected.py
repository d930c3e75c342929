"""clang-tidy is given every source that a change can affect."""

import sys

import pytest

from support.commands import shell
from support.paths import ROOT

FILES = {
    ".clang-tidy": "",
    "README.md": "",
    "include/conformance/abi.h": "",
    "harness/inner.hpp": "#include <conformance/abi.h>\n#include <vector>",
    "harness/outer.hpp": '#if 0\n#  include "inner.hpp"\n#endif',
    "harness/a.cpp": '#include "harness/outer.hpp"',
    "reports/html/page.html": "",
    "reports/b.cpp": '#include "html_assets.hpp"',
}
BOTH = ["harness/a.cpp", "reports/b.cpp"]


def commit(folder):
    shell("git", "add", "-A", cwd=folder)
    shell("git", "-c", "user.name=a", "-c", "user.email=a@b", "commit", "-m", "a", cwd=folder)
    return shell("git", "rev-parse", "HEAD", cwd=folder).strip()


def chosen(folder, base):
    sources = sorted(file.relative_to(folder) for file in folder.rglob("*.cpp"))
    return shell(sys.executable, ROOT / ".ci/affected.py", base, *sources, cwd=folder).split("\0")[:-1]


@pytest.fixture
def base(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    shell("git", "init", tmp_path)
    return commit(tmp_path)


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        ("README.md", []),
        ("reports/b.cpp", ["reports/b.cpp"]),
        ("reports/new.cpp", ["reports/new.cpp"]),
        ("reports/html/page.html", ["reports/b.cpp"]),
        ("include/conformance/abi.h", ["harness/a.cpp"]),
        (".clang-tidy", BOTH),
    ],
)
def test_change_counts_before_and_after_its_commit(tmp_path, base, changed, expected):
    (tmp_path / changed).write_text("// changed")
    assert chosen(tmp_path, base) == expected
    commit(tmp_path)
    assert chosen(tmp_path, base) == expected


def test_moved_header_affects_those_that_still_include_it(tmp_path, base):
    (tmp_path / "harness/inner.hpp").rename(tmp_path / "harness/moved.hpp")
    commit(tmp_path)
    assert chosen(tmp_path, base) == ["harness/a.cpp"]


def test_missing_base_means_everything(tmp_path, base):
    assert chosen(tmp_path, "1" * 40) == BOTH
