"""CuPy arrays, in and out."""

import numpy as np
import pytest
from support import assert_same, reference, run_python, sample

import tilewright as tw

pytestmark = pytest.mark.gpu
cupy = pytest.importorskip("cupy")
X = sample((2, 8, 6, 8), "fp16")


@pytest.mark.parametrize(
    "view",
    [lambda x: x, lambda x: x.transpose(0, 3, 1, 2), lambda x: x[::-1, 1:, ::2, ::-1], lambda x: x[:0]],
)
def test_any_view_gives_a_cupy_array_with_no_copy(view):
    x, host = view(cupy.asarray(X)), view(X)
    values, indices = tw.max_pool(x, 2, return_indices=True)
    assert type(values) is type(indices) is cupy.ndarray
    assert tw.explain(tw.max_pool, x, 2).copies == ()
    for got, wanted in zip(
        (values, indices), reference(tw.max_pool, host, 2, return_indices=True), strict=True
    ):
        assert_same(got.get(), wanted)
    assert_same(tw.transpose(x).get(), host.T)
    assert_same(tw.argmax(x, 1).get(), host.argmax(1))
    unpooled = tw.max_unpool(values, indices, host.shape[2:])
    assert_same(unpooled.get(), reference(tw.max_unpool, values.get(), indices.get(), host.shape[2:])[0])


def test_out_and_scalars():
    x, spaced = cupy.arange(6, dtype="float32").reshape(2, 3), cupy.ones(6, "float32")
    out = spaced[::2]
    assert tw.reduce(x, "sum", 0, beta=1, out=out) is out
    assert spaced.tolist() == [4, 1, 6, 1, 8, 1]
    assert (tw.reduce(x, "max").shape, tw.reduce(x, "max").item()) == ((), 5)
    with pytest.raises(tw.ArgumentTypeError, match="CuPy array"):
        tw.transpose(x, out=np.empty((3, 2), np.float32))


def test_runs_on_the_current_stream():
    x = cupy.zeros((1, 1, 4), "float32")
    wait = "long long end = clock64() + 100000000; while (clock64() < end); y = 7"
    late_fill = cupy.ElementwiseKernel("", "float32 y", wait)
    tw.max_pool(x, 2)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True):
        late_fill(x)
        result = tw.max_pool(x, 2)
    cupy.cuda.Device().synchronize()
    assert result.tolist() == [[[7, 7]]]


def test_needs_no_pytorch():
    code = "import sys; sys.modules['torch'] = None; import cupy, tilewright as tw; "
    assert run_python("-c", code + "print(tw.avg_pool(cupy.arange(4.0)[None, None], 2))") == "[[[0.5 2.5]]]\n"
