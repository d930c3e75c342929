"""The cases for Triton's autotuner. Every other case has had the first configuration that it was offered."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from conformance.cases.recipe import TUNING, Change, Recipe
from conformance.worker.autotuning import WINNERS


def other_configurations(
    offers: Mapping[Recipe, Mapping[str, int]], everywhere: Sequence[Recipe]
) -> Iterator[Recipe]:
    """`offers` has the configurations that each passed case was offered, with their numbers.

    Each is run in the cases `everywhere`, or else in the first in which its kernel's pruning has left it.
    """
    covered: set[str] = set()
    for recipe in dict.fromkeys([*everywhere, *offers]):
        offered = offers.get(recipe, {})
        wanted = {
            label: own for label, own in offered.items() if recipe in everywhere or label not in covered
        }
        covered |= wanted.keys()
        for number in sorted(set(wanted.values()) - {0}):
            text = f"autotuning configuration {number + 1}" + (
                f", and {recipe.change.text}" if recipe.change else ""
            )
            name = f"configuration_{number + 1}" + (f"_{recipe.name}" if recipe.change else "")
            attributes = recipe.attributes | {TUNING: str(number)}
            yield replace(recipe, name=name, change=Change("tuning", "", text), attributes=attributes)


def while_tuning(usual: Recipe, free: tuple[str, ...]) -> Iterator[Recipe]:
    text = "the repeated launches of autotuning, whose writes need restore_value or reset_to_zero"
    # On positive values, a ReLU can be repeated with no harm.
    for winner, stress in zip(WINNERS, ("", "negative"), strict=True):
        attributes = usual.attributes | {TUNING: winner}
        name, change = f"{usual.name}_while_the_{winner.replace(' ', '_')}", Change("tuning", "itself", text)
        yield replace(usual, name=name, change=change, attributes=attributes, stress=stress, stressed=free)
