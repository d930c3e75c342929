"""How much each kind of PyTorch's operators has done, and what that leaves of a reference's work."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any

from torch.utils._python_dispatch import TorchDispatchMode

from conformance.judge.likeness import Samples
from conformance.tracing.host_mode import tensors_in
from conformance.tracing.program import ATTENTION, PRODUCTS, by_name, multiplications_of, name_of_operator

# By kind of operator: multiplications for the products, and elements for any other.
Work = Counter[str]
OF_PRODUCTS = "products"
_MAKES = re.compile(r"(new_)?(empty|zeros?|ones|full|fill|scalar_tensor|resize)(_like|_strided|_)?")
_MOVES = {"clone", "_to_copy", "copy_", "_unsafe_view", "_local_scalar_dense", "set_", "record_stream"}


def only_makes(operator: Any) -> bool:
    return bool(_MAKES.fullmatch(name_of_operator(operator)))


def work_of(operator: Any, args: Any, kwargs: Any, result: Any) -> Work:
    """A kind has one name on every device. Making, viewing and copying a tensor is no work."""
    name = name_of_operator(operator)
    if operator.is_view or only_makes(operator) or name in _MOVES:
        return Work()
    name = ATTENTION if "scaled_dot_product" in name else re.sub(r"^_?(native_|cudnn_)?|_$", "", name)
    if name in (*PRODUCTS, ATTENTION):
        return Work({OF_PRODUCTS: multiplications_of(name, by_name(operator, args, kwargs))})
    return Work({name: max((own.numel() for own in tensors_in([args, kwargs, result])), default=0)})


class Meter(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.work, self.samples = Work(), Samples()

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **(kwargs or {}))
        self.work += (work := work_of(operator, args, kwargs or {}, result))
        for tensor in tensors_in(result) if work else ():
            self.samples.add(tensor)
        return result


def leaves_nothing(of_pytorch: Work, reference: Work) -> bool:
    """Whether PyTorch has done most of every operator of the reference."""
    return bool(reference) and all(2 * of_pytorch[kind] > own for kind, own in reference.items())


def share_left(of_pytorch: Work, reference: Work) -> float:
    """An operator that the reference lacks may stand for any part of it, and so counts in proportion."""
    if not (left := (reference - of_pytorch).total()):
        return float(not reference)
    return left / reference.total() * left / (left + (of_pytorch - reference).total())
