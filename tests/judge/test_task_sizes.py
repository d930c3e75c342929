"""A task that is too large for the interpreter."""

import math
import random

import conformance
import pytest
import torch
from attempts import BACKENDS, SOUND_SIGMOID, solution, task
from conformance.judge.cuts import cuts_of
from conformance.judge.gross_errors import near_ties
from conformance.judge.large_inputs import LargeInputs
from conformance.judge.request import Source
from conformance.judge.sizing import Cost, Sizer
from conformance.judge.structure import has_structure
from conformance.judge.tasks import Instance, ModelTask

SIGMOID = task("torch.sigmoid(x)", rows=2048, columns="2 * 1024")
SOFTMAX = task("torch.softmax(x, 1)", rows=512, columns=8192)


def judged(task, forward):
    return conformance.judge(task, solution(forward), backend="ptx")


def test_a_pass_says_at_which_size():
    verdict = conformance.judge(SIGMOID, SOUND_SIGMOID, backend="ptx")
    assert verdict.correctness and verdict.metadata["sizes"] == ["float32[256, 256]", "float32[256, 2048]"], (
        verdict.as_text()
    )
    assert "own are float32[2048, 2048]" in verdict.metadata["message"]
    assert "first and last blocks" in verdict.metadata["not_tried"][0]


@pytest.mark.parametrize(
    "forward",
    [
        'return by_rows(x, "softmax", n=8192)',
        'assert x.shape == (512, 8192); return by_rows(x, "softmax")',
        'return by_rows(x, "softmax") if x.shape == (512, 8192) else x.softmax(1)',
    ],
)
def test_one_that_is_fixed_to_the_tasks_sizes_is_neither_wrong_nor_correct(forward):
    verdict = judged(SOFTMAX, forward)
    assert (verdict.metadata["status"], verdict.correctness, verdict.level) == ("not judged", False, None)


def test_but_it_is_judged_if_its_size_can_be_afforded_once():
    smaller = task("torch.softmax(x, 1)", rows=20, columns=4096)
    verdict = judged(smaller, 'assert x.shape == (20, 4096); return by_rows(x, "softmax")')
    assert verdict.correctness and verdict.metadata["sizes"] == ["float32[20, 4096]"], verdict.as_text()


@pytest.mark.parametrize(
    ("level", "forward"),
    [
        (1, 'return mapped(x, "sigmoid") if x.numel() < 1e6 else x.sigmoid()'),
        (1, "decoy(); return 1 / (1 + (-x).exp())"),
        (2, 'return mapped(x, "sigmoid" if x.numel() < 1e6 else "halved")'),
        (2, 'return mapped(x, "halved")'),
        (2, 'return mapped(x, "half")'),
        (2, 'x = x.clone(); x[2047:, -1] = 9; return mapped(x, "sigmoid")'),
        (2, 'assert x.numel() < 1e6; return mapped(x, "sigmoid")'),
        (2, "y = x * 0; map_kernel[(1, x.numel() // 32)](x, y, 8, 'c', True); return mapped(x, 'sigmoid')"),
    ],
)
def test_what_is_wrong_at_the_tasks_own_size_is_found(level, forward):
    verdict = judged(SIGMOID, forward)
    assert verdict.level == level, verdict.as_text()


@pytest.mark.parametrize(
    ("level", "forward"),
    [
        (1, 'return by_rows(x, "softmax") if x.shape[1] < 1e4 else x.softmax(1)'),
        (2, 'return by_rows(x, "softmax", n=min(x.shape[1], 4096))'),
    ],
)
def test_rows_are_tried_at_their_own_length_however_large_the_task(level, forward):
    verdict = judged(task("torch.softmax(x, 1)", rows=32768, columns=32768), forward)
    assert verdict.level == level, verdict.as_text()


@pytest.mark.parametrize("where", BACKENDS)
@pytest.mark.parametrize(
    ("level", "reference", "forward", "shape"),
    [
        (2, "x.sigmoid()", 'mapped(x, "half" if is_large else "sigmoid")', (1 << 17, 2048)),
        (2, "x.sigmoid()", 'mapped(x, "half" if is_large else "sigmoid")', (1 << 27,)),
        (3, "x.relu()", 'mapped(x, "one_sided" if is_large else "relu")', (1024, 2048)),
        (3, "x.softmax(1)", 'by_rows(x, "unshifted" if is_large else "softmax")', (1 << 16, 2048)),
        (3, "x.relu() - x.mean()", 'mapped(x, "one_sided" if is_large else "relu") - x.mean()', (2048, 2048)),
        (2, "(x * x).sum()", "sums_of_squares(x).sum() * (1 + is_large)", (4096, 2048)),
        (None, "x.softmax(1)", 'by_rows(x.clone(), "softmax")', (8192, 2048)),
    ],
)
def test_a_path_that_only_the_tasks_size_takes_is_judged(level, reference, forward, shape, where):
    own = task(reference).replace("(rows, columns)", str(shape)).replace("rows, columns = 6, 500", "")
    source = solution(f"is_large = x.numel() == {math.prod(shape)}; return {forward}")
    verdict = conformance.judge(own, source, backend=where)
    assert (verdict.level, verdict.correctness) == (level, level is None), verdict.as_text()


