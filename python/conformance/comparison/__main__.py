"""Started by conformance-compare with the path of conformance-run, and then its own arguments."""

import sys
from pathlib import Path

from conformance.comparison.comparison import main

if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
