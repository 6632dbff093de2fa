"""Launchers work through links, and import nothing from the current folder."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from release.commands import QUICK
from release.recorded import FILES
from support import ROOT

from tilewright.cli.main import main

TILE = "transpose_blocks_s8"


def plant(*modules):
    for name in modules:
        Path(f"{name}.py").write_text(f"raise SystemExit('{name}.py was imported')")


def run(*command, **variables):
    environment = os.environ | {"TILEWRIGHT_PYTHON": sys.executable} | variables
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout


def check_runs(launcher, **variables):
    printed = json.loads(run(launcher, *QUICK.split(), "-json_output", **variables))
    assert (printed["name"], printed["verified"]) == (TILE, True)


@pytest.fixture(scope="module")
def launcher(tmp_path_factory):
    root = tmp_path_factory.mktemp("launchers") / "my $build"
    flags = [f"--config={FILES}/transpose_config.json", f"--working_path={root}", f"--kernel_name={TILE}"]
    assert main(["build", "transpose", "--gpu_target=cpu", *flags]) == 0
    return root / f"bin/benchmark_{TILE}"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_chain_of_absolute_and_relative_links_on_the_path(launcher):
    Path("linked bin").symlink_to(launcher.parent)
    Path("a/b").mkdir(parents=True)
    Path("a/first").symlink_to(f"../linked bin/{launcher.name}")
    Path("a/b/second").symlink_to("../first")
    check_runs("second", PATH=f"{Path('a/b').absolute()}{os.pathsep}{os.environ['PATH']}")


def test_a_launcher_imports_nothing_from_the_current_folder(launcher):
    plant("random", "numpy", "types", "tilewright")
    check_runs(launcher)


def test_nor_does_a_launcher_of_the_release():
    shutil.copytree(FILES / "cpu_build", "b")
    plant("random", "numpy", "json")
    check_runs(f"b/bin/benchmark_{TILE}")


@pytest.mark.parametrize("words", [["-m", "tilewright"], ["-B", "-mtilewright"]])
def test_nor_does_python_m(words):
    plant("random", "numpy", "json")
    assert run(sys.executable, *words, "--version").startswith("tilewright ")


def test_a_users_package_still_imports_from_the_current_folder():
    Path("mine").mkdir()
    Path("mine/__init__.py").write_text("import tilewright, helper")
    Path("mine/__main__.py").touch()
    Path("helper.py").write_text("print('found')")
    assert run(sys.executable, "-m", "mine", "tilewright") == "found\n"


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("cmake"), reason="needs cmake")
def test_cmake_imports_nothing_from_the_build_folder():
    plant("random", "numpy", "types", "sysconfig", "tilewright")
    settings = [f"-DPython3_EXECUTABLE={sys.executable}", "-DGPU_TARGETS=cpu", "-DTILEWRIGHT_OP=transpose"]
    run("cmake", ROOT, *settings, f"-DTRANSPOSE_CONFIG_FILE={FILES}/transpose_config.json")
    run("cmake", "--build", ".", "--target", f"benchmark_{TILE}")
    assert Path(f"bin/benchmark_{TILE}").exists()
