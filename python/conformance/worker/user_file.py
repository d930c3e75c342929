"""The user's file under its module name, for a spawned helper process that is sent one of its functions."""

import os
from pathlib import Path

from conformance.worker.implementation import FILE_VARIABLE, import_file

import_file(Path(os.environ[FILE_VARIABLE]))
