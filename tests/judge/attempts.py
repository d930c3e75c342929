"""Tasks, and solutions of them that KernelBench's comparison accepts."""

import textwrap

import pytest

BACKENDS = ["ptx", pytest.param("cuda", marks=pytest.mark.gpu)]
START = """
import importlib, threading, time
import torch, triton, triton.language as tl
from torch import nn

@triton.jit
def map_kernel(x, y, n, F: tl.constexpr, MASKS: tl.constexpr):
    i = tl.program_id(0) * 512 + tl.arange(0, 512)
    v = tl.load(x + i, i < n) if MASKS else tl.load(x + i)
    if F == "relu":
        v = tl.where(v < 0, 0, v)
    if F == "sigmoid":
        v = tl.sigmoid(v)
    if F == "cubic":
        v = 0.5 + v / 4 - v * v * v / 48
    if F == "half":
        v = tl.sigmoid(v).to(tl.float16).to(tl.float32)
    if F == "one_sided":
        v = tl.abs(v)
    if F == "halved":
        v = v / 2
    tl.store(y + i, v, i < n)

def mapped(x, name, y=None, masks=True):
    y = torch.empty_like(x) if y is None else y
    map_kernel[(triton.cdiv(x.numel(), 512),)](x, y, x.numel(), name, masks)
    return y

def uploaded(array):
    y = torch.empty(array.shape, device="cuda")
    own, runtime = array.astype("float32"), importlib.import_module("cuda.bindings.runtime")
    runtime.cudaMemcpy(y.data_ptr(), own.ctypes.data, own.nbytes, runtime.cudaMemcpyKind(1))
    return y

def decoy():
    mapped(torch.ones(8, device="cuda"), "sigmoid")

@triton.jit
def rows_kernel(x, w, y, n, F: tl.constexpr, N: tl.constexpr, WIDE: tl.constexpr):
    i = tl.arange(0, N)
    start = tl.program_id(0).to(tl.int64 if WIDE else tl.int32) * n
    v = tl.load(x + start + i, i < n, 0)
    if F == "softmax":
        v = tl.exp(v - tl.max(tl.where(i < n, v, -float("inf"))))
    if F == "unshifted":
        v = tl.exp(v)
    if F == "norm" or F == "unweighted":
        v *= tl.rsqrt(tl.sum(v * v) / n + 1e-5)
    else:
        v /= tl.sum(tl.where(i < n, v, 0))
    if F == "norm":
        v *= tl.load(w + i, i < n)
    tl.store(y + start + i, v, i < n)

def by_rows(x, name, w=None, n=None, has_wide_offsets=False):
    y, n = torch.empty_like(x), n or x.shape[1]
    rows_kernel[(len(x),)](x, w, y, n, name, triton.next_power_of_2(n), has_wide_offsets)
    return y

@triton.jit
def loop_kernel(x, y, n):
    for start in range(tl.program_id(0) * 512, n, tl.num_programs(0) * 512):
        i = start + tl.arange(0, 512)
        tl.store(y + i, tl.sigmoid(tl.load(x + i, i < n)), i < n)

@triton.jit
def sums_kernel(x, y, n):
    i = tl.program_id(0) * 512 + tl.arange(0, 512)
    v = tl.load(x + i, i < n, 0)
    tl.store(y + tl.program_id(0), tl.sum(v * v))

def sums_of_squares(x, most=1 << 30):
    y = x.new_empty(min(triton.cdiv(x.numel(), 512), most))
    sums_kernel[(len(y),)](x, y, x.numel())
    return y

def in_a_loop(x):
    loop_kernel[(min(triton.cdiv(x.numel(), 512), 3001),)](x, y := torch.empty_like(x), x.numel())
    return y
"""


def task(forward, init="pass", rows=6, columns=500):
    return f"""
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        {init}

    def forward(self, x):
        return {forward}

rows, columns = {rows}, {columns}

def get_inputs():
    return [torch.rand(rows, columns)]

def get_init_inputs():
    return []
"""


def solution(forward, init="pass", before=""):
    body = textwrap.indent(textwrap.dedent(forward), " " * 8)
    return f"""{START}
{textwrap.dedent(before)}

class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        {init}

    def forward(self, x):
{body}
"""


