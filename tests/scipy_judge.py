"""A pytest plug-in that runs SciPy's own tests with our filters in place of SciPy's.

It keeps the tests that name one of our functions, and prints each outcome as JSON. An error must have SciPy's
class, but not its words. One test has 100 pairs of types, each a kernel. Most need --all-pairs.
"""

import functools
import inspect
import json
import re

import pytest
import scipy.ndimage
from scipy._lib._array_api import xp_capabilities_table

from tilewright import ndimage

_NAMED = re.compile(rf"ndimage\.({'|'.join(ndimage.__all__)})\b")
_replacements = []
_outcomes = {}
_calls = []


def _replace(name):
    theirs, ours = getattr(scipy.ndimage, name), getattr(ndimage, name)

    @functools.wraps(theirs)
    def function(*args, **kwargs):
        _calls.append(name)
        return ours(*args, **kwargs)

    xp_capabilities_table[function] = xp_capabilities_table[theirs]  # its tests' decorators look there
    setattr(scipy.ndimage, name, function)
    _replacements.append(function)


def pytest_addoption(parser):
    parser.addoption(
        "--all-pairs", action="store_true", help="also test a result type that is not the input's"
    )


def pytest_configure():
    raises = pytest.raises
    pytest.raises = lambda *args, match=None, **kwargs: raises(*args, **kwargs)
    for name in ndimage.__all__:
        _replace(name)


def _is_wanted(item):
    parameters = getattr(getattr(item, "callspec", None), "params", {})
    if parameters.get("dtype_array") != parameters.get("dtype_output") and not item.config.option.all_pairs:
        return False
    if functions := [each for each in parameters.values() if inspect.isfunction(each)]:
        return any(each in _replacements for each in functions)
    return bool(_NAMED.search(inspect.getsource(item.function)))


def pytest_collection_modifyitems(items):
    items[:] = filter(_is_wanted, items)


def pytest_runtest_logreport(report):
    if report.when == "call":
        _outcomes[report.nodeid.partition("::")[2]] = report.outcome if _calls else "not called"
    _calls.clear()


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"outcomes {json.dumps(_outcomes)}")
