"""Tuning, its store, `tw.profile` and `tilewright info`."""

import dataclasses
import json
import math
import multiprocessing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support import H100, assert_same, problem_of, run_python, sample

import tilewright as tw
from tilewright.engine import tune as engine
from tilewright.engine.harness import examine
from tilewright.engine.measure import Timing
from tilewright.engine.tune import neighbours, winner
from tilewright.engine.worker import Failure, Worker
from tilewright.ops import OPS
from tilewright.ops.transpose.cpu.blocks import Blocks
from tilewright.runtime import store
from tilewright.runtime.cache import forget_plans

X = sample((60, 50))


@pytest.fixture(autouse=True)
def own_store(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    yield
    forget_plans()


def save(instance):
    explanation = tw.explain(tw.transpose, X, config=instance)
    return store.save(OPS["transpose"], explanation.problem, explanation.device, instance, {})


def test_plain_calls_use_what_was_tuned(machine):
    if machine.device.kind == "interpret":
        with pytest.raises(tw.ArgumentError, match="nothing to time"):
            tw.tune(tw.transpose, X)
        return
    x = X[::2, 1:]
    tuning = tw.tune(tw.transpose, machine.put(x), seconds=3)
    explanation = machine.explain(tw.transpose, x)
    assert (explanation.source, explanation.instance) == ("tuning store", tuning.instance)
    assert tuning.time_us <= tuning.default_us
    assert "mismatch" not in tuning.failures
    assert machine.explain(tw.transpose, X).source == "heuristic"
    assert_same(machine.run(tw.transpose, x), x.T)


def test_the_command_and_info(tilewright):
    entry = {"name": "m", "family": "transpose", "dtype": "fp32", "shape": [60, 50], "perm": [1, 0]}
    Path("w.json").write_text(json.dumps([entry]))
    record = tilewright("tune w.json --device cpu --seconds 2 --json").json
    code = "import numpy as np, tilewright as tw; print(tw.explain(tw.transpose, np.zeros((60, 50), 'f4')))"
    assert f"{record['instance']} (from the tuning store)" in run_python("-c", code)
    assert "(1 entries)" in tilewright("info").out
    assert tilewright("info --json").json["versions"]["numpy"] == np.__version__


def test_the_search_climbs_to_the_best_instance_after_a_slow_first_run(monkeypatch):
    """On a made-up clock and made-up times, in which the fastest width is wrong."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)

    def call(self, seconds, function, setting, *arguments):
        if function is not examine:
            return None
        clock.now += 0.05 if clock.now else 4
        width = arguments[0].width
        return Failure("mismatch", "") if width == 32 else Timing(1 + abs(math.log2(width) - 5), 0, 1)

    monkeypatch.setattr(engine, "time", clock)
    monkeypatch.setattr(Worker, "call", call)
    tuning = tw.tune(tw.reduce, np.zeros((4, 4096), np.float32), "sum", 0)
    assert (tuning.default.width, tuning.instance.width) == (1024, 64)
    assert tuning.failures == {"mismatch": 3}  # that width, with each of the walks that can run the problem


def test_the_default_stays_unless_the_gain_is_past_the_noise():
    def rounds(*seconds):
        return [Timing(each, 0, 10) for each in seconds]

    default = rounds(10, 10, 10, 10, 10)
    assert winner("default", {"default": default, "new": rounds(9, 9, 9, 9.1, 9.1)}) == "new"
    assert winner("default", {"default": default, "new": rounds(7, 8, 9, 11, 12)}) == "default"
    assert winner("default", {"default": default, "new": rounds(*[9.95] * 5)}) == "default"


def test_neighbours_change_one_knob_and_then_two():
    start = tw.instance("transpose", "transpose_direct_l4_w4")
    knobs = [(each.loads, each.warps) for each in neighbours(start)]
    assert (knobs[:4], set(knobs[4:])) == ([(8, 4), (2, 4), (4, 8), (4, 2)], {(2, 2), (2, 8), (8, 2), (8, 8)})


@pytest.mark.parametrize(
    "damage",
    [
        lambda entry: json.dumps(entry)[:50],
        lambda entry: "[]",
        lambda entry: json.dumps(entry | {"format_version": 99}),
        lambda entry: json.dumps(entry | {"problem": {}}),
        lambda entry: json.dumps(entry | {"config": None}),
        lambda entry: json.dumps(entry | {"config": {"variant": ["retired"]}}),
        lambda entry: json.dumps(entry | {"config": {"variant": "blocks", "side": 3}}),
        lambda entry: json.dumps(entry | {"config": {"variant": "direct"}}),
    ],
)
def test_a_damaged_or_stale_entry_is_reported_and_skipped(damage):
    path = save(Blocks(8))
    path.write_text(damage(json.loads(path.read_text())))
    with pytest.warns(tw.TuningWarning, match=path.name):
        assert tw.explain(tw.transpose, X).source == "heuristic"


def write_often(side):
    for _ in range(100):
        save(Blocks(side))


@pytest.mark.filterwarnings("ignore:.*fork", "error::tilewright.TuningWarning")
def test_many_processes_write_at_once():
    save(Blocks(2))
    writers = [
        multiprocessing.get_context("fork").Process(target=write_often, args=(side,)) for side in (4, 8, 16)
    ]
    for writer in writers:
        writer.start()
    while any(writer.is_alive() for writer in writers):
        assert tw.explain(tw.transpose, X).source == "tuning store"
    assert [writer.exitcode for writer in writers] == [0] * 3
    assert len(list(store.folder().glob("*/*"))) == 1


# Users keep these files, so a change to a name or a key needs a migration.
@pytest.mark.parametrize(
    ("op", "call", "name"),
    [
        ("pool", (tw.max_pool, (8, 64, 56, 56), "fp16", 3, 2, 1), "pool-85b039b9638c2580fb13.json"),
        (
            "transpose",
            (tw.transpose, (8, 64, 56, 56), "fp16", (0, 2, 3, 1)),
            "transpose-e2d51f7f12ed3fd88ab9.json",
        ),
        (
            "reduce",
            (tw.reduce, (8, 64, 56, 56), "fp16", "avg", (0, 2, 3)),
            "reduce-4e314e0a0502bf9fc30d.json",
        ),
    ],
)
def test_format_version_1_keeps_its_keys(op, call, name):
    problem = problem_of(*call)
    instance = OPS[op].heuristic(problem, H100)
    assert store.save(OPS[op], problem, H100, instance, {}) == store.folder() / "H100" / name
    assert store.lookup(OPS[op], problem, H100) == instance
    assert store.lookup(OPS[op], problem, dataclasses.replace(H100, cores=114)) is None


def test_profile():
    explanation = tw.explain(tw.transpose, X)
    right, wrong = (
        tw.profile(explanation, fn, repeat=2) for fn in (lambda x: x.T.copy(), lambda x: x.T[::-1])
    )
    assert (right.verified, right.timing.samples, right.instance) == (True, 2, explanation.instance)
    assert (wrong.timing, "the value at (0, 0)" in str(wrong)) == (None, True)
    assert tw.profile(explanation, lambda x: x.t().contiguous(), tensors=True, repeat=2).verified
    with pytest.raises(tw.ArgumentTypeError, match=r"tw\.explain"):
        tw.profile(X, np.transpose)


@pytest.mark.slow_except(flags=["transpose --shape 40,50"])
@pytest.mark.parametrize(
    "flags", ["transpose --shape 40,50", "pool -h=8 -wx=3", "reduce -D 8,64 -R 1 -O 3 1"]
)
def test_one_problem_from_an_ops_flags(tilewright, monkeypatch, tmp_path, flags):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    record = tilewright(f"tune {flags} --device cpu --seconds 1 --json").json
    finished = tilewright(f"{flags} --device cpu -log=1 -repeat=1 -flush_cache=false")
    assert f"{record['instance']}, from the tuning store" in finished.err


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("pool -repeat=3", "-repeat is unknown"),
        ("unpool", "workloads file"),
        ("pool --device interpret", "no speed"),
    ],
)
def test_bad_flags_for_one_problem(tilewright, flags, words):
    tilewright(f"tune {flags}").assert_refused(words)


def test_the_summary_tells_a_slow_compilation_from_a_failed_one():
    instance = tw.instance("transpose", "transpose_blocks_s8")
    tuning = engine.Tuning(instance, 1, instance, 1, 4, {"compile": 1, "compile_timeout": 2}, 3, Path())
    assert str(tuning).endswith("(4 tried in 3 s, 1 failed to compile, 2 ran out of time compiling)")
