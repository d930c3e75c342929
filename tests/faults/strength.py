"""Runs the ordinary suite over the catalogue's faulty kernels and sound controls, and says what it caught."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# The other test kernels validate nothing, so any rejection case would seem to catch their faults.
VALIDATING = {"gated_add"}
# What an ordinary test has too: one call, whose result or failure it sees. The last two end a call on the
# emulator, and a GPU may or may not show them, so it gets the benefit of the doubt.
ONE_CALL = {"acceptance", "support", "launch", "crash", "timeout", "barrier", "shared_memory"}


# On ptx a detector ends or fails the first run, before the check that other backends need has its turn.
SOONER_ON_PTX = {
    "canaries": "guard_pages",
    "schedule": "race",
}


def name_of(entry):
    return entry.get("fault") or entry["control"]


def run_suite(build, backend, entry, first_catch):
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.json"
        command = [build / "conformance-run", ROOT / "cases" / entry["op"], "--json", report]
        command += [
            "--backend",
            backend,
            "--impl",
            build / "tests" / f"variants_{backend}.so",
            "--precision",
            entry.get("grade", "standard"),
        ]
        command += [] if entry["op"] in VALIDATING else ["--skip-tag", "rejection"]
        command += [] if entry.get("huge") else ["--skip-tag", "huge", "--skip-tag", "fills_gpu"]
        command += ["--case", f"{entry['op']}/{entry['cases']}"] if "cases" in entry else []
        command += ["--shard", entry["shard"]] if "shard" in entry else []
        command += ["--timeout", str(entry["timeout"])] if "timeout" in entry else []
        command += ["--fail-fast"] if first_catch else []
        done = subprocess.run(
            command,
            env={**os.environ, "CONFORMANCE_VARIANT": name_of(entry)},
            capture_output=True,
            check=False,
        )
        # An error of the harness's own exits 2, so it is never taken for a catch.
        if done.returncode not in (0, 1):
            sys.exit(f"{entry['op']}/{name_of(entry)}: {done.stderr.decode(errors='replace')}")
        return json.loads(report.read_text())


def failed_checks(case):
    return {check["name"] for check in case["checks"] if check["status"] == "fail"}


def is_caught(entry, backend, checks):
    sooner = entry.get("check_on", {}).get(backend) or (
        backend == "ptx" and SOONER_ON_PTX.get(entry["check"])
    )
    return entry["check"] in checks or sooner in checks


def run_until_caught(build, backend, entry, first_catch):
    """The first case that fails need not be one that the fault's own check fails."""
    report = run_suite(build, backend, entry, first_catch)
    found = set().union(*map(failed_checks, report["cases"]))
    if first_catch and "fault" in entry and found and not is_caught(entry, backend, found):
        return run_suite(build, backend, entry, first_catch=False)
    return report


def ordinary_test_fails(cases):
    """One call on random inputs at a model's shape, compared with torch.testing's default tolerances."""
    checks = [
        check
        for case in cases
        if "model" in case.get("tags", [])
        for check in case["checks"]
        if "node" not in check
    ]
    return any(
        (check["name"] in ONE_CALL and check["status"] == "fail")
        or (check["name"] == "values" and check["errors"].get("beyond_usual_tolerance", 0) > 0)
        for check in checks
    )


def judge(entry, report, first_catch):
    is_fault = "fault" in entry
    result = {
        "id": f"{entry['op']}/{name_of(entry)}",
        "op": entry["op"],
        "dtype": "",
        "description": entry["what"],
    }
    result |= {"status": "skip", "precision": None, "seconds": 0, "checks": []}
    if report is None:
        return result | {"message": f"it shows only on the backend {entry['backend']}"}
    ran = [case for case in report["cases"] if case["status"] != "skip"]
    failed = [case for case in ran if case["status"] == "fail"]
    checks = Counter(name for case in failed for name in failed_checks(case))
    strength = {
        "kind": "fault" if is_fault else "control",
        "fault_class": entry.get("class", ""),
        "cases": len(ran),
        "failed_cases": len(failed),
        "checks": dict(checks.most_common()),
        "examples": sorted({"/".join(case["id"].split("/")[:2]) for case in failed}),
        "ordinary_test_fails": None if first_catch else ordinary_test_fails(ran),
    }
    status = (
        "pass"
        if ran and (is_caught(entry, report["run"]["backend"], checks) if is_fault else not failed)
        else "fail"
    )
    if is_fault and status == "fail":
        result["message"] = f"{entry['check']} must catch it, and does not"
    return result | {"status": status, "seconds": report["run"]["seconds"], "strength": strength}


