"""A user's program. mypy checks the types that it asserts, and running it checks that they are true."""

from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray

import tilewright as tw

Floats = NDArray[np.float32]
Bytes = NDArray[np.uint8]
Int64s = NDArray[np.int64]
Indices = NDArray[np.signedinteger[Any]]


class Photograph(np.ndarray[tuple[int, ...], np.dtype[np.uint8]]):
    pass


def pooling(x: Floats, flag: bool) -> None:
    assert assert_type(tw.max_pool(x, 2), Floats).dtype == np.float32
    assert_type(tw.min_pool(x=x, window=(2, 2), return_indices=False), Floats)
    values, indices = assert_type(tw.max_pool(x, 2, return_indices=True), tuple[Floats, Int64s])
    assert values.dtype == np.float32
    assert indices.dtype == np.int64
    assert_type(tw.adaptive_max_pool(x, 2, return_indices=True, index_dtype="int32"), tuple[Floats, Indices])
    assert_type(tw.max_pool(x, 2, return_indices=flag), Floats | tuple[Floats, Indices])
    assert_type(tw.avg_pool(x, 2, padding="same"), Floats)
    assert_type(tw.avg_pool(x, 2, dtype=np.float64), NDArray[np.float64])
    assert_type(tw.block_reduce(x, 2), Floats)
    assert_type(tw.lp_pool(x, 2, 2), Floats)
    assert_type(tw.adaptive_avg_pool(x, (None, 1)), Floats)
    assert_type(tw.max_unpool(values, indices, 4), Floats)
    assert_type(tw.pool_backward(values, "max", 4, 2, indices=indices), Floats)


def reductions(x: Floats, image: Bytes, op: str) -> None:
    assert assert_type(tw.reduce(x, op), Floats).dtype == np.float32
    assert assert_type(tw.block_reduce(image, 2), NDArray[np.float64]).dtype == np.float64
    assert assert_type(tw.reduce(image, "max"), Bytes).dtype == np.uint8
    assert assert_type(tw.reduce(image, "sum"), Int64s).dtype == np.int64
    assert assert_type(tw.reduce(image, "mean"), NDArray[np.float64]).dtype == np.float64
    assert assert_type(tw.reduce(image, "sum", dtype=np.float32), Floats).dtype == np.float32
    assert assert_type(tw.reduce(image, "var"), NDArray[np.float64]).dtype == np.float64
    assert assert_type(tw.reduce(x, "any"), NDArray[np.bool_]).dtype == np.bool_
    assert_type(tw.reduce(image, ("min", "max")), tuple[NDArray[Any], ...])
    assert_type(tw.reduce(image, op), NDArray[Any])
    assert_type(tw.reduce(image, "sum", dtype="fp32"), NDArray[Any])
    assert_type(tw.reduce(image, "max", return_indices=True), tuple[Bytes, Int64s])
    assert assert_type(tw.argmax(x), Int64s).dtype == np.int64
    assert assert_type(tw.argmin(x, index_dtype=np.int32), NDArray[np.int32]).dtype == np.int32


def transposes(image: Bytes, subclass: Photograph) -> None:
    assert_type(tw.convert_layout(image, "NCHW", "NHWC"), Bytes)
    assert type(assert_type(tw.transpose(subclass), Bytes)) is np.ndarray
    assert_type(tw.explain(tw.transpose, image), tw.Explanation)


def mistakes(x: Floats) -> None:
    """Never run. Under --strict, mypy fails if an ignored error is not there."""
    tw.max_pool([[1.0, 2.0]], 2)  # type: ignore[call-overload]
    tw.max_pool(x, "2")  # type: ignore[arg-type]
    tw.avg_pool(x, 2, return_indices=True)  # type: ignore[call-overload]


if __name__ == "__main__":
    floats, image = np.ones((1, 1, 4, 4), np.float32), np.ones((1, 1, 4, 4), np.uint8)
    assert_type(tw.transpose(floats), Floats)
    pooling(floats, flag=True)
    reductions(floats, image, "sum")
    transposes(image, image.view(Photograph))
