"""Puts what was found about one output into the checks of a report."""

from __future__ import annotations

import math
from typing import Any

import torch

from conformance.tracing.graph import name_of
from conformance.tracing.host_mode import Tensors
from conformance.values.proof import Proof, index_of
from conformance.values.yardstick import Reading

Check = dict[str, Any]

# In a report, an accuracy ratio fails above this.
_LIMIT = 2
_LARGEST_REPORTED = 1e30


def percent(share: float) -> str:
    return f"{100 * share:.2g}%" if share < 0.1 else f"{100 * share:.0f}%"


class Output:
    """The kernel's result of that name."""

    def __init__(self, name: str, values: Any, inputs: Tensors) -> None:
        self.name, self.values, self.size, self._inputs = name, values, values.numel(), inputs
        self.is_float = values.is_floating_point()

    def check(self, name: str, status: str, message: str, **more: Any) -> Check:
        return {"name": name, "status": status, "message": message, "tensor": self.name, **more}

    def values_check(self, proof: Proof | None, grade: str, why_unproven: str) -> Check:
        errors = self._errors(proof.errors if proof else {}, proof.failed if proof else [])
        proven = self.size - errors["unconstrained"]
        if errors["failed"]:
            what = f"outside their {grade} bounds" if self.is_float else "wrong"
            among = (
                f"{self.size}" if proof and proof.errors["elements"] == self.size else f"the {proven} proven"
            )
            message = f"{errors['failed']} of {among} elements of {self.name} are {what}"
            return self.check("values", "fail", message, errors=errors)
        if self.size and not proven:
            message = f"no element of {self.name} has a {grade} bound" + (
                why_unproven and f": {why_unproven}"
            )
            return self.check("values", "skip", message, errors=errors)
        message = f"{self.name} is within its {grade} bounds"
        if proven < self.size:
            message += f" at the {proven} elements that have one ({percent(proven / self.size)})"
        elif self.is_float and 2 * errors["blind"] > self.size:
            message += ", but most of those could not have noticed an error of 1%"
        return self.check("values", "pass", message, errors=errors)

    def accuracy_check(
        self, reading: Reading, grade: str, truth: Any, limits: tuple[float, float] | None
    ) -> Check:
        """`limits` are those of the worst element."""
        numbers = {
            "error": reading.error,
            "yardstick": reading.allowed / _LIMIT,
            "ratio": reading.excess * _LIMIT,
        }
        accuracy = {key: min(own, _LARGEST_REPORTED) for key, own in numbers.items()}
        accuracy |= {"first": reading.first, "count": reading.count, "of_scale": reading.test == "factor"}
        more: dict[str, Any] = {"accuracy": accuracy}
        if limits:
            more["errors"] = self._errors(
                {"worst": self._element(int(reading.places[0]), truth, limits)}, reading.places
            )
        elif len(reading.stretches):
            more["errors"] = self._errors({}, []) | {"map": self.map_of(reading.stretches)}
        status = "fail" if reading.fails else "pass"
        return self.check("accuracy", status, self._accuracy_text(reading, grade), **more)

    def _accuracy_text(self, reading: Reading, grade: str) -> str:
        if reading.excess == 0:
            what = (
                "within its last rounding of the true values"
                if self.is_float
                else "what a sound evaluation can give"
            )
            return f"{self.name} is {what}"
        if not self.is_float and reading.test == "whole":
            differs = f"{self.name} differs from the true values in {percent(reading.error)} of its elements"
            return f"{differs}, where {grade} evaluations allow {percent(min(reading.allowed, 1))}"
        if not self.is_float or (
            reading.fails and (reading.test == "elements" or not reading.error < _LARGEST_REPORTED)
        ):
            count = max(len(reading.places), 1)
            return f"{count} of {self.size} elements of {self.name} are further off than {grade} allows"
        stretch = f"{self.name} is"
        if reading.count < self.size:
            first = f"{self.name}{index_of(reading.first, self.values.shape)}"
            stretch = f"{first} is" if reading.count == 1 else f"{reading.count} elements from {first} are"
        by = "a common factor of " if reading.test == "factor" else ""
        allowed = percent(reading.allowed)
        return f"{stretch} off by {by}{percent(reading.error)}, where {grade} evaluations allow {allowed}"

    def _errors_without_a_bound(self, places: Any, truth: Any) -> dict[str, Any]:
        """No element is worse than another, so the first stands for all."""
        expected = truth[places[0]].item()
        return self._errors({"worst": self._element(int(places[0]), truth, (expected, expected))}, places)

    def non_finite_check(self, places: Any, truth: Any) -> Check:
        if not len(places):
            return self.check(
                "non_finite", "pass", f"{self.name} keeps what is not finite in the reference's"
            )
        errors = self._errors_without_a_bound(places, truth)
        message = f"{len(places)} of {self.size} elements of {self.name} lack the reference's NaN or infinity"
        return self.check("non_finite", "fail", message, errors=errors)

    def tie_check(self, places: Any, truth: Any, wrong_sum: str) -> Check:
        """`places` are those that are needlessly not finite."""
        if wrong_sum and not len(places):
            message = f"{wrong_sum}. Several gradients are right where values tie, but all have one sum"
            every = torch.arange(self.size, device=places.device)
            return self.check("accuracy", "fail", message, errors=self._errors_without_a_bound(every, truth))
        if not len(places):
            return self.check(
                "accuracy", "skip", f"{self.name} is finite, and at a tie several gradients are right"
            )
        errors = self._errors_without_a_bound(places, truth)
        message = (
            f"{len(places)} of {self.size} elements of {self.name} are not finite, and the reference's are"
        )
        return self.check("accuracy", "fail", message, errors=errors)

    def _errors(self, proven: dict[str, Any], failed: Any) -> dict[str, Any]:
        """Those of the whole output, from those of a part."""
        counts = (
            "unconstrained",
            "single_valued",
            "correctly_rounded",
            "max_ulps",
            "bound_share",
            "blind",
            "elements",
        )
        errors: dict[str, Any] = dict.fromkeys(counts, 0) | proven
        rest = self.size - errors["elements"]
        errors |= {
            "elements": self.size,
            "unconstrained": errors["unconstrained"] + rest,
            "failed": len(failed),
        }
        errors |= {
            "dtype": name_of(self.values.dtype),
            "shape": list(self.values.shape),
            "blind": errors["blind"] + rest,
        }
        if len(failed):
            errors["map"] = self.map_of(failed)
            index = tuple(errors["worst"]["index"])
            alike = {name: own for name, own in self._inputs.items() if own.shape == self.values.shape}
            errors["worst"]["inputs"] = [
                {"tensor": name, "index": index, "value": _text(own[index].item(), own.dtype)}
                for name, own in alike.items()
            ]
        return errors

    def map_of(self, failed: Any) -> dict[str, Any]:
        width = self.values.shape[-1] if self.values.dim() else 1
        height = self.size // width
        rows, columns = min(height, 16), min(width, 64)
        bins = failed // width * rows // height * columns + failed % width * columns // width
        return {"rows": rows, "columns": columns, "counts": bins.bincount(minlength=rows * columns).tolist()}

    def _element(self, place: int, truth: Any, limits: tuple[float, float]) -> dict[str, Any]:
        dtype, actual = self.values.dtype, self.values.reshape(-1)[place].cpu()
        low, high = (_text(own, dtype) for own in limits)
        return {
            "index": index_of(place, self.values.shape),
            "inputs": [],
            "expected": _text(truth[place].item(), dtype),
            "low": low,
            "high": high,
            "actual": _text(actual.item(), dtype),
            "expected_bits": _bits(truth[place].cpu().to(dtype)),
            "actual_bits": _bits(actual),
        }


def _text(number: float, dtype: Any) -> str:
    if not dtype.is_floating_point:
        return str(int(number))
    return "NaN" if math.isnan(number) else repr(number) if dtype == torch.float64 else f"{number:.8g}"


def _bits(element: Any) -> str:
    return "0x" + bytes(element.reshape(1).clone().view(torch.uint8).flip(0).tolist()).hex().upper()
