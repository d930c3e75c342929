"""One HTML page about the reports of several libraries."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from html import escape
from typing import Any

Json = dict[str, Any]

_GRADES = ("strict", "standard", "storage", "tensor_core")
_RAN = ("pass", "fail", "xfail", "xpass")
# Checks that compare bits, with the condition that they vary.
_VARIED = {"repeat": "on a repeat", "row_alone": "of a row alone", "alignment": "at its least alignment"}
_STYLE = """
:root { color-scheme: light dark; --line: #8885; --good: #2a92; --bad: #e443 }
body { font: 15px/1.45 system-ui, sans-serif; margin: 2rem auto; max-width: 84rem; padding: 0 1rem }
.scroll { overflow-x: auto } table { border-collapse: collapse; width: 100% }
th, td { border: 1px solid var(--line); padding: .35rem .6rem; text-align: left; vertical-align: top }
.good { background: var(--good) } .bad { background: var(--bad) } small { display: block; opacity: .8 }
ul { margin: 0; padding-left: 1.1rem } code { font-size: 12px; overflow-wrap: anywhere } a { color: inherit }
td > a, summary { white-space: nowrap } details li { overflow-wrap: anywhere }
pre { white-space: pre-wrap }
"""
_LEGEND = """
<p>The cases that pass, of those within each library's domain, and if all do, the tightest grade they meet.
A failure departs from this project's contract for the operator, which the library may never have promised.
Of attention, only the output's values are PyTorch's own: the adapter builds the caches.
"""


@dataclass(frozen=True)
class Outcome:
    name: str
    report: Json | None = None
    message: str = ""
    # It should have run, and did not to its end.
    is_broken: bool = False

    def count(self, *statuses: str) -> int:
        return sum(self.report["summary"][status] for status in statuses) if self.report else 0

    def ran(self) -> int:
        return self.count(*_RAN)

    def summary(self) -> str:
        if self.report is None:
            return f"not run: {self.message}"
        counts = f"{self.count('pass')} of {self.ran()} cases pass" if self.ran() else "no case ran"
        return f"{counts}; INCOMPLETE {self.message}" if self.is_broken else counts


class _Cell:
    """One library's cases of one operator."""

    def __init__(self, library: str, report: Json, op: str) -> None:
        self.anchor = escape(f"{library}.{op}")
        self._all = {case["id"]: case for case in report["cases"] if case["op"] == op}
        self._ran = [case for case in self._all.values() if case["status"] in _RAN]
        self._passed = [case for case in self._ran if case["status"] == "pass"]
        self._causes = [cause for cause in report["causes"] if cause["op"] == op]
        self._is_complete = report["run"]["complete"]
        self._held_to = report["run"].get("precisions", {}).get(op, report["run"]["precision"])

    def brief(self) -> str:
        if not self._ran:
            return "<td>nothing ran</td>"
        failed = len(self._ran) - len(self._passed)
        kind = "bad" if failed else "good" if self._is_complete else ""
        counts = f"{len(self._passed)} of {len(self._ran)}"
        note = "INCOMPLETE" if not self._is_complete else f"{failed} failed" if failed else self._grade_met()
        return f'<td class="{kind}"><a href="#{self.anchor}">{counts}</a><small>{note}</small></td>'

    def _grade_met(self) -> str:
        return max(
            (case["precision"] for case in self._passed if case["precision"]), key=_GRADES.index, default=""
        )

    def details(self) -> str:
        grade = f"held to {escape(self._held_to)}"
        grade += f"<small>passing cases meet {met}</small>" if (met := self._grade_met()) else ""
        causes = _list(map(self._cause, self._causes)) or ("none" if self._ran else "")
        return "".join(f"<td>{part}</td>" for part in (self._domain(), grade, self._identity(), causes))

    def _domain(self) -> str:
        types = ", ".join(sorted({case["dtype"] for case in self._ran}))
        skipped = Counter(case.get("message", "") for case in self._all.values() if case["status"] == "skip")
        reasons = (f"{count}: {escape(text)}" for text, count in skipped.most_common())
        listed = f"<details><summary>{skipped.total()} did not run</summary>{_list(reasons)}</details>"
        weak_count = sum("weak" in case for case in self._passed)
        weak = f"<small>{weak_count} of the passes say little</small>" * bool(weak_count)
        counts = f"{len(self._ran)} of {len(self._all)} cases"
        return f"{counts}<small>{escape(types)}</small>{weak}{listed * bool(skipped)}"

    def _identity(self) -> str:
        lines = []
        for name, condition in _VARIED.items():
            checks = (check for case in self._ran for check in case["checks"] if check["name"] == name)
            differing = [
                check["status"] == "fail" or check["identity"]["differing"] > 0
                for check in checks
                if check["status"] == "fail" or "identity" in check
            ]
            verdict = f"other bits in {sum(differing)} of {len(differing)}" if any(differing) else "same bits"
            lines.append(f"{verdict if differing else 'not checked'} {condition}")
        return _list(lines)

    def _cause(self, cause: Json) -> str:
        command = self._all[cause["example"]].get("reproduce", cause["example"])
        return (
            f"{escape(cause['what'])} ({escape(cause['check'])}), in {cause['count']}: "
            f"{escape(cause['when'])}<small><code>{escape(command)}</code></small>"
        )


def start_of_page(title: str) -> str:
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title>'
        f'<meta name="viewport" content="width=device-width"><style>{_STYLE}</style><h1>{title}</h1>'
    )


