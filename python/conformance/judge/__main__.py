"""Judges a kernel that solves a task, or a folder of them. docs/how-to/judge.md is the manual."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import re
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from pathlib import Path

from conformance.errors import CheckError
from conformance.judge import page
from conformance.judge.client import ask
from conformance.judge.folders import pairs_in
from conformance.judge.request import BACKENDS, Request, Settings, Source, digest_of
from conformance.judge.verdict import NOT_JUDGED, Verdict
from conformance.worker import library


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="conformance-judge",
        description=__doc__,
        epilog="Exit code: 0 all are correct, 1 one is wrong or does not compile, 2 one was not judged.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("task", type=Path, help="a file, or a folder of tasks")
    add("solution", type=Path, help="a file, or a folder of solutions")
    add("--out", type=Path, metavar="DIR", help="for verdicts.json and index.html; for a folder: verdicts")
    add("--jobs", type=int, default=1, metavar="N", help="so many at once")
    add("--shard", default="0/1", metavar="I/N", help="part I, from 0, of N")
    add("--resume", action="store_true", help="keep the verdicts that --out holds")
    add("--levels", default="1,2,3", help="those that count; default: 1,2,3")
    add("--backend", choices=BACKENDS, default=Settings.backend)
    add("--allow", action="append", default=[], metavar="NAME", help="an allowance, such as tf32")
    add("--keep", action="append", default=[], metavar="INPUT", help="an input whose values stay the task's")
    add("--seconds", type=float, default=Settings.seconds, help="for each solution; default: 600")
    add("--gibibytes", type=float, help="for each solution; default: half of the machine's")
    add("--seed", type=int, default=0)
    add("--workloads", type=Path, metavar="FILE", help="of a task in JSON")
    add("--builds", type=Path, metavar="DIR", help="keep what is compiled there")
    given = parser.parse_args()
    shard = re.fullmatch(r"(\d+)/(\d+)", given.shard)
    if not shard or int(shard[1]) >= int(shard[2]):
        parser.error(f"--shard is {given.shard}, and takes I/N with I from 0 to N - 1")
    if given.jobs < 1:
        parser.error("--jobs takes at least 1")
    given.shard = slice(int(shard[1]), None, int(shard[2]))
    given.levels = [int(own) if own.isdecimal() else own for own in given.levels.split(",")]
    given.out = given.out or (Path("verdicts") if given.solution.is_dir() else None)
    return given


def _write(file: Path, text: str) -> None:
    """Whole or not at all, and other shards may write it too."""
    unfinished = file.with_name(f".{file.name}.{os.urandom(8).hex()}")
    unfinished.write_text(text, encoding="utf-8", errors="replace")
    unfinished.replace(file)


def _verdict_on(solution: Path, task: Path | str, settings: Settings, given: argparse.Namespace) -> Verdict:
    try:
        if isinstance(task, str):
            raise CheckError(task)
        request = Request(Source.of(task, "task"), Source.of(solution, "solution"), settings)
    except CheckError as error:
        return Verdict.of(NOT_JUDGED, str(error))
    if given.out is None:
        return ask(request)
    workloads = (own := request.file_of_workloads()) and own.is_file() and own.read_bytes()
    terms = replace(settings, builds=None, workloads=None), workloads, library.ask("version")
    file = given.out / "kept" / f"{digest_of(request.task.text, request.solution.text, terms)}.json"
    if given.resume:
        with contextlib.suppress(OSError, ValueError):
            return Verdict(json.loads(file.read_text()))
    verdict = ask(request)
    # What has stood in the way may be gone next time.
    if verdict.metadata["status"] != NOT_JUDGED:
        _write(file, json.dumps(verdict))
    return verdict


def _report(folder: Path, pairs: dict[Path, Path | str], verdicts: dict[Path, Verdict]) -> None:
    ended = {str(own): verdicts[own] for own in pairs if own in verdicts}
    entries = [
        {"solution": name, "task": str(task) if isinstance(task := pairs[Path(name)], Path) else None} | own
        for name, own in ended.items()
    ]
    whole = {"format": 1, "complete": len(ended) == len(pairs), "verdicts": entries}
    _write(folder / "verdicts.json", json.dumps(whole, indent=1))
    _write(folder / "index.html", page.render(ended, len(pairs) - len(ended)))


def _judge_all(given: argparse.Namespace) -> int:
    settings, is_many = Settings.of(vars(given)), given.solution.is_dir()
    pairs = dict(list(pairs_in(given.task, given.solution).items())[given.shard])
    if given.out:
        (given.out / "kept").mkdir(parents=True, exist_ok=True)
    verdicts, pool = dict[Path, Verdict](), ThreadPoolExecutor(given.jobs)
    try:
        futures = {pool.submit(_verdict_on, own, task, settings, given): own for own, task in pairs.items()}
        for future in as_completed(futures):
            verdict = verdicts[futures[future]] = future.result()
            print(
                f"{futures[future]}: {page.outcome_of(verdict)}" if is_many else verdict.as_text(), flush=True
            )
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        if given.out:
            _report(given.out, pairs, verdicts)
    if is_many:
        counts = Counter(own.metadata["status"] for own in verdicts.values())
        print(", ".join(f"{count} {status}" for status, count in counts.items()) or "this shard is empty")
        print(f"The page is {(given.out / 'index.html').absolute()}")
    return max((own.exit_code for own in verdicts.values()), default=0)


def main() -> int:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        return _judge_all(_arguments())
    except (CheckError, OSError) as error:
        print(f"conformance-judge: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("conformance-judge: interrupted; --resume goes on from here", file=sys.stderr, flush=True)
        # Python would wait for the verdicts that are under way.
        os._exit(2)


if __name__ == "__main__":
    sys.exit(main())
