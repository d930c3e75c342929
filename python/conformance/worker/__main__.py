"""Started by conformance-run with the harness's module and its own flags: a worker for a Python file."""

import sys

from conformance.worker.host import main

main(sys.argv[1], sys.argv[2:])
