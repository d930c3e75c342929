"""Started by conformance-run: makes this process a worker for a Python implementation."""

import sys

from conformance.host import main

# The implementation's spawned helpers import this file too.
if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
