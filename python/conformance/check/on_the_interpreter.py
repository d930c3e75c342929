"""Which of the cases that have passed on a GPU also run on the interpreter, where a race shows."""

from __future__ import annotations

import math

from conformance.cases.recipe import HUGE, PASSED, Recipe
from conformance.cases.size_plan import SMALLER
from conformance.check.verdict import Outcomes, status_of

# What only the interpreter is asked. It is a smaller GPU, for which the code may refuse or round otherwise.
CHECKS = {"race", "unwritten", "barrier", "shared_memory", "address_space", "guard_pages"}
# Of the inputs. The largest below this has the most blocks and tiles.
_MOST_ELEMENTS = 1 << 17


def cases_for_the_interpreter(ended: Outcomes) -> list[Recipe]:
    """For the kernel and for its gradients: the example or its smaller form, and the largest other size."""
    sizes = {
        recipe: sum(map(math.prod, own.shapes.values()))
        for recipe, own in ended.items()
        if status_of(own) == PASSED and own.has_launched
        if not (recipe.suffix or recipe.in_graph or recipe.row or HUGE in recipe.attributes)
    }
    chosen = []
    for op in dict.fromkeys(own.op for own in sizes):
        small = [own for own in sizes if own.op == op and sizes[own] <= _MOST_ELEMENTS]
        usual = [own for own in small if own.is_example or own.stored or own.name.startswith(SMALLER)]
        others = [own for own in small if own.change and own.change.kind == "sizes"]
        chosen += [*usual[:1], *sorted(others, key=sizes.__getitem__)[-1:]]
    return list(dict.fromkeys(chosen))
