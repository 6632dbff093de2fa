"""A write that fails gives exit code 2 and the file's name, and leaves the old file whole."""

import errno
import io
import os
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from release.commands import BUILDS, QUICK, SWEEP
from support import room_for

from tilewright.cli_base.arrays import save_arrays
from tilewright.core.files import write_json

TRANSPOSE = f"transpose --shape 100,10 --dtype fp32 --device cpu {QUICK}"


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("size", [0, 100, 128, 4096, 4127])
def test_an_array_that_is_cut_at_any_point(tilewright, size):
    assert tilewright(f"{TRANSPOSE} --output y.npy").code == 0
    assert (np.load("y.npy").shape, Path("y.npy").stat().st_size) == ((10, 100), 4128)
    before = contents()
    with room_for(size):
        finished = tilewright(f"{TRANSPOSE} -seed 1 --output y.npy")
    finished.assert_refused("y.npy", os.strerror(errno.EFBIG))
    assert contents() == before


def test_values_and_indices_are_replaced_together(tilewright):
    line = f"pool -pool_dim=2 -H=8 -W=8 --device cpu {QUICK} --output y.npy --output-indices i.npy"
    assert tilewright(line).code == 0
    before = contents()
    with room_for(Path("y.npy").stat().st_size):
        finished = tilewright(f"{line} -seed 1")
    finished.assert_refused("i.npy")
    assert contents() == before


WRITERS = {
    "y.npy": f"{TRANSPOSE} --output y.npy",
    "rows.csv": f"{TRANSPOSE} -csv_filename rows",
    "t.json": f"{TRANSPOSE} -json -jsonfile t.json",
    "report.html": "report bench.json",
    "sweep.csv": f"{SWEEP} --resume --csv sweep.csv",
    "sweep.json": f"{SWEEP} --resume --json sweep.json",
    "best.txt": f"{SWEEP} --resume --best best.txt",
    "pool_kernel_count.txt": "list pool --gpu_target sm_90 --list_kernels --working_path .",
}


@pytest.mark.usefixtures("release_files")
@pytest.mark.parametrize(("name", "line"), WRITERS.items(), ids=WRITERS)
def test_every_kind_of_file(tilewright, monkeypatch, name, line):
    assert tilewright(line).code == 0
    before = contents()
    with room_for(len(before[Path(name)]) + 10 if name == "rows.csv" else 1):
        finished = tilewright(line)
    finished.assert_refused(name, os.strerror(errno.EFBIG))
    assert contents() == before

    def over_quota(descriptor):
        raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))

    monkeypatch.setattr(os, "fsync", over_quota)  # as on NFS, where the write itself succeeds
    tilewright(line).assert_refused(name, os.strerror(errno.EDQUOT))
    assert contents() == before


@pytest.mark.usefixtures("release_files")
def test_a_build_keeps_the_files_that_its_old_manifest_lists(tilewright, monkeypatch):
    def full(path, document):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))

    config = Path("transpose_config.json")
    config.write_text(config.read_text().replace("[8, 32]", "[8]"))
    monkeypatch.setattr("tilewright.engine.build.write_json", full)
    finished = tilewright(BUILDS["cpu_build"])
    assert (finished.code, "manifest.json" in finished.err) == (2, True)
    assert Path("cpu_build/bin/benchmark_transpose_blocks_s32").exists()


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_device_and_a_full_standard_output(tilewright):
    tilewright(f"{TRANSPOSE} --output /dev/full").assert_refused("/dev/full", os.strerror(errno.ENOSPC))
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONUNBUFFERED"}
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "tilewright", "--version"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, env=environment)
    assert (done.returncode, done.stderr.count("\n"), os.strerror(errno.ENOSPC) in done.stderr) == (
        2,
        1,
        True,
    )


def test_an_array_goes_into_a_pipe():
    reader, writer = os.pipe()
    save_arrays({Path(f"/dev/fd/{writer}"): np.arange(3)})
    os.close(writer)
    with open(reader, "rb") as pipe:
        assert np.load(io.BytesIO(pipe.read())).tolist() == [0, 1, 2]


def test_a_replaced_file_keeps_its_permissions_and_may_have_a_long_name(tmp_path):
    path = tmp_path / ("n" * 250)
    path.touch(0o600)
    write_json(path, 1)
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("1\n", 0o600)
