"""What the timer does, checked without timing anything."""

import pytest
from support import H100

from tilewright.backends.cpu.host import host
from tilewright.engine import measure
from tilewright.engine.measure import Method, Timing

MB = 1 << 20


def test_rotation_passes_several_caches_of_data():
    method = Method()
    assert method.copies(16 * MB, H100) * 16 * MB >= 5 * H100.cache_bytes
    assert not method.flushes(16 * MB, H100)


def test_flushing_makes_up_for_too_few_copies():
    assert Method(rotating_count=2).copies(16 * MB, H100) == 2
    assert Method(rotating_count=2).flushes(16 * MB, H100)
    assert Method().flushes(1024, H100)
    assert not Method(rotating_count=1, flush_cache=False).flushes(16 * MB, H100)


def test_inputs_take_turns_and_each_timed_call_follows_a_flush(monkeypatch):
    events = []
    monkeypatch.setattr(measure, "cache_flusher", lambda device: lambda: events.append("-"))
    timing = measure.measure(events.append, "abc", 1, host(), Method(warmup=2, repeat=4, rotating_count=3))
    assert ("".join(events), timing.samples) == ("ab-c-a-b-c", 4)


def test_without_flushing_the_warm_up_passes_over_every_input():
    events = []
    measure.measure(events.append, "abcd", 1, host(), Method(warmup=1, repeat=2, flush_cache=False))
    assert "".join(events) == "abcdab"


def test_median_and_noise_ignore_an_outlier():
    timing = Timing.of([9.0, 10.0, 10.0, 11.0, 500.0])
    assert (timing.seconds, timing.noise) == (10, pytest.approx(0.1))
