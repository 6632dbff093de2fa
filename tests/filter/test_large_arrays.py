"""Filters of memory-mapped arrays and of Dask arrays."""

import random
import tracemalloc

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from filter_calls import disk, draw_window
from numpy.lib.format import open_memmap
from support import assert_same

import tilewright as tw
from tilewright import ndimage
from tilewright.backends.cpu import recycling
from tilewright.ndimage import mapped
from tilewright.ops.filter.problem import MODES

NAMES = ("uniform_filter", "maximum_filter", "grey_opening")


def noise(shape, seed=0):
    return np.random.default_rng(seed).random(shape, np.float32)


def stored(path, x):
    np.save(path, x)
    return open_memmap(path, "r+")


@pytest.mark.slow_except(name=NAMES[:1], mode=["reflect", "wrap"])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", NAMES)
def test_slabs_give_the_whole_arrays_result(tmp_path, monkeypatch, name, mode):
    monkeypatch.setattr(mapped, "_MIN_SLAB_BYTES", 1)
    function, options = getattr(ndimage, name), {"size": (4, 3), "origin": (-2, 1), "mode": mode}
    for shape in [
        (97, 5),
        (2, 65),
    ]:  # the last slab has one layer, and the second shape is cut along its rows
        wanted = function(noise(shape), **options)
        x = stored(tmp_path / "x.npy", noise(shape))
        assert_same(function(x, **options), wanted)
        function(np.load(tmp_path / "x.npy", mmap_mode="r"), **options, output=x)  # one file, mapped twice
        assert_same(x, wanted)
        x = stored(tmp_path / "swapped.npy", noise(shape).astype(">f4"))
        np.testing.assert_array_equal(function(x, **options, output=x), wanted)


def test_a_mapped_output_may_overlap_its_input_in_part(tmp_path):
    x = stored(tmp_path / "x.npy", noise((40, 30)))
    wanted = ndimage.maximum_filter(x[:-1].copy(), 3)
    assert_same(ndimage.maximum_filter(x[:-1], 3, output=open_memmap(tmp_path / "x.npy", "r+")[1:]), wanted)


@pytest.mark.parametrize(
    ("name", "in_place"), [("uniform_filter", False), ("uniform_filter", True), ("grey_opening", False)]
)
def test_mapped_arrays_need_no_temporary_of_their_size(tmp_path, monkeypatch, name, in_place):
    monkeypatch.setattr(recycling, "MIN_BYTES", 1 << 40)  # tracemalloc sees only NumPy's own memory
    function, values = getattr(ndimage, name), noise((4096, 4096))
    wanted = function(values, 5)
    x = stored(tmp_path / "x.npy", values)
    out = x if in_place else open_memmap(tmp_path / "y.npy", "w+", x.dtype, x.shape)
    tracemalloc.start()
    try:
        function(x, 5, output=out)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < x.nbytes / 4
    assert np.array_equal(out, wanted)


def random_chunks(draw, extent):
    """Some are smaller than a window, and some are empty."""
    cuts = sorted(draw.choices(range(extent + 1), k=draw.randint(0, 3)))
    return tuple(np.diff([0, *cuts, extent]).tolist())


@pytest.mark.slow_except(name=NAMES[:1])
@pytest.mark.parametrize("name", NAMES)
def test_any_chunks_give_the_whole_arrays_result(name):
    for seed in range(12):
        draw = random.Random(seed)
        shape = [draw.randint(1, 20) for _ in range(draw.randint(0, 2))] + [draw.randint(20, 60)]
        x, options = noise(shape, seed), draw_window(draw, shape, gaps=name != "uniform_filter" and seed % 2)
        chunked = da.from_array(x, [random_chunks(draw, extent) for extent in shape])
        lazy = getattr(ndimage, name)(chunked, **options)
        assert (lazy.chunks, lazy.dtype) == (chunked.chunks, x.dtype)
        assert_same(lazy.compute(scheduler="synchronous"), getattr(ndimage, name)(x, **options))


def test_a_dask_result_is_lazy_but_its_errors_are_not():
    unreadable = da.ones((8, 8), chunks=4).map_blocks(lambda block: 1 / 0, meta=np.empty((0, 0)))
    assert ndimage.uniform_filter(unreadable, output="f4").dtype == np.float32
    with pytest.raises(tw.ArgumentError, match="mode='edge' is unknown"):
        ndimage.uniform_filter(unreadable, mode="edge")
    with pytest.raises(tw.ArgumentTypeError, match="result is lazy"):
        ndimage.uniform_filter(unreadable, output=np.empty((8, 8)))
    with pytest.raises(tw.ArgumentError, match="unknown size"):
        ndimage.uniform_filter(unreadable[unreadable > 0])


@pytest.mark.slow
def test_on_a_cluster():
    x = noise((90, 70))
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client:
        lazy = ndimage.grey_opening(da.from_array(x, (2, 30)), footprint=disk(3), mode="wrap")
        assert_same(client.compute(lazy).result(), ndimage.grey_opening(x, footprint=disk(3), mode="wrap"))
