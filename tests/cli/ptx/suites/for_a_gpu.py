"""A suite as a user would write it for a GPU. Under conformance-emulate, only the sound tests pass."""

import contextlib

import pytest
import torch
import triton
import triton.language as tl


@triton.jit
def scale(x, y, count, limit, BLOCK: tl.constexpr, FACTOR: tl.constexpr):
    place = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + place, mask=place < limit)
    for own in range(count, 50):
        tl.store(y + own, 0)
    tl.store(y + place, value * FACTOR, mask=place < count)


def doubled(x, count=None, limit=None):
    y = torch.empty_like(x)
    scale[(triton.cdiv(x.numel(), 128),)](x, y, count or x.numel(), limit or x.numel(), 128, 2)
    return y


@pytest.fixture
def x():
    return torch.randn(100, device="cuda")


def test_overrun(x):
    doubled(x, limit=101)


def test_overrun_that_is_caught(x):
    with contextlib.suppress(RuntimeError):
        doubled(x, limit=101)


@pytest.mark.xfail
def test_overrun_that_expects_to_fail(x):
    doubled(x, limit=101)


def test_sound_after_a_fault(x):
    assert (x.device.type, x.device.index) == ("cuda", 0)
    torch.testing.assert_close(doubled(x), 2 * x)


def test_unwritten_tail(x):
    assert torch.equal(doubled(x, count=99), doubled(x, count=99))


def test_sound_part_of_a_buffer(x):
    torch.testing.assert_close(doubled(x, count=99).clone()[:99], 2 * x[:99])


def test_sound_padding_through_arithmetic(x):
    padded = torch.cat([doubled(x, count=99) * 2, x]).half()
    assert (
        padded[:99].float().sum().isfinite() and padded.where(torch.arange(200, device="cuda") != 99, 0).sum()
    )


MOVES = {
    "cast": lambda y: y.half().float(),
    "cat": lambda y: torch.cat([y, y]),
    "index": lambda y: y[torch.tensor([0, 99], device="cuda")] * 0,
    "index_add": lambda y: y.index_add_(0, torch.tensor([99], device="cuda"), y[:1].clone()),
    "index_put": lambda y: y.index_put_((torch.tensor([3], device="cuda"),), y[:1].clone()),
}


@pytest.mark.parametrize("how", MOVES)
def test_unwritten_after(x, how):
    MOVES[how](doubled(x, count=99)).sum()


def test_unwritten_twice_on_the_cpu(x):
    torch.testing.assert_close(doubled(x, count=99).cpu(), doubled(x, count=99).cpu())


def test_unwritten_on_the_cpu_against_a_tolerance(x):
    assert not ((doubled(x, count=99).cpu() - 2 * x.cpu()).abs() > 1e-3).any()


def test_memory_budget(x):
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    doubled(x.repeat(100))
    assert torch.cuda.max_memory_allocated() - before < 80_000


def test_tensor_on_the_cpu():
    doubled(torch.ones(100))


@pytest.mark.parametrize("lacks", ["sound", "wait_for_input", "wait_for_result"])
def test_streams(x, lacks):
    side = torch.cuda.Stream()
    if lacks != "wait_for_input":
        side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        y = doubled(x)
    if lacks != "wait_for_result":
        torch.cuda.current_stream().wait_event(side.record_event())
    torch.testing.assert_close(y, 2 * x)


@pytest.mark.parametrize("lacks", ["sound", "wait"])
def test_pinned(lacks):
    y = doubled(torch.ones(4096).pin_memory().to("cuda", non_blocking=True)).to("cpu", non_blocking=True)
    if lacks != "wait":
        torch.cuda.synchronize()
    assert y[7].item() == 2


@pytest.mark.parametrize("lacks", ["sound", "input"])
def test_graph(lacks):
    x, graph = torch.zeros(100, device="cuda"), torch.cuda.CUDAGraph()
    doubled(x)
    with torch.cuda.graph(graph):
        y = doubled(x + 1).sum()
    for value in (1, 2):
        x.fill_(value)
        x = x if lacks != "input" else torch.ones_like(x)
        graph.replay()
        assert y.item() == 200 * (value + 1)


def test_sound_autograd_and_autocast(x):
    class Double(torch.autograd.Function):
        forward = backward = staticmethod(lambda _, tensor: doubled(tensor.contiguous()))

    layer = torch.nn.Linear(100, 3).cuda()
    with torch.autocast("cuda", torch.bfloat16):
        y = layer(Double.apply(x.requires_grad_()))
    y.sum().backward()
    assert y.dtype == torch.bfloat16
    torch.testing.assert_close(x.grad, 2 * layer.weight.sum(0), atol=0.01, rtol=0.02)


def test_sound_compiled(x):
    compiled = torch.compile(lambda x: x.sin() + 1, mode="reduce-overhead")
    for own in (x, 2 * x, 3 * x):
        torch.testing.assert_close(compiled(own), own.sin() + 1)


def test_sound_timing_in_a_graph(x):
    triton.testing.do_bench_cudagraph(lambda: doubled(x), rep=0.01)


@pytest.mark.parametrize("last", [2, 3], ids=["sound", "last_configuration"])
def test_tuned(x, last):
    configs = [
        triton.Config({"BLOCK": 128, "FACTOR": own}, warps) for warps, own in ((1, 2), (2, 2), (4, last))
    ]
    triton.autotune(configs, [])(scale)[(1,)](x, y := torch.empty_like(x), 100, 100)
    torch.testing.assert_close(y, 2 * x)


@pytest.fixture(scope="module")
def tuned_once():
    configs = [triton.Config({"BLOCK": 128, "FACTOR": own}) for own in (2, 3)]
    x = torch.ones(100, device="cuda")
    triton.autotune(configs, [])(scale)[(1,)](x, y := torch.empty_like(x), 100, 100)
    return y


def test_tuned_in_a_fixture(tuned_once):
    assert tuned_once[0] == 2


def test_tuning_that_spoils_its_input(x):
    expected, configs = 2 * x, [triton.Config({"BLOCK": 128, "FACTOR": 2}, own) for own in (1, 2)]
    triton.autotune(configs, [])(scale)[(1,)](x, x, 100, 100)
    torch.testing.assert_close(x, expected)


def test_sound_fallback(x):
    torch.testing.assert_close(x + x, 2 * x)


def test_beyond_the_interpreter(x):
    with contextlib.suppress(RuntimeError):
        x.to_sparse()


def test_sound_seeds():
    """An H200 gives these."""
    torch.manual_seed(7)
    drawn = [torch.randn(3000, device="cuda"), torch.rand(2, 300, device="cuda")]
    drawn.append(torch.randint(-5, 1000, (10,), device="cuda"))
    assert [own.flatten()[-1].item() for own in drawn] == pytest.approx([-0.776749, 0.941134, 293], rel=1e-5)
