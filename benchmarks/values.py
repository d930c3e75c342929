"""How long conformance.check takes at the sizes that kernels ship at, and what it notices there.

With a GPU it needs Triton and fla-core. Without one, --against PREFIX times an installed copy of another
release too.
"""

import argparse
import json
import os
import random
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from compare import verdict
from torch.nn import functional

ROOT = Path(__file__).resolve().parents[1]
BF16 = torch.bfloat16
AS_GIVEN: dict[str, Any] = {"axes": {}, "strides": False, "backward": False}
Function = Callable[..., Any]
# Prints the seconds of a warm check of a product, or of a norm with so many rows.
ON_THE_CPU = """
import sys, time, torch, conformance
OPTIONS = conformance.check.__kwdefaults__
def product(a, b): return a @ b
def norm(x, w): return torch.nn.functional.rms_norm(x, [1024], w, 1e-6)
function, rows = (product, 256) if sys.argv[1] == "product" else (norm, int(sys.argv[1]))
def seconds(rows):
    shapes = [(rows, rows)] * 2 if function is product else [(rows, 1024), (1024,)]
    example, start = [torch.randn(shape) for shape in shapes], time.perf_counter()
    fixed = {"axes": {}, "backward": False} | ({"strides": False} if "strides" in OPTIONS else {})
    conformance.check(function, function, example, backend="cpu", **fixed)
    return time.perf_counter() - start
seconds(8)
print(seconds(rows))
"""


def randn(*shape: int) -> Any:
    return torch.randn(shape, device="cuda", dtype=BF16)


def product() -> tuple[Function, Function, list[Any], dict[str, Any]]:
    return torch.mm, lambda a, b: a @ b, [randn(4096, 4096), randn(4096, 4096)], {}


def norm() -> tuple[Function, Function, list[Any], dict[str, Any]]:
    def kernel(x: Any, w: Any) -> Any:
        return functional.rms_norm(x, [4096], w, 1e-6)

    def reference(x: Any, w: Any) -> Any:
        wide = x.float()
        return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6) * w).to(x.dtype)

    return kernel, reference, [randn(32768, 4096), randn(4096)], {}


def attention() -> tuple[Function, Function, list[Any], dict[str, Any]]:
    def function(q: Any, k: Any, v: Any) -> Any:
        return functional.scaled_dot_product_attention(q, k, v, is_causal=True)

    return function, function, [randn(1, 8, 8192, 128) for _ in range(3)], {}


def delta_rule() -> tuple[Function, Function, list[Any], dict[str, Any]]:
    from fla.ops.gated_delta_rule import chunk_gated_delta_rule

    # The rule is stable only for keys of length 1, decays below 1 and betas between 0 and 1.
    def in_domain(q: Any, k: Any, g: Any, beta: Any) -> tuple[Any, ...]:
        unit = [functional.normalize(x.float(), dim=-1, eps=1e-6).to(x.dtype) for x in (q, k)]
        return *unit, functional.logsigmoid(g.float()).clamp(min=-20) / 16, beta.sigmoid()

    def kernel(q: Any, k: Any, v: Any, g: Any, beta: Any) -> Any:
        q, k, g, beta = in_domain(q, k, g, beta)
        return chunk_gated_delta_rule(q, k, v, g, beta)[0]

    def reference(q: Any, k: Any, v: Any, g: Any, beta: Any) -> Any:
        q, k, g, beta = (x[0].float() for x in in_domain(q, k, g, beta))
        q, decays, values = q * 128**-0.5, g.exp(), v[0].float()
        state, outputs = q.new_zeros(4, 128, 128), []
        for t in range(len(q)):
            state = state * decays[t, :, None, None]
            change = (values[t, :, None] - k[t, :, None] @ state) * beta[t, :, None, None]
            state = state + k[t, :, :, None] * change
            outputs.append(q[t, :, None] @ state)
        return torch.stack(outputs).view(v.shape).to(v.dtype)

    example = [*(randn(1, 256, 4, 128) for _ in range(3)), randn(1, 256, 4), randn(1, 256, 4)]
    return kernel, reference, example, {"precision": "tensor_core"}


# Each with its target in seconds.
ON_A_GPU = {
    "product": (product, 5),
    "norm": (norm, 5),
    "attention": (attention, 10),
    "delta_rule": (delta_rule, 15),
}


def host_gibibytes() -> float:
    """The peaks of this process and of its workers, added up."""
    kibibytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for file in Path("/proc").glob("[0-9]*/status"):
        fields = dict(line.partition(":")[::2] for line in file.read_text().splitlines())
        if int(fields["PPid"]) == os.getpid():
            kibibytes += int(fields.get("VmHWM", fields.get("VmRSS", "0")).split()[0])
    return kibibytes / 2**20


