"""The plain call's choice of a transpose or a reduction, for an H100. Nothing is compiled."""

import random

import pytest
from support import H100, problem_of

import tilewright as tw
from tilewright.backends.gpu.signature import BinaryKey
from tilewright.core.dtypes import DTYPES
from tilewright.core.operands import Operands
from tilewright.core.views import View
from tilewright.ops import OPS
from tilewright.runtime.dispatch import call_of


def launches(fn, view, *args):
    call = call_of(fn, None, *args)
    problem = call.op.describe(Operands(x=view), call.options)
    instance = call.op.heuristic(problem, H100)
    assert instance.why_not(problem, H100) is None, (instance, view, args)
    return instance.lower(problem, H100).launches


@pytest.mark.slow_except(channels=[64])
@pytest.mark.parametrize(
    "call",
    [
        (tw.transpose, (0, 2, 3, 1)),
        (tw.transpose, (0, 1, 2, 3)),
        (tw.reduce, "avg", (2, 3)),
        (tw.reduce, "avg", (0, 2, 3)),
        (tw.reduce, "absmax"),
        (tw.argmax, 1),
    ],
    ids=lambda call: f"{call[0].__name__}{call[1:]}",
)
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)], ids=["first", "last"])
@pytest.mark.parametrize("channels", [3, 64, 256])
@pytest.mark.parametrize("square", [False, True])
def test_100_sizes_need_at_most_8_kernels(call, order, channels, square):
    draw, keys = random.Random(0).randint, set()
    for side in range(7, 107):
        shape = (draw(1, 64), channels, *((side, side) if square else (draw(7, 300), draw(7, 300))))
        keys |= set(map(BinaryKey.of, launches(call[0], View.dense(shape, DTYPES["fp16"], order), *call[1:])))
    assert len(keys) <= 8


@pytest.mark.parametrize("dtype", ["fp8_e4m3", "fp16", "fp32", "int64"])
@pytest.mark.parametrize(
    ("shape", "count"), [((600, 1600), 1), ((600, 1601), 1), ((3000, 8000), 1), ((90_000, 256), 2)]
)
def test_only_long_columns_take_a_second_launch(dtype, shape, count):
    assert len(launches(tw.argmax, View.dense(shape, DTYPES[dtype]), 0)) == count


@pytest.mark.parametrize(
    ("indexed", "length", "variant"), [(True, 7, "threadwise"), (True, 31, "spans"), (False, 7, "spans")]
)
def test_very_short_rows_with_indices_skip_shared_memory(indexed, length, variant):
    problem = problem_of(tw.reduce, (500_000, length), "int8", "max", 1, return_indices=indexed)
    assert OPS["reduce"].heuristic(problem, H100).variant == variant


@pytest.mark.parametrize(
    ("height", "width", "block"),
    [(250, 1024, "128x32"), (256, 1024, "64x128"), (250, 1025, "64x64"), (100, 1024, "64x64")],
)
def test_bytes_take_tall_tiles_where_only_their_stores_are_ragged(height, width, block):
    problem = problem_of(tw.transpose, (40, height, width), "int8", (0, 2, 1))
    assert block in OPS["transpose"].heuristic(problem, H100).name


def test_the_choice_always_supports_the_problem():
    generator = random.Random(0)
    for _ in range(3000):
        rank = generator.randint(1, 5)
        shape = [generator.choice([1, 2, 3, 8, 20, 49, 64, 1000, 4099][: 12 - rank]) for _ in range(rank)]
        view, axes = (
            View.dense(shape, generator.choice(list(DTYPES.values()))),
            generator.sample(range(rank), rank),
        )
        assert launches(tw.transpose, view, axes)
        assert launches(tw.argmax, view, axes[: generator.randint(0, rank)])
