"""Ctrl-C and forks, in the middle of Tilewright's work."""

import _thread
import functools
import operator
import os
import signal

import numpy as np
import pytest
from llvmlite.binding import ExecutionEngine
from support import run_python

import tilewright as tw
from tilewright.backends.cpu import compile as cpu
from tilewright.backends.cpu import recycling
from tilewright.runtime.cache import forget_plans


def test_ctrl_c_survives_the_death_of_a_recycled_result():
    results = [tw.transpose(np.ones((recycling.MIN_BYTES // 4096, 1024), np.float32))]
    steps = functools.partial(_thread.interrupt_main, signal.SIGINT), results.clear
    with pytest.raises(KeyboardInterrupt):
        list(map(operator.call, steps))  # no Python code runs between the two
    assert results == []


def test_ctrl_c_survives_llvms_call_back_into_python(tmp_path, monkeypatch):
    find = ExecutionEngine._find_module_ptr

    def interrupted(*arguments):
        signal.raise_signal(signal.SIGINT)
        monkeypatch.setattr(ExecutionEngine, "_find_module_ptr", find)
        return find(*arguments)

    x = np.arange(6, dtype=np.int16).reshape(2, 3)
    tw.transpose(x)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(ExecutionEngine, "_find_module_ptr", interrupted)
    cpu._compiled.clear()
    forget_plans()
    with pytest.raises(KeyboardInterrupt):
        tw.transpose(x)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert tw.transpose(x).tolist() == [[0, 3], [1, 4], [2, 5]]


@pytest.mark.slow_except(busy_with=["numba"])
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("busy_with", ["planning", "importing", "numba", "own_numba", "llvm", "triton"])
def test_a_fork_while_another_thread_compiles(busy_with, tmp_path):
    where = {"NUMBA_CACHE_DIR": str(tmp_path), "TRITON_CACHE_DIR": str(tmp_path)}
    assert run_python("tests/fork_when_busy.py", busy_with, **where) == "child: 0, ignored errors: []\n"
