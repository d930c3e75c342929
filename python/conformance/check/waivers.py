"""Failures that the user knows of, and has given a reason for."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from conformance.worker.job import Outcome


def apply_waivers(outcome: Outcome, reasons: Mapping[str, str]) -> None:
    """A waived check is shown as not checked. A case with no other failure is a known failure."""
    waived = [check for check in outcome.failed_checks if check["name"] in reasons]
    if outcome.result is None or not waived:
        return
    for check in waived:
        check |= {
            "status": "skip",
            "message": f"waived ({reasons[check['name']]}): {check.get('message', '')}",
        }
    outcome.waived |= {check["name"] for check in waived}
    if not outcome.failed_checks:
        outcome.result |= {
            "status": "xfail",
            "message": "; ".join(reasons[name] for name in sorted(outcome.waived)),
        }


def notes_on_waivers(outcomes: Iterable[Outcome], reasons: Mapping[str, str]) -> Iterator[str]:
    for name in sorted(reasons.keys() - {name for outcome in outcomes for name in outcome.waived}):
        yield f"waive names {name!r}, and no case has failed a check of that name"
