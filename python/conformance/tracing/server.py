"""The socket on which conformance-run and its workers ask about a reference, once for each question."""

from __future__ import annotations

import os
import select
import socket
import tempfile
import traceback
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import msgpack


class Server(ExitStack):
    """`operators_in` gives the operators of a file."""

    def __init__(self, operators_in: Callable[[Path], Mapping[str, Any]]) -> None:
        super().__init__()
        self._operators_in = operators_in
        self._judges: dict[tuple[str, str], Any] = {}
        self.address = os.path.join(self.enter_context(tempfile.TemporaryDirectory()), "tracer")
        self._listener = self.enter_context(socket.create_server(self.address, family=socket.AF_UNIX))

    def serve_until_readable(self, descriptor: int) -> None:
        while descriptor not in select.select([descriptor, self._listener.fileno()], [], [])[0]:
            # A worker may be ended in the middle of its question.
            with suppress(ConnectionError, ValueError), self._listener.accept()[0] as link:
                with link.makefile("rb") as stream:
                    question = msgpack.unpackb(stream.read(), unicode_errors="surrogateescape")
                link.sendall(msgpack.packb(self._answer(question), unicode_errors="surrogateescape"))

    def _answer(self, question: dict[str, Any]) -> dict[str, Any]:
        failure = f"cannot use the reference {question['file']}:"
        try:
            import torch

            from conformance.cases import case_files
            from conformance.tracing import answers
            from conformance.tracing.arguments import DefinitionError
            from conformance.values.answers import Judge
        except ImportError as error:
            return {"error": f"{failure} {error}"}
        try:
            operators = self._operators_in(Path(question["file"]))
            if question["ask"] == "describe":
                return answers.describe({name: own.reference for name, own in operators.items()})
            if question["ask"] == "make_cases":
                folder = Path(tempfile.mkdtemp(dir=os.path.dirname(self.address)))
                surveys = {name: own.survey for name, own in operators.items()}
                return {"files": case_files.write_cases(surveys, question["seed"], folder)}
            if question["ask"] == "draw":
                return case_files.draw(operators[question["op"]].survey, question["seed"])
            reference = operators[question["op"]].reference
            if (key := (question["file"], question["op"])) not in self._judges:
                self._judges[key] = Judge(
                    lambda method, *asked: getattr(answers, method)(reference, *asked), torch.device("cpu")
                )
            return dict(self._judges[key].answer(question))
        except (DefinitionError, OSError) as error:
            return {"error": f"{failure} {error}"}
        except Exception:
            return {"error": f"{failure}\n{traceback.format_exc().rstrip()}"}
