"""Builds and sweeps where files cannot be locked."""

import errno
import fcntl
import os
import subprocess
import sys
from pathlib import Path

import pytest
from release.commands import BUILDS, QUICK, SWEEP

WITHOUT_FCNTL = """
import shlex, sys
sys.modules["fcntl"] = None
from tilewright.cli.main import main
print([main(shlex.split(line)) for line in sys.argv[1:]])
"""

pytestmark = pytest.mark.usefixtures("release_files")


def test_a_system_without_fcntl():
    lock_free = [
        "list transpose --gpu_target cpu --config transpose_config.json",
        f"launch cpu_build transpose_blocks_s8 {QUICK}",
        "report cpu_build",
        "compare cpu_build sweep.json",
    ]
    command = [sys.executable, "-c", WITHOUT_FCNTL, *lock_free, BUILDS["cpu_build"], SWEEP]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.splitlines()[-1:] == ["[0, 0, 0, 0, 2, 2]"], done.stderr
    assert done.stderr.count("this system has no fcntl") == 2


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_a_file_system_without_flock(tilewright, monkeypatch, number):
    def refuse(file, operation):
        raise OSError(number, os.strerror(number))

    journal = Path("cpu_build/sweep.jsonl").read_text()
    monkeypatch.setattr(fcntl, "flock", refuse)
    tilewright(BUILDS["cpu_build"]).assert_refused("cpu_build/.lock", os.strerror(number), "--working_path")
    assert not Path("cpu_build/kernels/numba").exists()  # it was refused before it compiled
    tilewright(SWEEP).assert_refused("cpu_build/sweep.jsonl", os.strerror(number), "--results")
    assert Path("cpu_build/sweep.jsonl").read_text() == journal


def test_two_sweeps_do_not_share_a_journal(tilewright):
    with open("cpu_build/sweep.jsonl") as journal:
        fcntl.flock(journal, fcntl.LOCK_EX)
        tilewright(SWEEP).assert_refused("another sweep is writing")
