"""Reads the operators of a file that is given as --reference."""

from __future__ import annotations

import runpy
import sys
from pathlib import Path

from conformance.tracing.answers import copy_on_host, refuse_unusable
from conformance.tracing.arguments import Arguments, Callee, DefinitionError
from conformance.tracing.axes import Axes
from conformance.tracing.effects import effects_of
from conformance.tracing.reference import Reference


def load_references(path: Path) -> dict[str, Reference]:
    sys.path.insert(0, str(path.parent))
    names = runpy.run_path(str(path), run_name="conformance_reference")
    examples = names.get("EXAMPLES")
    if not isinstance(examples, dict) or not examples:
        raise DefinitionError("it needs EXAMPLES, a dict of arguments by the name of a function")
    references = {}
    for name, example in examples.items():
        if not callable(function := names.get(name)):
            raise DefinitionError(f"EXAMPLES names {name!r}, which is no function of the file")
        arguments, tensors = Arguments.of(function, example)
        given = arguments.positional | arguments.keywords
        attributes = {key: value for key, value in given.items() if type(value) in (bool, int, float, str)}
        dense = {key: copy_on_host(tensor) for key, tensor in tensors.items()}
        axes = Axes(dense, names.get("AXES", {}).get(name, {}))
        reference = references[name] = Reference(Callee(function, arguments), dense, axes, attributes)
        effects = effects_of(reference, [])
        refuse_unusable(effects.program)
        reference.updated, reference.outputs = effects.updated, tuple(effects.program.outputs)
    return references
