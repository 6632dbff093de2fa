"""What a type checker tells a user about the results of the public functions."""

import os
import subprocess
import sys

import pytest
from support import ROOT, run_python

PROGRAMS = ROOT / "tests" / "typed"


def mypy(*arguments, search_path=()):
    environment = os.environ | {"MYPYPATH": os.pathsep.join(map(str, (ROOT / "src", *search_path)))}
    command = [sys.executable, "-m", "mypy", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True).stdout


def test_stubs_match_the_signatures():
    assert run_python("scripts/stubs.py", "--check") == ""


@pytest.mark.slow
def test_numpy_types_need_neither_torch_nor_cupy():
    """The project's own settings make both unknown to mypy, as they are in a base install."""
    assert mypy(PROGRAMS / "with_numpy.py").startswith("Success")


@pytest.mark.slow
@pytest.mark.sampled(0)
def test_types_with_every_library():
    settings = "--config-file=", "--strict", "--follow-imports=silent", "--cache-dir=.mypy_cache/user"
    programs = sorted(PROGRAMS.glob("*.py"))
    output = mypy(*settings, *programs, search_path=[PROGRAMS / "cupy_stub"])
    assert output == "Success: no issues found in 3 source files\n"


@pytest.mark.slow
def test_the_sources_behind_the_stubs():
    """mypy reads a module's stub in place of its source, unless the source is named."""
    sources = [
        each for each in (ROOT / "src/tilewright/api").glob("*.py") if each.with_suffix(".pyi").exists()
    ]
    output = mypy("--cache-dir=.mypy_cache/sources", *sources)
    assert output == f"Success: no issues found in {len(sources)} source files\n"


@pytest.mark.slow
@pytest.mark.parametrize("program", ["with_numpy.py", "with_torch.py"])
def test_the_types_are_those_of_the_results(program):
    assert run_python(str(PROGRAMS / program)) == ""
