"""Building the native module. A stand-in for the compiler copies the real binary, so that these are quick."""

import os
import signal
import subprocess
import sys
import time

import pytest

import tilewright as tw
from tilewright.runtime.native import build

COMPILER = """#!/bin/sh
echo started >> "{folder}/builds"
while [ -e "{folder}/hold" ]; do sleep 0.05; done
for output; do :; done
cp "{binary}" "$output"
"""
PROGRAM = "from tilewright.runtime.native.build import load; print(load().plan_count())"


@pytest.fixture
def empty_cache(native, tmp_path, monkeypatch):
    compiler = tmp_path / "c++"
    compiler.write_text(COMPILER.format(folder=tmp_path, binary=native.__file__))
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(build, "_loaded", [])
    return tmp_path


def start(*words):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, *(words or ("-c", PROGRAM))], start_new_session=True, **pipes)


def test_a_killed_build_and_then_many_ranks_at_once(empty_cache):
    (empty_cache / "hold").touch()
    doomed = start()
    while not (empty_cache / "builds").exists():
        assert doomed.poll() is None
        time.sleep(0.05)
    ranks = [start() for _ in range(3)]
    os.killpg(doomed.pid, signal.SIGKILL)
    doomed.communicate()
    (empty_cache / "hold").unlink()
    printed, notices = zip(*(rank.communicate() for rank in ranks), strict=True)
    assert printed == ("0\n",) * 3
    assert (empty_cache / "builds").read_text().count("started") == 2
    (notice,) = "".join(notices).splitlines()
    assert notice.startswith("tilewright: building")


def test_a_damaged_binary_is_built_again(empty_cache):
    path = build._build()
    content = path.read_bytes()
    path.write_bytes(content[:5000])
    assert build._find_binary() is None
    assert build._build().read_bytes() == content


def test_a_compiler_that_fails_is_named(empty_cache):
    (empty_cache / "c++").write_text("#!/bin/sh\necho 'error: no such standard' >&2; exit 1")
    with pytest.raises(tw.DeviceError, match=r"no such standard.*g\+\+ 11"):
        build.load()
    assert build.load_if_built() is None


def test_without_a_compiler(empty_cache):
    (empty_cache / "c++").unlink()
    code = """if True:
        import torch, tilewright as tw
        try:
            tw.torch.enable()
        except tw.TilewrightError as error:
            print(tw.torch.is_enabled(), "apt install g++" in str(error))
        x = torch.rand(1, 2, 4, 4, requires_grad=True)
        for y in (tw.max_pool(x, 2), tw.torch.accelerate(torch.nn.MaxPool2d(2))(x)):
            print(y.grad_fn.name(), torch.equal(y, torch.max_pool2d(x, 2)))"""
    printed, warned = start("-c", code).communicate()
    assert printed == "False True\n" + "EagerBackward True\n" * 2
    assert "accelerate works from Python" in warned
    launcher = start("-m", "tilewright.torch", __file__)
    assert ("apt install g++" in launcher.communicate()[1], launcher.returncode) == (True, 2)
