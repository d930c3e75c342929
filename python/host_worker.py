"""Started by conformance-run: makes this process a worker for a Python implementation."""

import sys

from conformance.host import main

main(sys.argv[1], sys.argv[2:])