def describe(result):
    strength = result.get("strength")
    if strength is None:
        return f"{result['id']:58} not run: {result['message']}"
    words = {"fault": ("caught", "SURVIVED"), "control": ("clean", "FLAGGED")}[strength["kind"]]
    ordinary = {None: "-", True: "fails", False: "passes"}[strength["ordinary_test_fails"]]
    first = strength["examples"][0].split("/")[1] if strength["examples"] else ""
    counts = f"{strength['failed_cases']}/{strength['cases']}"
    outcome, checks = words[result["status"] == "fail"], ", ".join(strength["checks"])
    line = f"{result['id']:58} {outcome:9}{ordinary:9}{counts:>8}  {first:34} {checks}"
    return f"{line}; {result['message']}" if "message" in result else line


def summarise(results, first_catch):
    for kind, word in (("fault", "caught"), ("control", "flagged")):
        own = [result["strength"] for result in results if result.get("strength", {}).get("kind") == kind]
        ordinary = f"; an ordinary test: {sum(bool(s['ordinary_test_fails']) for s in own)}"
        wanted = "pass" if kind == "fault" else "fail"
        found = sum(r["status"] == wanted and r["strength"]["kind"] == kind for r in results)
        print(f"{found} of {len(own)} {kind}s {word}{'' if first_catch else ordinary}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--backend", choices=["emulator", "cuda", "ptx"], default="emulator")
    parser.add_argument("--only", default="", help="a part of OPERATOR/NAME")
    parser.add_argument("--first-catch", action="store_true", help="stop at each fault's first failing case")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take every Nth entry")
    parser.add_argument("--parts", type=int, metavar="N", help="give each control one Nth of its cases")
    parser.add_argument("--catalogue", type=Path, default=Path(__file__).with_name("catalogue.jsonl"))
    arguments = parser.parse_args()
    build, backend = arguments.build.resolve(), arguments.backend
    if subprocess.run(
        [build / "conformance-run", "--backend", backend, "--case", "add/empty"],
        stdout=subprocess.DEVNULL,
        check=False,
    ).returncode:
        return 2

    print(f"{'kernel':58} {'suite':9}{'ordinary':9}{'cases':>8}  {'among them':34} checks")
    results, run, controls = [], None, Counter()
    for entry in map(json.loads, arguments.catalogue.read_text().splitlines()[:: arguments.every]):
        if arguments.only not in f"{entry['op']}/{name_of(entry)}":
            continue
        if arguments.parts and "control" in entry:
            # An operator's controls take the parts in turn.
            controls[entry["op"]] += 1
            entry["shard"] = f"{controls[entry['op']] % arguments.parts}/{arguments.parts}"
        shows = entry.get("backend", backend) == backend or (backend == "ptx" and not entry.get("huge"))
        report = run_until_caught(build, backend, entry, arguments.first_catch) if shows else None
        run = report["run"] if report else run
        results.append(judge(entry, report, arguments.first_catch))
        print(describe(results[-1]), flush=True)
    if run is None:
        sys.exit("nothing ran")
    summarise(results, arguments.first_catch)

    run |= {
        "impl": "the fault catalogue",
        "precision": "standard",
        "seconds": sum(result["seconds"] for result in results),
    }
    saved = build / f"strength_{backend}.json"
    saved.write_text(json.dumps({"format": 1, "run": run, "cases": results}))
    subprocess.run([build / "conformance-report", "html", saved], check=True)
    return 1 if any(result["status"] == "fail" for result in results) else 0


if __name__ == "__main__":
    sys.exit(main())
