"""Where the checkout and the build are. CONFORMANCE_BUILD_DIR names another build than build/."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("CONFORMANCE_BUILD_DIR", ROOT / "build")).resolve()
RUN = BUILD / "conformance-run"


def variants_plugin(backend):
    """The plugin made from tests/faults/. CONFORMANCE_VARIANT picks its fault."""
    return BUILD / "tests" / f"variants_{backend}.so"
