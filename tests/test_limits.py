"""Absurd requests, a full disk and endless new shapes."""

import gc
import json
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import torch
from support import H100, problem_of, room_for, sample

import tilewright as tw
from tilewright.backends import tensors
from tilewright.backends.cpu.host import host
from tilewright.core import files
from tilewright.ops import OPS
from tilewright.runtime import cache, store

X = sample((1, 2, 8, 8), special=0)
VAST = np.broadcast_to(np.float32(1), (1, 1, 2**30, 2**30))
MOST = 2**31 - 1


@pytest.mark.parametrize(
    ("fn", "arguments", "options", "words"),
    [
        (tw.reduce, (VAST, "sum"), {}, "2\\^42 elements"),
        (tw.max_pool, (VAST, 2**15), {}, "2\\^42 elements"),
        (tw.transpose, (VAST,), {}, "2\\^42 elements"),
        (tw.transpose, (torch.ones([1] * 65),), {}, "limit is 64"),
        (tw.max_pool, (X, 2, 1, MOST), {}, "2\\^48 elements"),
        (tw.max_pool, (X, MOST, 1, "same"), {}, "taps; the limit"),
        (tw.max_pool, (X, 3, 1, "same", MOST), {}, "spans"),
        (tw.max_pool, (X, range(10**30)), {}, "not an integer"),
        (tw.max_unpool, (X, np.zeros(X.shape, int), range(10**30)), {}, "not an integer"),
        (tw.reduce, (X, "sum"), {"alpha": Fraction(10**400)}, "64 bits"),
    ],
)
def test_absurd_calls(fn, arguments, options, words):
    with pytest.raises(tw.TilewrightError, match=words):
        fn(*arguments, **options)


def test_a_window_of_billions_of_padded_taps(cpu):
    (rows,) = cpu.check(tw.max_pool, X, (1, MOST), 1, "same")
    assert np.array_equal(rows, np.broadcast_to(X.max(3, keepdims=True), X.shape))
    (means,) = cpu.check(tw.avg_pool, X, (MOST, 1), (MOST, 1), "same", count_include_pad=False)
    np.testing.assert_allclose(means, X.mean(2, keepdims=True), atol=1e-6)


def test_more_programs_than_a_gpu_takes():
    problem = problem_of(tw.max_pool, (2**20, 2**10, 2**5, 2**5), "int8", 1)
    with pytest.raises(tw.UnsupportedError, match="2\\^31 - 1"):
        tw.instance("pool", "pool_tile_128x1_1x1_2x1").lower(problem, H100)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (f"reduce -D {','.join([str(MOST)] * 3000)} -R 0", "limit is 64"),
        (f"reduce -D {','.join([str(MOST)] * 60)} -R 0", "2^42"),
        ("bench w.json", "limit is 64"),
        ("report large.json", "too large"),
        ("list pool --config large.json", "too large"),
        (f"sweep pool --window-sizes {'2 ' * 400} --stride-sizes {'2 ' * 400}", "the limit is 100,000"),
    ],
    ids=range(6),
)
def test_absurd_flags_and_files(tilewright, monkeypatch, line, words):
    monkeypatch.setattr(files, "_MAX_BYTES", 1 << 20)
    entry = {
        "name": "a",
        "family": "reduce",
        "op": "sum",
        "dtype": "fp32",
        "shape": [2**62] * 20_000,
        "dims": [0],
    }
    Path("w.json").write_text(json.dumps([entry]))
    Path("large.json").write_text(" " * (2 << 20))
    tilewright(line).assert_refused(words)


def test_a_full_disk_leaves_the_tuning_store_whole(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    where = OPS["transpose"], problem_of(tw.transpose, (64, 64), "fp32"), host()
    old, new = (tw.instance("transpose", f"transpose_blocks_s{side}") for side in (8, 16))
    path = store.save(*where, old, {})
    with room_for(100), pytest.raises(OSError, match=path.name):
        store.save(*where, new, {})
    assert (store.lookup(*where), list(path.parent.iterdir())) == (old, [path])


def test_a_full_disk_leaves_a_sweeps_results_whole(tilewright):
    problems = [{"shape": [rows, 9], "perm": [1, 0]} for rows in range(5, 25)]
    Path("c.json").write_text(json.dumps({"variant": "blocks", "problems": problems}))
    line = "sweep transpose --config c.json --device cpu --repeat 1 --flush-cache=false --resume"
    with room_for(3000):
        finished = tilewright(line)
    assert (finished.code, "--resume goes on" in finished.err, "sweep.jsonl'" in finished.err) == (
        2,
        True,
        True,
    )
    kept = list(map(json.loads, Path("sweep.jsonl").read_text().splitlines()))
    assert (len(kept) > 2, "20 passed" in tilewright(line).out) == (True, True)
    assert list(map(json.loads, Path("sweep.jsonl").read_text().splitlines()))[: len(kept)] == kept


def test_a_full_disk_leaves_a_csv_whole(tilewright):
    line = "pool --device cpu -D=2 -H=2 -W=2 -repeat=1 -flush_cache=false -csv_filename=r"
    tilewright(line)
    before = Path("r.csv").read_bytes()
    with room_for(len(before) + 10):
        assert tilewright(line).code == 2
    assert Path("r.csv").read_bytes() == before


@pytest.mark.slow
@pytest.mark.sampled(0)
def test_memory_stays_bounded_as_shapes_change(monkeypatch):
    monkeypatch.setattr(cache, "MAX_RUNNERS", 50)
    monkeypatch.setattr(tensors, "_MAX_SHAPES", 50)

    def blocks_after(lengths):
        for length in lengths:
            tw.transpose(np.ones((length, 9), np.float32))
            tw.torch.functional.max_pool1d(torch.ones(1, 1, length, requires_grad=True), 2).sum().backward()
        gc.collect()
        return sys.getallocatedblocks()

    settled = max(blocks_after(range(start, start + 20)) for start in range(300, 400, 20))
    assert blocks_after(range(400, 2400)) < settled + 2000