def _list(items: Iterable[str]) -> str:
    inner = "".join(f"<li>{item}</li>" for item in items)
    return inner and f"<ul>{inner}</ul>"


def table(heads: Iterable[str], rows: Iterable[str]) -> str:
    head = "".join(f"<th>{escape(text)}</th>" for text in heads)
    return f'<div class="scroll"><table><tr>{head}</tr>{"".join(rows)}</table></div>'


def _cells(outcome: Outcome) -> dict[str, _Cell]:
    if outcome.report is None:
        return {}
    ops = {case["op"] for case in outcome.report["cases"]} & set(outcome.report["run"]["operators"])
    return {op: _Cell(outcome.name, outcome.report, op) for op in sorted(ops)}


def _section(outcome: Outcome, cells: dict[str, _Cell]) -> str:
    start = f"<h2>{escape(outcome.name)}</h2><p>{escape(outcome.summary())}."
    if outcome.report is None:
        return f"{start}</p>"
    run = outcome.report["run"]
    setting = f"{run['versions'].get('implementation', '')}, on {run['device']} (backend {run['backend']})"
    rows = (
        f'<tr id="{cell.anchor}"><th>{escape(op)}</th>{cell.details()}</tr>' for op, cell in cells.items()
    )
    listing = table(("Operator", "Domain", "Grade", "Bit identity", "Causes"), rows) * bool(cells)
    return (
        f'{start} {escape(setting)}. <a href="{escape(outcome.name)}.html">Its full report</a></p>{listing}'
    )


def render(outcomes: list[Outcome], flags: list[str]) -> str:
    cells = {own.name: _cells(own) for own in outcomes}
    shown = {name: own for name, own in cells.items() if own}

    def row(op: str) -> str:
        briefs = (own[op].brief() if op in own else "<td></td>" for own in shown.values())
        return f"<tr><th>{escape(op)}</th>{''.join(briefs)}</tr>"

    overview = table(("Operator", *shown), map(row, sorted({op for own in shown.values() for op in own})))
    sections = "".join(_section(own, cells[own.name]) for own in outcomes)
    given = f"<p>With the flags <code>{escape(shlex.join(flags))}</code>" * bool(flags)
    return f"{start_of_page('Libraries compared')}{_LEGEND}{given}{overview}{sections}</html>\n"
