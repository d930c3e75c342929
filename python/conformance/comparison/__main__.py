"""Started by conformance-compare."""

import sys

from conformance.comparison.comparison import main
from conformance.programs import program

if __name__ == "__main__":
    sys.exit(main(program("conformance-run"), sys.argv[1:]))
