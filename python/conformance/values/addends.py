"""A kernel may start a product's totals from a tensor that the reference adds to them in a later step."""

from __future__ import annotations

import functools
from typing import Any

import torch

from conformance.tracing.program import PRODUCTS, Place, Program, Step
from conformance.values.products import Product
from conformance.values.replay import Arguments

_SIDES = (("self", "other"), ("other", "self"))


@functools.lru_cache(maxsize=16)
def _additions_in(program: Program) -> dict[Step, list[tuple[Step, str, str]]]:
    """For each step that adds a tensor to a product as it came: that product, its key, and the tensor's."""
    products: dict[int, Step] = {}
    found: dict[Step, list[tuple[Step, str, str]]] = {}
    for step in program.steps:
        is_sum = step.name in ("add", "sub") and step.arguments.get("alpha") == 1
        for key, other in _SIDES if is_sum else ():
            own, start = step.arguments[key], step.arguments[other]
            if isinstance(own, Place) and isinstance(start, Place) and own.storage in products:
                product = products[own.storage]
                if start.dtype.is_floating_point and start.numel() and own.dtype == product.targets[0].dtype:
                    found.setdefault(step, []).append((products.pop(own.storage), key, other))
        for own in step.written:
            products.pop(own.storage, None)
        is_new = step.name in PRODUCTS and len(step.results) == 1 and not step.written
        if is_new and step.targets[0].dtype.is_floating_point:
            products[step.targets[0].storage] = step
    return found


class Addends:
    """For one rough run."""

    def __init__(self, program: Program) -> None:
        self._program, self._additions = program, _additions_in(program)
        self._awaited = {product for own in self._additions.values() for product, _, _ in own}
        self._products: dict[Step, Product] = {}

    def note(self, step: Step, product: Product | None) -> None:
        """After a step has run."""
        if product and step in self._awaited:
            self._products[step] = product

    def errors_of(self, step: Step, arguments: Arguments) -> Any:
        """To be added to the result of that step, or None."""
        errors = []
        for source, key, other in self._additions.get(step, ()):
            if product := self._products.pop(source, None):
                placed = functools.partial(self._placed, source.targets[0], step.arguments[key])
                errors.append(product.drift_from(arguments[other], placed))
        return functools.reduce(torch.add, errors) if errors else None

    def _placed(self, made: Place, read: Place, result: Any) -> Any:
        storage = result.new_zeros(self._program.storages[made.storage].size)
        storage.as_strided(made.shape, made.strides, made.offset).copy_(result)
        return storage.as_strided(read.shape, read.strides, read.offset)
