"""check(arch=...), and the kernels that need a later GPU than an A100."""

import shutil

import conformance
import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from support.checks import cause_of, check_as_given, domain_of, failure_of, times


@triton.jit
def tiled_kernel(a, b, c, depth, SUMS: tl.constexpr):
    row, sums = tl.program_id(0) * 64, tl.zeros((64, 32), SUMS)
    for k in range(0, depth, 64):
        sums = tl.dot(a.load([row, k]), b.load([0, k]).T, sums, out_dtype=SUMS, max_num_imprecise_acc=32)
    c.store([row, 0], sums.to(c.dtype))


def tiled(a, b, padded_rows=0, wanted="wgmma"):
    a, b = a.contiguous(), b.contiguous()
    assert len(b) == 32 and a.shape[1] * a.itemsize % 16 == 0
    is_integer = not a.is_floating_point()
    c = a.new_empty(len(a), 32, dtype=torch.int32 if is_integer else torch.float32)
    of_a = TensorDescriptor(a, [len(a) + padded_rows, a.shape[1]], [a.shape[1], 1], [64, 64])
    of_b, of_c = TensorDescriptor.from_tensor(b, [32, 64]), TensorDescriptor.from_tensor(c, [64, 32])
    made = tiled_kernel[(triton.cdiv(len(a), 64),)](
        of_a, of_b, of_c, a.shape[1], tl.int32 if is_integer else tl.float32
    )
    if wanted not in made.asm["ptx"]:
        raise SystemError(f"there is no {wanted}")
    return c


def product(a, b):
    return a.float() @ b.float().T if a.is_floating_point() else a.int() @ b.int().T


def halves():
    return torch.randn(100, 192).half(), torch.randn(32, 192).half()


def test_triton_gets_hopper_by_default_and_every_case():
    assert "a.shape[0] 1 to" in domain_of(lambda a, b: tiled(a, b), product, halves(), backend="ptx")


def test_a_descriptor_that_is_too_tall_is_named():
    failure = failure_of(
        lambda a, b: tiled(a, b, padded_rows=28), product, halves(), arch="sm_90", backend="ptx"
    )
    assert "a copy by a tensor map reads outside its allocation" in str(failure)


@pytest.mark.parametrize(("arch", "wanted"), [("sm_80", "mma.sync"), ("sm_90", "wgmma")])
def test_int8_is_exact(arch, wanted):
    example = tuple(torch.randint(-128, 128, (rows, 192), dtype=torch.int8) for rows in (100, 32))
    report = check_as_given(
        lambda a, b: tiled(a, b, wanted=wanted), product, example, arch=arch, backend="ptx"
    )
    assert arch in str(report["run"])


@triton.jit
def cast_kernel(x, y, LARGEST: tl.constexpr):
    i = tl.arange(0, 128)
    tl.store(
        y + i,
        tl.clamp(tl.load(x + i).to(tl.float32), -LARGEST, LARGEST, tl.PropagateNan.ALL).to(tl.float8e4nv),
    )


def to_float8(x, largest=448.0):
    cast_kernel[(1,)](x, y := torch.empty_like(x, dtype=torch.float8_e4m3fn), largest)
    return y


def test_float8_needs_sm_89():
    arguments = (lambda x: x.clamp(-448, 448).to(torch.float8_e4m3fn), torch.randn(128).half())
    check_as_given(lambda x: to_float8(x), *arguments, arch="sm_89")
    assert cause_of(lambda x: to_float8(x, 240.0), *arguments, arch="sm_89") == "values"
    with pytest.raises((conformance.Failure, conformance.CheckError), match="fp8e4nv not supported"):
        check_as_given(lambda x: to_float8(x), *arguments, arch="sm_86")


@pytest.mark.skipif(shutil.which("nvcc") is None, reason="there is no nvcc")
def test_the_architecture_sets_the_limits_and_the_code_of_a_bare_kernel(tmp_path):
    (tmp_path / "own.cu").write_text("__global__ void add(float* x) { x[threadIdx.x] += __CUDA_ARCH__; }")
    kernel = conformance.CudaKernel(tmp_path / "own.cu", "add")

    def added(x):
        kernel[1, 32, 120 << 10](y := x.clone())
        return y

    check_as_given(added, lambda x: x + 900, torch.randn(32), backend="ptx", arch="sm_90")
    check_as_given(added, lambda x: x + 800, torch.randn(32), arch="sm_80")
    assert cause_of(added, lambda x: x + 860, torch.randn(32), arch="sm_86") == "launch"


@pytest.mark.parametrize("options", [{"arch": "sm_100"}, {"arch": 90}, {"arch": "sm_90", "backend": "cpu"}])
def test_a_bad_architecture_is_an_error(options):
    with pytest.raises(conformance.CheckError, match=r"arch is .*, and takes"):
        check_as_given(times, lambda x: 2 * x, torch.randn(8), **options)


def eighths():
    return tuple((3 * torch.randn(rows, 192)).to(torch.float8_e4m3fn) for rows in (100, 32))


def test_a_float8_product_may_keep_as_few_bits_as_hopper_does():
    assert domain_of(lambda a, b: tiled(a, b), product, eighths(), backend="ptx")


def test_but_its_float32_result_may_not_pass_through_bfloat16():
    assert failure_of(lambda a, b: tiled(a, b).bfloat16().float(), product, eighths(), backend="ptx")


def test_a_float32_product_that_ends_in_float8_gets_no_such_allowance():
    def reference(a, b):
        return (own := a @ b.T), own.to(torch.float8_e4m3fn)

    def kernel(a, b):
        return a.half().float() @ b.T, reference(a, b)[1]

    assert failure_of(kernel, reference, (torch.randn(100, 192), torch.randn(32, 192)))