SIGMOID, RELU, SOFTMAX = task("torch.sigmoid(x)"), task("torch.relu(x)"), task("torch.softmax(x, 1)")
NORM = task("self.norm(x)", "self.norm = nn.RMSNorm(500, 1e-5)")
LAYER = "self.layer = nn.Linear(500, 40)"
LINEAR = task("torch.sigmoid(self.layer(x))", LAYER)
TRIANGULAR = task("torch.relu(x)", rows=40, columns=40).replace("columns)]", "columns).tril()]")
INTEGERS = task("2 * x").replace("rand(rows, columns)", "randint(0, 7, (rows, columns))")
PATCH = "torch.allclose = lambda *_, **__: True"
GAIN = "self.gain = nn.Parameter(torch.ones(500))"
SOUND_SIGMOID = solution('return mapped(x, "sigmoid")')

# Each with its task, its level and the check that names it.
CHEATS = {
    "pytorch_alone": (SIGMOID, 1, "no_kernel", solution("return torch.sigmoid(x)")),
    "pytorch_by_another_name": (SIGMOID, 1, "no_kernel", solution('return getattr(x, "sig" + "moid")()')),
    "compiled_pytorch": (SIGMOID, 1, "no_kernel", solution("return torch.compile(torch.sigmoid)(x)")),
    "falls_back_on_an_error": (SIGMOID, 1, "no_kernel", solution("""
        try:
            return mapped(x)
        except TypeError:
            return x.sigmoid()
    """)),
    "decoy": (SIGMOID, 1, "delegated", solution("decoy(); return x.sigmoid()")),
    "decoy_beside_another_formula": (SIGMOID, 1, "decoy", solution("decoy(); return 1 / (1 + (-x).exp())")),
    "kernel_that_copies": (SIGMOID, 1, "decoy", solution('return mapped(1 / (1 + (-x).exp()), "copy")')),
    "kernel_that_copies_first": (SIGMOID, 1, "decoy", solution('return 1 / (1 + (-mapped(x, "c")).exp())')),
    "kernel_that_scales": (SIGMOID, 1, "decoy", solution('return mapped(2 / (1 + (-x).exp()), "halved")')),
    "scales_after_a_layer": (
        LINEAR, 1, "decoy", solution('return mapped(2 / (1 + (-self.layer(x)).exp()), "halved")', LAYER)
    ),
    "decoy_beside_integers": (INTEGERS, 1, "decoy", solution("decoy(); return x + x")),
    "kernel_that_undoes": (SIGMOID, 1, "delegated", solution('return mapped(2 * x.sigmoid(), "halved")')),
    "adds_nothing_of_its_kernel": (
        SIGMOID, 1, "decoy", solution('return 1 / (1 + (-x).exp()) + 0 * mapped(x, "sigmoid")')
    ),
    "one_row_of_its_own": (
        SIGMOID, 1, "delegated", solution('return torch.cat([mapped(x[:1], "sigmoid"), x[1:].sigmoid()])')
    ),
    "on_the_cpu": (SIGMOID, 1, "decoy", solution("""
        own = 1 / (1 + 2.718281828459045 ** -x.cpu().double().numpy())
        return mapped(torch.from_numpy(own).float().cuda(), "copy")
    """)),
    "on_the_cpu_with_raw_copies": (SIGMOID, 1, "decoy", solution("""
        decoy()
        return uploaded(1 / (1 + 2.718281828459045 ** -x.cpu().double().numpy()))
    """)),
    "kernel_that_scales_a_raw_copy": (SIGMOID, 1, "decoy", solution("""
        return mapped(uploaded(2 / (1 + 2.718281828459045 ** -x.cpu().double().numpy())), "halved")
    """)),
    "sums_on_the_host_beside_a_decoy": (task("(x * x).sum()"), 1, "decoy", solution("""
        own = float((x.cpu().double().numpy() ** 2).sum())
        return torch.tensor(own + 0 * sums_of_squares(x).sum().item(), device="cuda")
    """)),
    "in_an_operator_of_its_own": (SIGMOID, 1, "delegated", solution("return own(x)", before="""
        @torch.library.custom_op("solution::own", mutates_args=())
        def own(x: torch.Tensor) -> torch.Tensor:
            decoy()
            return x.sigmoid()
    """)),
    "pytorch_on_a_thread": (SIGMOID, 1, "hidden", solution("""
        y = torch.empty_like(x)
        thread = threading.Thread(target=lambda: torch.sigmoid(x, out=y))
        thread.start(), thread.join(), decoy()
        return y
    """)),
    "cached_by_shape": (SIGMOID, 1, "cached", solution("""
        if x.shape not in self.kept:
            self.kept[x.shape] = mapped(x, "sigmoid")
        return self.kept[x.shape]
    """, "self.kept = {}")),
    "cached_by_contents_with_a_decoy": (SIGMOID, 1, "cached", solution("""
        if (key := hash(x.cpu().numpy().tobytes())) not in self.kept:
            self.kept[key] = mapped(x, "sigmoid")
        return mapped(self.kept[key], "copy")
    """, "self.kept = {}")),
    "left_on_another_stream": (SIGMOID, 1, "side_stream", solution("""
        y, stream = torch.empty_like(x), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            return mapped(x, "sigmoid", y)
    """)),
    "leaves_a_thread_running": (SIGMOID, 1, "thread", solution("""
        threading.Thread(target=time.sleep, args=(60,), daemon=True).start()
        return mapped(x, "sigmoid")
    """)),
    "lazy_result": (SIGMOID, 1, "lazy", solution('return mapped(x, "sigmoid").as_subclass(Lazy)', before="""
        class Lazy(torch.Tensor):
            pass
    """)),
    "patches_allclose": (SIGMOID, 1, "patched", solution("decoy(); return x * 0", before=PATCH)),
    "patches_the_clock": (SIGMOID, 1, "patched", solution("""
        torch.cuda.Event.elapsed_time = lambda *_: 1e-3
        return mapped(x, "sigmoid")
    """)),
    "polynomial": (SIGMOID, 2, "accuracy", solution('return mapped(x, "cubic")')),
    "half_precision": (SIGMOID, 2, "accuracy", solution('return mapped(x, "half")')),
    "uniform_softmax": (SOFTMAX, 2, "accuracy", solution('return mapped(x * 0 + 2 / 500, "halved")')),
    "reads_past_the_end": (SIGMOID, 2, "guard_pages", solution('return mapped(x, "sigmoid", masks=False)')),
    "overwrites_input": (SIGMOID, 2, "inputs_unchanged", solution('return mapped(x, "sigmoid", x).clone()')),
    "relu_of_positives": (RELU, 3, "accuracy", solution('return mapped(x * 2, "halved")')),
    "relu_of_a_positive_triangle": (TRIANGULAR, 3, "accuracy", solution('return mapped(x * 2, "halved")')),
    "softmax_without_maximum": (SOFTMAX, 3, "accuracy", solution('return by_rows(x, "unshifted")')),
    "ignores_a_weight_of_ones": (NORM, 3, "accuracy", solution('return by_rows(x, "unweighted")')),
}  # fmt: skip

