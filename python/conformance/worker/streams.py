"""Orders a library's own CUDA stream with the harness's, as DLPack asks of whoever hands out a tensor."""

import ctypes
import functools

LEGACY_DEFAULT = 1
NO_ORDERING = -1
_EVENT_WITHOUT_TIMING = 2

_borrowers: set[int] = set()


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call(name: str, *arguments: object) -> None:
    if status := getattr(_driver(), name)(*arguments):
        raise RuntimeError(f"{name} failed with CUresult {status}")


def _make_wait(waiting: int, awaited: int) -> None:
    event = ctypes.c_void_p()
    _call("cuEventCreate", ctypes.byref(event), _EVENT_WITHOUT_TIMING)
    try:
        _call("cuEventRecord", event, ctypes.c_void_p(awaited))
        _call("cuStreamWaitEvent", ctypes.c_void_p(waiting), event, 0)
    finally:
        _call("cuEventDestroy_v2", event)


def lend_to(consumer: int | None, own: int) -> None:
    """Makes the consumer's stream wait for what is on the harness's."""
    consumer = consumer or LEGACY_DEFAULT
    if consumer not in (own or LEGACY_DEFAULT, NO_ORDERING) and consumer not in _borrowers:
        _make_wait(consumer, own)
        _borrowers.add(consumer)


def join_borrowers(own: int) -> None:
    """After a call, so that the harness's next work follows what those streams were given."""
    while _borrowers:
        _make_wait(own, _borrowers.pop())
