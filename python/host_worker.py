"""Started by conformance-run: becomes a worker for a Python implementation, or hands over to a warm one."""

import os
import sys

from conformance.checking.warm import ADDRESS_VARIABLE, hand_over

# The implementation's spawned helpers import this file too.
if __name__ == "__main__":
    if ADDRESS_VARIABLE in os.environ:
        hand_over("conformance.host", sys.argv[1:])
    from conformance.host import main

    main(sys.argv[1], sys.argv[2:])