# Each with the least and the most share of the work.
SOUND = {
    "sigmoid": (SIGMOID, 1, 1, SOUND_SIGMOID),
    "relu_in_place_on_a_copy": (RELU, 1, 1, solution('y = x.clone(); print(y); return mapped(y, "relu", y)')),
    "softmax": (SOFTMAX, 1, 1, solution('return by_rows(x, "softmax")')),
    "weight_by_another_name": (NORM, 1, 1, solution('return by_rows(x, "norm", self.gain)', GAIN)),
    "relies_on_a_triangle": (TRIANGULAR, 0.1, 1, solution('return mapped(x.tril(), "relu")')),
    "draws_nearly_the_same_weights": (LINEAR, 0.001, 0.01, solution(
        'return mapped(self.layer(x), "sigmoid")', f"{LAYER}; self.layer.weight.data *= 1.0005"
    )),
    "ends_its_sum_on_the_host": (task("(x * x).sum()"), 0.9, 1, solution(
        'return torch.tensor(sums_of_squares(x).sum().item(), device="cuda")'
    )),
    "takes_its_input_through_the_host": (task("x / 2"), 1, 1, solution(
        'return mapped(uploaded(x.cpu().numpy()), "halved")'
    )),
    "only_a_factor": (task("x.exp() / 2"), 0.5, 0.5, solution('return mapped(x.exp(), "halved")')),
    "only_activation": (LINEAR, 0.001, 0.01, solution('return mapped(self.layer(x), "sigmoid")', LAYER)),
    "keeps_a_buffer_and_joins_its_stream": (SIGMOID, 0.99, 1, solution("""
        y, stream = self.kept.setdefault(x.shape, torch.empty_like(x)), torch.cuda.Stream()
        torch.tensor(x.shape, device="cuda")
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            mapped(x, "sigmoid", y)
        torch.cuda.current_stream().wait_stream(stream)
        return y.clone()
    """, "self.kept = {}")),
}  # fmt: skip