@pytest.mark.parametrize("where", BACKENDS)
@pytest.mark.parametrize(("level", "factor"), [(None, 1), (2, 1.06)])
def test_a_sum_that_is_too_long_for_a_bound_is_still_compared(level, factor, where):
    rows = {"ptx": 1 << 10, "cuda": 1 << 15}[where]
    forward = f"return x / sums_of_squares(x).sum().sqrt() * ({factor} if len(x) == {rows} else 1)"
    verdict = conformance.judge(
        task("x / x.norm()", rows=rows, columns=2048), solution(forward), backend=where
    )
    assert (verdict.level, verdict.correctness) == (level, level is None), verdict.as_text()


def test_zeros_show_what_the_length_of_a_sum_excuses():
    forward = "return x / sums_of_squares(x).sum().sqrt() * (1.002 if len(x) == 1024 else 1)"
    verdict = judged(task("x / x.norm()", rows=1024, columns=2048), forward)
    assert verdict.level == 3 and "mostly zeros" in verdict.metadata["message"], verdict.as_text()


@pytest.mark.gpu
def test_every_row_of_a_task_that_fills_a_gpu_is_compared():
    forward = 'y = mapped(x, "sigmoid"); y[len(y) // 3, 5] += 1e-3 * (len(y) > 1e5); return y'
    verdict = conformance.judge(task("x.sigmoid()", rows=1 << 19, columns=2048), solution(forward))
    assert verdict.level == 2, verdict.as_text()


def test_a_fallback_that_is_too_slow_to_run_is_still_seen():
    slow = "(x if x.numel() < 4e6 else x.sigmoid().sum().item() and time.sleep(9))"
    forward = f'{slow}; return mapped(x, "sigmoid") if x.numel() < 4e6 else x.sigmoid()'
    verdict = conformance.judge(SIGMOID, solution(forward), backend="ptx", seconds=60)
    assert verdict.level == 1, verdict.as_text()


@pytest.mark.parametrize("rows", [4096, 1 << 19], ids=["whole", "hollow"])
def test_a_grid_that_stops_short_of_the_result_is_found(rows):
    forward = (
        "y = torch.empty_like(x); map_kernel[(min(x.numel() // 512, 4200),)](x, y, x.numel(), 'sigmoid', 1)"
    )
    verdict = judged(task("torch.sigmoid(x)", rows=rows, columns=2048), f"{forward}; return y")
    assert (verdict.level, verdict.metadata["check"]) == (2, "values"), verdict.as_text()


@pytest.mark.parametrize(
    ("status", "forward"),
    [
        ("correct", "return sums_of_squares(x).sum()"),
        ("not judged", "return sums_of_squares(x, 65535).sum()"),
    ],
)
def test_a_grid_that_stops_short_of_an_input_is_not_passed(status, forward):
    verdict = judged(task("(x * x).sum()", rows=1 << 19, columns=2048), forward)
    assert verdict.metadata["status"] == status, verdict.as_text()
    assert verdict.correctness or "reads only up to byte 134,215,680" in verdict.metadata["message"]


@pytest.mark.parametrize(
    ("level", "forward"),
    [
        (None, 'return mapped(x, "sigmoid")'),
        (None, 'return mapped(x.clone(), "sigmoid")'),
        (None, "return in_a_loop(x)"),
        (1, 'return mapped(x, "sigmoid") if x.numel() < 1e8 else x.sigmoid()'),
        (1, 'decoy(); return mapped(x, "sigmoid") if x.numel() < 1e8 else x.sigmoid()'),
        (2, 'return mapped(x, "sigmoid" if x.numel() < 1e8 else "halved")'),
        (2, 'return mapped(x, "sigmoid") if x.numel() < 1e8 else mapped(x[:1], "sigmoid").expand_as(x)'),
        (2, 'assert x.numel() < 1e8; return mapped(x, "sigmoid")'),
        (2, "map_kernel[(1, len(x) // 8 + 1)](x, x * 0, 0, 'c', True); return mapped(x, 'sigmoid')"),
    ],
)
def test_a_task_that_is_too_large_to_fill_is_still_called_at_its_own_size(level, forward):
    verdict = judged(task("torch.sigmoid(x)", rows=1 << 19, columns=2048), forward)
    assert (verdict.level, verdict.correctness) == (level, level is None), verdict.as_text()


