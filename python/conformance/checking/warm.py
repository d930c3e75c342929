"""Workers that have PyTorch imported, and the GPU started, before they are asked for.

A server forks a spare in advance. The process that conformance-run starts hands its descriptors to that
spare, and ends as the spare does. The spare ends when that process is killed.
"""

from __future__ import annotations

import array
import contextlib
import importlib
import json
import os
import select
import signal
import socket
import sys
import threading
import traceback
from typing import NoReturn

ADDRESS_VARIABLE = "CONFORMANCE_WARM_WORKERS"
# The standard streams, and those of harness/workers/protocol.hpp.
_MOST_DESCRIPTORS = 6
_PRELOADED = ("torch", "torch._dynamo", "triton", "conformance.host", "conformance.checking.worker")


def hand_over(module: str, arguments: list[str], descriptors: int = _MOST_DESCRIPTORS) -> NoReturn:
    """Has a spare call the module's `main` in place of this process."""
    request = {
        "module": module,
        "arguments": arguments,
        "environment": dict(os.environ),
        "folder": os.getcwd(),
    }
    with socket.socket(socket.AF_UNIX) as link:
        link.connect(os.environ[ADDRESS_VARIABLE])
        socket.send_fds(link, [b"."], array.array("i", range(descriptors)))
        link.sendall(json.dumps(request).encode() + b"\n")
        code = int(link.recv(16) or 2)
    if code < 0:
        with contextlib.suppress(OSError):
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)


def _be_spare(monitor: socket.socket, uses_gpu: bool) -> None:
    if uses_gpu:
        importlib.import_module("torch").zeros(1, device="cuda").add_(1).cpu()
    for link in socket.recv_fds(monitor, 1, 1)[1]:
        with socket.socket(fileno=link) as client, client.makefile("rb") as stream:
            descriptors = socket.recv_fds(client, 1, _MOST_DESCRIPTORS)[1]
            request = json.loads(stream.readline())
        os.setpgid(0, 0)
        for number, descriptor in enumerate(descriptors):
            os.dup2(descriptor, number)
            os.close(descriptor)
        os.chdir(request["folder"])
        os.environ.clear()
        os.environ.update(request["environment"])
        del os.environ[ADDRESS_VARIABLE]
        importlib.import_module(request["module"]).main(request["arguments"][0], request["arguments"][1:])


def _be_monitor(listener: socket.socket, taken: int, uses_gpu: bool) -> None:
    own_end, spare_end = socket.socketpair()
    if (spare := os.fork()) == 0:
        listener.close()
        own_end.close()
        return _be_spare(spare_end, uses_gpu)
    client = listener.accept()[0]
    os.write(taken, b".")
    socket.send_fds(own_end, [b"."], [client.fileno()])

    def end_spare() -> None:
        for target in (-spare, spare):
            with contextlib.suppress(ProcessLookupError):
                os.kill(target, signal.SIGKILL)

    def watch_client() -> None:
        poll = select.poll()
        poll.register(client, select.POLLRDHUP)
        poll.poll()
        end_spare()

    threading.Thread(target=watch_client, daemon=True).start()
    os.waitid(os.P_PID, spare, os.WEXITED | os.WNOWAIT)
    end_spare()  # For the helpers that it has left.
    with contextlib.suppress(ConnectionError):
        client.sendall(str(os.waitstatus_to_exitcode(os.waitpid(spare, 0)[1])).encode())


def serve(listening: int, uses_gpu: bool) -> None:
    """Until its standard input is closed. It must lead its process group."""
    listener = socket.socket(fileno=os.dup2(listening, 64, inheritable=False))
    if listening != listener.fileno():
        os.close(listening)
    # These numbers are kept free for a worker's own.
    for number in range(3, _MOST_DESCRIPTORS):
        os.dup2(0, number)
    for name in _PRELOADED:
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    # Triton hashes its own installation once in each process.
    with contextlib.suppress(ImportError, AttributeError):
        importlib.import_module("triton.runtime.cache").triton_key()
    is_taken, taken = os.pipe()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        if os.fork() == 0:
            try:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                _be_monitor(listener, taken, uses_gpu)
            except Exception:
                traceback.print_exc()
            finally:
                os._exit(2)
        if sys.stdin in select.select([sys.stdin, is_taken], [], [])[0]:
            os.killpg(0, signal.SIGKILL)
        os.read(is_taken, 1)
