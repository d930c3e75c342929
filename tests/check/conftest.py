"""Tests of conformance.check, on a GPU if there is one. CONFORMANCE_BUILD_DIR says where the programs are."""

import shutil
import sys
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "python"))

import conformance  # noqa: E402


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def failure_of(kernel, reference, example, shrink=False, **options):
    with pytest.raises(conformance.Failure) as raised:
        conformance.check(kernel, reference, example, shrink=shrink, **options)
    if not shrink:
        shutil.rmtree(raised.value.folder)
    return raised.value


def failed_checks(report):
    return {
        check["name"] for case in report["cases"] for check in case["checks"] if check["status"] == "fail"
    }