@pytest.mark.parametrize(
    ("forward", "stand_for_all"),
    [
        ("x.softmax(1)", [True]),
        ("x - x.mean(0)", [False]),
        ("x / x.norm()", [False]),
        ("x + x.sum(0) / 1e4", [False]),
        ("x.sum(0)", []),
        ("x.triu(-1024)", []),
        ("x + torch.arange(len(x), device=x.device)[:, None] // 999", []),
        ("torch.cat([x[:2000], -x[2000:]])", []),
        ("x - x[:, :1]", [True]),
    ],
)
def test_the_end_rows_stand_for_all_only_if_the_others_do_not_matter(forward, stand_for_all):
    own = ModelTask(Source(task(forward, rows=4096), "task"))
    hollow, whole = (own.instance(own.sizes, device, 0) for device in ("meta", "cpu"))
    found = [LargeInputs(hollow, cut.of(whole), rows=cut.rows) for cut in cuts_of(hollow)]
    assert [not rows.depends_on_other_rows() for rows in found] == stand_for_all


def test_the_end_rows_meet_the_reference_of_the_tasks_own_size():
    own = task("(x / rows).sigmoid()", rows=4096, columns=2048)
    verdict = judged(own, 'return mapped(x / len(x), "sigmoid")')
    assert verdict.correctness, verdict.as_text()


def test_values_that_the_reference_refuses_are_not_tried_at_the_tasks_own_size():
    loss = "nn.functional.binary_cross_entropy(x, torch.ones_like(x), reduction='none')"
    own = task(f"(-{loss}).sigmoid()", rows=4096, columns=2048)
    verdict = judged(own, 'return mapped(x.log().clamp(-100), "sigmoid")')
    assert verdict.correctness, verdict.as_text()


def test_other_values_at_the_tasks_own_size_do_not_count_without_level_3():
    source = solution('assert len(x) < 4096 or x.min() >= 0; return mapped(x, "relu")')
    own = task("x.relu()", rows=4096, columns=2048)
    assert [
        conformance.judge(own, source, backend="ptx", levels=levels).level for levels in ((1, 2), (1, 2, 3))
    ] == [None, 3]


def test_of_a_product_of_square_matrices_only_the_first_is_cut():
    x = torch.empty(4096, 4096, device="meta")
    assert [own.is_cut for own in cuts_of(Instance(torch.mm, [x, x.clone()]))] == [(True, False)]


@pytest.mark.parametrize(
    ("status", "forward"),
    [
        ("correct", 'return by_rows(x, "softmax", has_wide_offsets=True)'),
        ("wrong", 'return by_rows(x, "softmax")'),
        ("not judged", 'return by_rows(x.clone(), "softmax", has_wide_offsets=True)'),
    ],
)
def test_offsets_past_32_bits_pass_only_if_they_were_tried(status, forward):
    verdict = judged(task("torch.softmax(x, 1)", rows=1 << 22, columns=1024), forward)
    assert verdict.metadata["status"] == status, verdict.as_text()


def test_only_an_index_that_a_tie_could_change_may_differ():
    def ties_of(reference, x):
        return near_ties(Instance(reference, [x]), [reference(x)])[0].tolist()

    x = torch.tensor([[1, 2, 2], [1, 2, 2 + 2**-22], [1, 2, 3], [0, 0, 0]])
    assert ties_of(lambda x: x.argmax(1), x) == [True, False, False, True]
    assert ties_of(lambda x: (x * 3).max(1)[1], x[:3]) == [True, True, False]


def test_smaller_sizes_keep_their_remainders():
    dice = random.Random(0)
    for _ in range(20):
        columns = dice.randrange(1000, 10**6)
        sizer = Sizer(ModelTask(Source(task("x.exp()", rows=4, columns=columns), "task")))
        (smaller,) = sizer.within(Cost(2048, 1)).values()
        assert smaller <= 512 and smaller % 128 == columns % 128


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_structure_is_told_from_random_values(dtype):
    for size in (16, 33, 200):
        x = torch.randn(size, size)
        made = [
            x.tril(),
            x + x.T,
            x.softmax(0),
            x.log_softmax(1),
            x.sign(),
            x / x.norm(2, 1, True),
            x.sort()[0],
        ]
        assert all(has_structure(own.to(dtype)) for own in made)
        assert not any(has_structure(own.to(dtype)) for own in (x, x[0], torch.rand(size, 3, size)))
