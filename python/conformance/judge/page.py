"""One HTML page about many verdicts."""

from __future__ import annotations

from collections import Counter
from html import escape

from conformance.comparison.page import start_of_page, table
from conformance.judge.verdict import CORRECT, LEVELS, NOT_JUDGED, Verdict


def outcome_of(verdict: Verdict) -> str:
    return f"level {verdict.level}: {LEVELS[verdict.level]}" if verdict.level else verdict.metadata["status"]


def _row(name: str, verdict: Verdict) -> str:
    share, text = verdict.metadata["share"], verdict.as_text()
    kind = {CORRECT: "good", NOT_JUDGED: ""}.get(verdict.metadata["status"], "bad")
    summary = escape(text.splitlines()[0][:90])
    details = f"<details><summary>{summary}</summary><pre>{escape(text)}</pre></details>"
    cells = f'<td class="{kind}">{escape(outcome_of(verdict))}</td>'
    cells += "<td></td>" if share is None else f"<td>{share:.0%}</td>"
    return f"<tr><th>{escape(name)}</th>{cells}<td>{details}</td></tr>"


def render(verdicts: dict[str, Verdict], waiting: int) -> str:
    counts = Counter(map(outcome_of, verdicts.values())) + Counter({"not reached": waiting})
    totals = (f"<tr><th>{escape(name)}</th><td>{count}</td></tr>" for name, count in sorted(counts.items()))
    rows = table(("Solution", "Verdict", "Own work", "Why"), (_row(*own) for own in verdicts.items()))
    return f"{start_of_page('Solutions judged')}{table(('Verdict', 'Solutions'), totals)}<p>{rows}</html>\n"
