"""Started by conformance-run: traces the references in the files that are its arguments."""

import functools
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from conformance.tracing.server import Server

LIFELINE, ANNOUNCEMENT = 3, 4
FILES = {Path(name).resolve() for name in sys.argv[1:]}


@functools.cache
def operators_in(path: Path) -> Mapping[str, Any]:
    from conformance.tracing.reference_file import load_operators

    if path.resolve() not in FILES:
        raise PermissionError("it is not among the references of this run")
    return load_operators(path)


if __name__ == "__main__":
    with Server(operators_in) as server:
        os.write(ANNOUNCEMENT, os.fsencode(server.address))
        server.serve_until_readable(LIFELINE)
