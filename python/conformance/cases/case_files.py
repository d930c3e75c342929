"""Cases for conformance-run, of the examples in a file that is given as --reference."""

from __future__ import annotations

import json
import random
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from conformance.cases import integers
from conformance.cases.plan import Plan, Scope
from conformance.cases.recipe import EXAMPLE, PASSED, Recipe
from conformance.cases.survey import Survey
from conformance.tracing.graph import name_of
from conformance.tracing.host_mode import Tensors
from conformance.worker import library


def save_case(recipe: Recipe, tensors: Tensors, description: str, file: Path, **members: Any) -> None:
    """The case is named after the file."""
    members |= {"attrs": recipe.attributes} if recipe.attributes else {}
    described = {
        "inputs": library.by_address(tensors),
        "description": description,
        "members": json.dumps(members),
    }
    library.ask("save_case", op=recipe.op, file=str(file), **described)


def write_cases(surveys: Mapping[str, Survey], seed: int, folder: Path) -> list[str]:
    """Those that `check` would run, but for layouts, which conformance-run varies itself."""
    files = []
    for number, (op, survey) in enumerate(surveys.items()):
        (folder / str(number)).mkdir()
        variations = replace(survey.variations, seed=seed)
        plan = Plan(survey, Scope(op, is_at_full_size=not survey.sizes.smaller()), lambda _: PASSED)
        for recipe in [Recipe(EXAMPLE, op), *(own for recipes in plan.rounds() for own in recipes)]:
            tensors = variations.make(recipe)
            if tensors is None or survey.prober.recorded(tensors, recipe.attributes) is None:
                continue
            files.append(folder / str(number) / f"{recipe.name}.json")
            weak = {"weak": "It is made of the example."} if recipe.change else {}
            description = f"The example, with {recipe.change.text}." if recipe.change else "The example."
            save_case(recipe, tensors, description, files[-1], tags=["made"], **weak)
    return list(map(str, files))


def draw(survey: Survey, seed: int) -> dict[str, Any]:
    """The inputs of a case for --explore, which fills the floats itself."""
    dice, variations, sizes = random.Random(seed), survey.variations, {}
    for axis, size in variations.axes.sizes.items():
        near_a_power = max(2 ** dice.randint(0, (2 * size).bit_length()) + dice.randint(-1, 1), 1)
        step = survey.sizes.traits[axis].step
        sizes[axis] = (
            max(dice.choice([size, dice.randint(1, 2 * size), near_a_power, near_a_power]) // step, 1) * step
        )
    varied = tuple(
        name for name, role in variations.roles.items() if role.kind not in (integers.DATA, integers.KEPT)
    )
    recipe = Recipe(str(seed), sizes=sizes, stress="other", stressed=varied)
    drawn = {}
    for name, tensor in (variations.make(recipe) or variations.layouts.example).items():
        contents: dict[str, Any] = {}
        if name in variations.roles and tensor.numel():
            ends = [int(end) for end in tensor.long().aminmax()]
            is_data = variations.roles[name].kind == integers.DATA
            contents = (
                {"fill": {"uniform": ends}} if is_data else {"values": tensor.long().flatten().tolist()}
            )
        drawn[name] = {
            "dtype": name_of(tensor.dtype),
            "shape": list(tensor.shape),
            "contents": json.dumps(contents)[1:-1],
        }
    return drawn
