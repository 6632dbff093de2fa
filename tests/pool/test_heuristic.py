"""The plain call's choice, for an H100. Nothing is compiled."""

import random

import pytest
from support import H100, problem_of

import tilewright as tw
from tilewright.backends.gpu.signature import BinaryKey
from tilewright.core.dtypes import DTYPES
from tilewright.ops.pool.gpu.heuristic import choose


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize(
    "geometry", [(2, 2, 0), (3, 2, 1), (3, 1, 1), (5, 1, 2), (13, 1, 6), (31, 1, 15), None]
)
@pytest.mark.parametrize("fn", ["max", "indices", "avg"])
def test_100_sizes_need_at_most_8_kernels(layout, geometry, fn):
    draw, keys = random.Random(0).randint, set()
    options = {"layout": layout} | ({"return_indices": True} if fn == "indices" else {})
    for _ in range(100):
        sizes = {"N": draw(1, 64), "C": 64, "H": draw(7, 300), "W": draw(7, 300)}
        window = geometry or [(sizes["H"], sizes["W"])]
        shape = [sizes[letter] for letter in layout]
        problem = problem_of(tw.avg_pool if fn == "avg" else tw.max_pool, shape, "fp16", *window, **options)
        keys |= set(map(BinaryKey.of, choose(problem, H100).lower(problem, H100).launches))
    assert len(keys) <= 8


def test_the_choice_always_supports_the_problem():
    pick = random.Random(0).choice
    for _ in range(3000):
        rank = pick([1, 2, 3])
        shape = [pick([1, 2, 3, 8, 33, 64, 1000]) for _ in range(rank + 2)]
        window, stride, dilation = (
            [pick(values) for _ in range(rank)]
            for values in ([1, 2, 3, 5, 8, 31, 500], [1, 1, 2, 3, 8, 100], [1, 1, 1, 2, 50])
        )
        options = {"layout": pick(["channels_first", "channels_last"]), "return_indices": pick([True, False])}
        problem = problem_of(
            tw.max_pool, shape, pick(list(DTYPES)), window, stride, "same", dilation, **options
        )
        instance = choose(problem, H100)
        assert instance.why_not(problem, H100) is None, (instance, problem)


def test_only_split_global_windows_need_a_workspace():
    def workspaces(shape, window):
        problem = problem_of(tw.avg_pool, shape, "fp16", window)
        return choose(problem, H100).lower(problem, H100).workspaces

    assert not workspaces((128, 64, 112, 112), 3)
    assert not workspaces((128, 2048, 7, 7), 7)
    assert workspaces((1, 3, 2048, 2048), 2048)
