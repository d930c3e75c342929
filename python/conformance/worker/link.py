"""Connects `check` and a worker. Storages cross whole, in shared memory, so that views stay views."""

from __future__ import annotations

import io
import itertools
import mmap
import os
import pickle
from dataclasses import dataclass
from multiprocessing import reduction
from multiprocessing.connection import Connection
from typing import Any

import torch

_ALIGNMENT = 256


def _storage(contents: Any, is_on_gpu: bool) -> Any:
    count = len(contents)
    flat = (
        torch.frombuffer(contents, dtype=torch.uint8)
        if count
        else torch.empty(0, dtype=torch.uint8, device="cpu")
    )
    return flat.to("cuda" if is_on_gpu else "cpu", copy=True).untyped_storage()


def _typed(storage: Any, dtype: Any) -> Any:
    return torch.storage.TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)


def _as_type(bits: Any, dtype: Any) -> Any:
    return bits.view(dtype)


def reduce_storage(item: Any, keeps_gpu: bool = False) -> Any:
    """For a pickler's `reducer_override`."""
    # PyTorch cannot unpickle its newer types, such as float8, from a storage that is no TypedStorage.
    if type(item) is torch.Tensor and item.dtype in torch.storage._new_dtypes():
        return _as_type, (item.detach().view(getattr(torch, f"int{8 * item.itemsize}")), item.dtype)
    if isinstance(item, torch.storage.TypedStorage):
        return _typed, (item._untyped_storage, item.dtype)
    if isinstance(item, torch.UntypedStorage):
        flat = torch.empty(0, dtype=torch.uint8, device=item.device).set_(item)
        return _storage, (pickle.PickleBuffer(flat.cpu().numpy()), keeps_gpu and item.is_cuda)
    return NotImplemented


class _Pickler(pickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        return reduce_storage(item)


@dataclass(frozen=True)
class Parcel:
    """A pickle, and the storages that it has left out."""

    data: bytes
    buffers: list[Any]

    @classmethod
    def of(cls, item: Any) -> Parcel:
        stream = io.BytesIO()
        buffers: list[Any] = []
        _Pickler(stream, protocol=5, buffer_callback=buffers.append).dump(item)
        return cls(stream.getvalue(), buffers)

    def open(self) -> Any:
        return pickle.loads(self.data, buffers=self.buffers)


def _places(sizes: list[int]) -> list[int]:
    """Where each starts, and then where the last ends."""
    return list(itertools.accumulate((size + _ALIGNMENT - size % _ALIGNMENT for size in sizes), initial=0))


class Link(Connection):
    def send_parcel(self, parcel: Parcel) -> None:
        contents = [buffer.raw() for buffer in parcel.buffers]
        sizes = [own.nbytes for own in contents]
        self.send((parcel.data, sizes))
        if not sizes:
            return
        with open(os.memfd_create("conformance-tensors"), "wb") as shared:
            shared.truncate(_places(sizes)[-1])
            for place, own in zip(_places(sizes), contents, strict=False):
                shared.seek(place)
                shared.write(own)
            shared.flush()
            reduction.send_handle(self, shared.fileno(), None)

    def receive_parcel(self) -> Parcel:
        data, sizes = self.recv()
        if not sizes:
            return Parcel(data, [])
        with open(reduction.recv_handle(self), "r+b") as shared:
            memory = memoryview(mmap.mmap(shared.fileno(), 0))
        return Parcel(
            data, [memory[place : place + size] for place, size in zip(_places(sizes), sizes, strict=False)]
        )

    def tell(self, kind: str, contents: Any = None) -> None:
        self.send_parcel(Parcel.of((kind, contents)))

    def listen(self) -> tuple[str, Any]:
        kind, contents = self.receive_parcel().open()
        return kind, contents
