"""Reads the operators of a file that is given as --reference."""

from __future__ import annotations

import runpy
import sys
from pathlib import Path

from conformance.tracing.reference import Arguments, DefinitionError, Reference


def load_references(path: Path) -> dict[str, Reference]:
    sys.path.insert(0, str(path.parent))
    names = runpy.run_path(str(path), run_name="conformance_reference")
    examples = names.get("EXAMPLES")
    if not isinstance(examples, dict) or not examples:
        raise DefinitionError("it needs EXAMPLES, a dict of arguments by the name of a function")
    references = {}
    for name, example in examples.items():
        if isinstance(example, Reference):
            references[name] = example
            continue
        if not callable(function := names.get(name)):
            raise DefinitionError(f"EXAMPLES names {name!r}, which is no function of the file")
        arguments, tensors = Arguments.of(function, example)
        given = arguments.positional | arguments.keywords
        attributes = {key: value for key, value in given.items() if type(value) in (bool, int, float, str)}
        references[name] = Reference(
            function, arguments, tensors, names.get("AXES", {}).get(name, {}), attributes
        )
    return references
