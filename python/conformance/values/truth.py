"""The reference in float64, which stands for its exact result."""

from __future__ import annotations

import functools
from typing import Any

import torch

from conformance.tracing.program import (
    ATTENTION,
    PRODUCTS,
    Program,
    Step,
    by_name,
    called,
    name_of_operator,
    with_each,
)
from conformance.values.attention import attention
from conformance.values.replay import Arguments, Regime, write_back
from conformance.values.roles import CASTS, UNWRITTEN, is_float, roles_of

# A number from which down it stands for -inf.
_LEAST_MASK = -1e4


class Truth(Regime):
    def __init__(self, program: Program, device: Any, has_finite_inputs: bool) -> None:
        super().__init__(program, device)
        self.roles, self.has_finite_inputs = roles_of(program), has_finite_inputs

    @property
    def spreads(self) -> bool:
        """Whether a NaN or an infinity goes wherever it could in a sound kernel."""
        return not self.has_finite_inputs

    def type_for(self, dtype: Any) -> Any:
        return torch.complex128 if dtype.is_complex else torch.float64 if dtype.is_floating_point else dtype

    def unwritten(self, count: int, dtype: Any) -> Any:
        return torch.full([count], self.unknown(dtype), dtype=self.type_for(dtype), device=self.device)

    def unknown(self, dtype: Any) -> float:
        """Stands for a value that PyTorch leaves open."""
        return torch.nan if is_float(dtype) else 0

    def run(self, step: Step, arguments: Arguments) -> Any:
        if step.name in UNWRITTEN:
            place = step.targets[0]
            return self.unwritten(place.numel(), place.dtype).view(place.shape)
        if step.name in CASTS:
            return self._cast(step, arguments)
        if step.name in ("_safe_softmax", "masked_fill", "where") and self.spreads:
            return _spread(step.name, arguments, self.compute(step, self._widened(step, arguments)))
        if step.name == ATTENTION:
            return attention(self, step, arguments)
        # A constant is what the reference makes of it.
        if not step.operands or step.name.endswith("_like") or step.name.startswith("new_"):
            return self.as_written(step, self._narrowed(step, arguments) if step.operands else arguments)
        if not step.is_foreign:
            try:
                return self.compute(step, self._widened(step, arguments))
            except (NotImplementedError, TypeError):
                pass
            except RuntimeError as error:
                if isinstance(error, torch.OutOfMemoryError | torch.linalg.LinAlgError):
                    raise
        # Not every operator has float64.
        narrow = self._narrowed(step, arguments)
        result = self.as_written(step, narrow)
        write_back(step, arguments, narrow)
        return self.after_narrow(step, with_each(self.loaded, result, torch.Tensor))

    def after_narrow(self, step: Step, result: Any) -> Any:
        return result

    def compute(self, step: Step, arguments: Arguments) -> Any:
        return self.as_written(step, arguments)

    def apply(self, operator: Any, *args: Any) -> Any:
        """A part of a larger step."""
        return operator(*args)

    def stored(self, x: Any, dtype: Any, is_weight: bool = False) -> Any:
        """Within a larger step: a result that a kernel may keep in that type."""
        return x

    def summable(self, values: Any) -> Any:
        """What a softmax's weights multiply."""
        return values

    def _widened(self, step: Step, arguments: Arguments) -> Arguments:
        wide = {
            key: self.type_for(own) if isinstance(own, torch.dtype) else own for key, own in arguments.items()
        }
        if "half_to_float" in wide:
            wide["half_to_float"] = False
        if step.name == "nan_to_num" and is_float(dtype := step.targets[0].dtype):
            largest = torch.finfo(dtype).max
            wide |= {
                key: own for key, own in (("posinf", largest), ("neginf", -largest)) if wide[key] is None
            }
        return wide

    @staticmethod
    def _narrowed(step: Step, arguments: Arguments) -> Arguments:
        types = iter(place.dtype for place in step.operands)
        return {
            key: with_each(lambda x: x.to(next(types)), own, torch.Tensor) for key, own in arguments.items()
        }

    def _cast(self, step: Step, arguments: Arguments) -> Any:
        x, dtype = arguments["src" if "src" in arguments else "self"], step.targets[0].dtype
        if step in self.roles.demanded:
            x = x.to(dtype)
        elif x.is_floating_point() and not is_float(dtype) and dtype != torch.bool:
            limits = torch.iinfo(dtype)
            x = torch.where((x > limits.min - 1.0) & (x < limits.max + 1.0), x.to(dtype), self.unknown(dtype))
        x = self.after_cast(step, x.to(self.type_for(dtype), copy=step.name != "copy_"))
        return arguments["self"].copy_(x) if step.name == "copy_" else x.expand(step.targets[0].shape)

    def after_cast(self, step: Step, x: Any) -> Any:
        return x


def _spread(name: str, arguments: Arguments, result: Any) -> Any:
    if not result.is_floating_point():
        return result
    if name == "_safe_softmax":
        # A row of -inf that an infinite input has made is no masked row.
        is_spoilt = (arguments["self"] == -torch.inf).all(arguments["dim"], keepdim=True)
    else:
        # A kernel may mask a score by adding -inf to it.
        sides = [arguments[key] for key in ("self", "other") if key in arguments]
        is_spoilt = (result <= _LEAST_MASK) & ~functools.reduce(
            torch.logical_and, (x < torch.inf for x in sides)
        )
    return result.masked_fill_(is_spoilt, torch.nan)


class Absorbing(Truth):
    """As a kernel that skips what is masked: zero times a NaN is zero, and so is a masked NaN's weight."""

    spreads = False

    def unknown(self, dtype: Any) -> float:
        return 0

    def compute(self, step: Step, arguments: Arguments) -> Any:
        if step.name in PRODUCTS or step.name in ("mul", "add", "_softmax"):
            return self._absorbing(step.operator, arguments)
        return super().compute(step, arguments)

    def apply(self, operator: Any, *args: Any) -> Any:
        if name_of_operator(operator) in ("bmm", "add", "_softmax"):
            return self._absorbing(operator, by_name(operator, args, {}))
        return operator(*args)

    @staticmethod
    def _absorbing(operator: Any, arguments: Arguments) -> Any:
        name = name_of_operator(operator)

        def run(**others: Any) -> Any:
            return called(operator, operator, arguments | others)

        if name == "_softmax":
            return run().masked_fill_(
                (arguments["self"] == -torch.inf).all(arguments["dim"], keepdim=True), 0
            )
        if name in ("mul", "add"):
            result, absorbs = run(), 0 if name == "mul" else -torch.inf
            is_absorbed = (arguments["self"] == absorbs) | (arguments["other"] == absorbs)
            return result.masked_fill_(is_absorbed, absorbs) if result.is_floating_point() else result
        left, right = keys = PRODUCTS[name]
        a, b = (arguments[key] for key in keys)
        if name == "convolution_backward" or not a.is_floating_point():
            return run()
        is_bad = [(~own.isfinite()).double() for own in (a, b)]
        counts = [(own != 0).double() for own in (a, b)]
        added = {
            key: torch.zeros_like(own)
            for key, own in arguments.items()
            if isinstance(own, torch.Tensor) and key not in keys
        }
        meets = run(**added, **{left: is_bad[0], right: counts[1]}) + run(
            **added, **{left: counts[0], right: is_bad[1]}
        )
        return run(**{left: a.nan_to_num(0, 0, 0), right: b.nan_to_num(0, 0, 0)}).masked_fill_(
            meets != 0, torch.nan
        )
