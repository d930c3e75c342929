"""The lint step that keeps the folders in layers."""

import sys

import pytest

from support.commands import attempt
from support.paths import ROOT


@pytest.mark.parametrize(
    ("file", "included", "complaint"),
    [
        ("harness/cli/a.cpp", "harness/case/case.hpp", None),
        ("harness/case/a.cpp", "harness/cli/options.hpp", "not in a layer below"),
        ("device/kernels/a.cu", "reference/numbers/bound.hpp", "not in a layer below"),
        ("harness/check/a.cpp", "device/emulator/machine.hpp", "not in a layer below"),
        ("harness/misc/a.cpp", "harness/case/case.hpp", "in no layer"),
    ],
)
def test_include(tmp_path, file, included, complaint):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(f'#include "{included}"\n')
    done = attempt(sys.executable, ROOT / ".ci/layers.py", tmp_path)
    assert done.returncode == (1 if complaint else 0) and (complaint or "points down") in done.stdout
