"""What processes tell conformance-emulate. device/interpreted/emulation_log.hpp has the format."""

from __future__ import annotations

import os
import subprocess
from dataclasses import dataclass

LAUNCH, FINDING, FAULT, LEFT_OUT, OFFER, TEST_END = "LFEUCT"
TEST_VARIABLE = "CONFORMANCE_EMULATE_TEST"
_PATH = os.environ.get("CONFORMANCE_EMULATE_LOG", "")
CONFIGURATION = os.environ.get("CONFORMANCE_EMULATE_CONFIGURATION", "")
IS_FAST = "CONFORMANCE_EMULATE_FAST" in os.environ


@dataclass(frozen=True)
class Record:
    kind: str
    name: str
    message: str
    test: str


def size() -> int:
    return os.stat(_PATH).st_size


def records_from(offset: int) -> list[Record]:
    with open(_PATH, "rb") as log:
        log.seek(offset)
        fields = os.fsdecode(log.read()).split("\0")
    # Another process may be writing the last.
    return [Record(fields[i][0], fields[i][1:], *fields[i + 1 : i + 3]) for i in range(0, len(fields) - 4, 4)]


def add(kind: str, name: str, message: str) -> None:
    with open(_PATH, "ab", buffering=0) as log:
        log.write(os.fsencode("\0".join([kind + name, message, "", "1", ""])))


def unwaived(names: list[str]) -> list[str]:
    """Of those findings."""
    if not names or not (file := os.environ.get("CONFORMANCE_EMULATE_KNOWN_FAILURES")):
        return names
    command = [os.environ["CONFORMANCE_EMULATE_PROGRAM"], "--known-failures", file, "--unwaived", *names]
    return os.fsdecode(subprocess.run(command, capture_output=True, check=True).stdout).splitlines()
