"""What a worker process imports, and the systems that it runs on."""

import os
import pkgutil
import sys
from pathlib import Path

import pytest

import tilewright as tw
from tilewright.engine.worker import Failure, Worker


@pytest.mark.new_workers
@pytest.mark.parametrize("interactive", [False, True])
def test_the_current_folder_hides_no_module(tmp_path, monkeypatch, interactive):
    """The user's own modules are found only if the parent would find them too."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", ["", *sys.path] if interactive else list(filter(None, sys.path)))
    Path("random.py").write_text("open('was_run', 'w')")
    Path("mine.py").write_text("ANSWER = 42")
    with Worker() as worker:
        answer = worker.call(120, pkgutil.resolve_name, "mine:ANSWER")
    missing = Failure("error", "ModuleNotFoundError: No module named 'mine'")
    assert (answer, Path("was_run").exists()) == (42 if interactive else missing, False)


def test_a_system_without_process_groups(monkeypatch):
    monkeypatch.delattr(os, "killpg")
    with pytest.raises(tw.DeviceError, match="need POSIX process groups"):
        Worker()