def caught_of(places: int, kernel: Function, reference: Function, example: list[Any]) -> int:
    """Each time, one element of at least half its row's RMS is 5% too large.

    The results go straight to the verdict on values, since a whole check would save each failure to disk.
    """
    from conformance.tracing import answers
    from conformance.tracing.arguments import Arguments, Callee
    from conformance.tracing.reference import Reference
    from conformance.values.answers import Judge
    from conformance.worker.library import by_address

    def described(tensors: dict[str, Any]) -> dict[str, Any]:
        return {name: own | {"device": "cuda"} for name, own in by_address(tensors).items()}

    arguments, given = Arguments.of(reference, example)
    subject = Reference(Callee(reference, arguments), given, device="cuda", outputs=("output",))
    judge = Judge(lambda method, *asked: getattr(answers, method)(subject, *asked), torch.device("cuda"))
    judge.advises = False
    question: dict[str, Any] = {"ask": "judge", "op": "", "attributes": {}, "inputs": described(given)}
    question |= {"grade": "standard", "has_values": True, "may_wait": False}

    def fails(result: Any) -> bool:
        checks = judge.answer(question | {"observed": described({"output": result})})["outputs"]["output"][
            "checks"
        ]
        return any(check["status"] == "fail" for check in json.loads(checks))

    right, dice, caught = kernel(*example).contiguous(), random.Random(0), 0
    assert not fails(right)
    is_ordinary = (right.abs() >= right.float().square().mean(-1, keepdim=True).sqrt() / 2).view(-1)
    for _ in range(places):
        place = next(own for own in iter(lambda: dice.randrange(right.numel()), None) if is_ordinary[own])
        spoilt = right.clone()
        spoilt.view(-1)[place] *= 1.05
        caught += fails(spoilt)
    return caught


def on_a_gpu(name: str, places: int, has_defaults: bool) -> None:
    import conformance

    make, target = ON_A_GPU[name]
    kernel, reference, example, options = make()
    for _ in range(2):
        start = time.perf_counter()
        report = conformance.check(kernel, reference, example, shrink=False, **AS_GIVEN, **options)
        seconds = time.perf_counter() - start
    errors = next(own for own in report["cases"][0]["checks"] if own["name"] == "values")["errors"]
    print(f"{name}: {len(report['cases'])} cases; seconds: {verdict(seconds, target)}")
    print(f"  GiB of host memory: {verdict(host_gibibytes(), 4)}")
    print(
        f"  {errors['elements'] - errors['unconstrained']} elements proven; notices {errors['noticed']:.2%}",
        flush=True,
    )
    if has_defaults:
        # Else cuBLAS adds the parts of a long, thin product in bfloat16, which fails.
        torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
        start = time.perf_counter()
        report = conformance.check(kernel, reference, example, shrink=False, **options)
        print(f"  with all defaults: {len(report['cases'])} cases in {time.perf_counter() - start:.1f} s")
    if places and name != "delta_rule":
        caught = caught_of(places, kernel, reference, example)
        print(f"  one element 5% off: caught at {caught} of {places} places")


def seconds_on_the_cpu(package_folder: Path, work: object) -> float:
    environment = os.environ | {"PYTHONPATH": str(package_folder)}
    return float(subprocess.check_output([sys.executable, "-c", ON_THE_CPU, str(work)], env=environment))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, metavar="PREFIX")
    parser.add_argument("--only", choices=ON_A_GPU, help="one work, in this process")
    parser.add_argument("--places", type=int, default=100, help="to spoil one element at")
    parser.add_argument("--defaults", action="store_true", help="with --only: also with all defaults")
    arguments = parser.parse_args()
    sys.path.insert(0, str(ROOT / "python"))
    if arguments.only:
        return on_a_gpu(arguments.only, arguments.places, arguments.defaults)
    for name in ON_A_GPU if torch.cuda.is_available() else ():
        # A process for each, so that each has its own peak of memory.
        subprocess.run(
            [sys.executable, __file__, "--only", name, "--places", str(arguments.places)], check=False
        )
    own, small, large = (seconds_on_the_cpu(ROOT / "python", work) for work in ("product", 400, 4000))
    print(f"On the CPU, a norm of 400 x 1,024 takes {small:.1f} s")
    print(f"  ten times the rows, in times as long: {verdict(large / small, 11)}")
    print(f"A product of 256^3 takes {own:.2f} s")
    if arguments.against:
        other = seconds_on_the_cpu(arguments.against / "share/conformance/python", "product")
        print(f"  against the other release's {other:.1f} s: {verdict(other / own, 50, at_least=True)}")
    return None


if __name__ == "__main__":
    main()
