"""Reads the operators of a file that is given as --reference."""

from __future__ import annotations

import functools
import runpy
import sys
from dataclasses import dataclass
from pathlib import Path

import torch

from conformance.cases.layouts import Layouts
from conformance.cases.survey import Declared, Survey
from conformance.tracing.answers import copy_on_host, refuse_unusable
from conformance.tracing.arguments import Arguments, Callee, DefinitionError
from conformance.tracing.axes import NamedAxes
from conformance.tracing.effects import effects_of
from conformance.tracing.program import Program
from conformance.tracing.reference import Reference
from conformance.values.roles import roles_of


@dataclass
class Operator:
    reference: Reference
    # On its example.
    program: Program
    # None if the file does not name them.
    axes: NamedAxes | None

    @functools.cached_property
    def survey(self) -> Survey:
        return Survey(self.reference, self.program, Layouts(self.reference.example), Declared(self.axes))


def load_operators(path: Path) -> dict[str, Operator]:
    # So that a made case is the same in the run that repeats it.
    torch.manual_seed(0)
    sys.path.insert(0, str(path.parent))
    names = runpy.run_path(str(path), run_name="conformance_reference")
    examples = names.get("EXAMPLES")
    if not isinstance(examples, dict) or not examples:
        raise DefinitionError("it needs EXAMPLES, a dict of arguments by the name of a function")
    operators = {}
    for name, example in examples.items():
        if not callable(function := names.get(name)):
            raise DefinitionError(f"EXAMPLES names {name!r}, which is no function of the file")
        arguments, tensors = Arguments.of(function, example)
        given = arguments.positional | arguments.keywords
        attributes = {key: value for key, value in given.items() if type(value) in (bool, int, float, str)}
        dense = {key: copy_on_host(tensor) for key, tensor in tensors.items()}
        reference = Reference(Callee(function, arguments), dense, attributes)
        effects = effects_of(reference, [])
        refuse_unusable(effects.program)
        reference.updated, reference.outputs = effects.updated, tuple(effects.program.outputs)
        reference.is_loop = roles_of(effects.program).is_loop
        operators[name] = Operator(reference, effects.program, names.get("AXES", {}).get(name))
    return operators
