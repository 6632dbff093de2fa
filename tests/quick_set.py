"""A pytest plug-in that splits the cases into quick and slow ones, and checks what a run covers.

`@pytest.mark.slow_except(dtype=["fp16"], seed=[0, 1])` marks a test's cases as slow, except those whose
parameters all have one of the listed values. With several such marks, a case that fits any one is quick.
A case that takes the `native` fixture is slow, since building the C++ module takes over a minute.

To keep CI short, a fixed half of `slow_except`'s slow cases runs. `@pytest.mark.sampled(3)` keeps a third
of any slow test's cases, and `sampled(0)` leaves them all out. With `--all-cases`, every case runs.

With `--require-coverage`, a run fails unless its passing tests checked every variant of every op against
the reference (`Machine.check`), and ran every command with success (the `tilewright` fixture).
"""

import math
import random
from collections import defaultdict

import pytest
from support import EXERCISED

from tilewright.cli.main import _COMMANDS, _op_commands
from tilewright.ops import OPS

# Listed now, before any test registers a plug-in.
_REQUIRED = {
    *(f"{op.name}'s {each.backend} variant {each.variant}" for op in OPS.values() for each in op.variants),
    *(f"the command {name}" for name in (*_op_commands(), *_COMMANDS)),
}
_covered = set()


def pytest_addoption(parser):
    parser.addoption("--all-cases", action="store_true", help="also run the cases that `sampled` leaves out")
    parser.addoption("--require-coverage", action="store_true", help="fail if a variant or command never ran")


def _fits(item, mark):
    return all(item.callspec.params[name] in values for name, values in mark.kwargs.items())


def _ratio(item):
    """Of how many of a test's slow cases one runs."""
    if mark := item.get_closest_marker("sampled"):
        return mark.args[0]
    return 2 if item.get_closest_marker("slow_except") else 1


def _left_out(items):
    cases = defaultdict(list)
    for item in items:
        if item.get_closest_marker("slow"):
            cases[item.nodeid.partition("[")[0]].append(item)
    for name, slow in cases.items():
        ratio = _ratio(slow[0])
        kept = math.ceil(len(slow) / ratio) if ratio else 0
        yield from random.Random(name).sample(slow, len(slow) - kept)


@pytest.hookimpl(tryfirst=True)  # before -m reads the marks
def pytest_collection_modifyitems(config, items):
    for item in items:
        marks = list(item.iter_markers("slow_except"))
        if "native" in item.fixturenames or (marks and not any(_fits(item, mark) for mark in marks)):
            item.add_marker(pytest.mark.slow)
    if not config.getoption("all_cases"):
        left_out = set(_left_out(items))
        config.hook.pytest_deselected(items=list(left_out))
        items[:] = [item for item in items if item not in left_out]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Reports carry the record, because they reach the main process from xdist's workers."""
    EXERCISED.clear()
    result = yield
    item.user_properties.append(("exercised", sorted(EXERCISED)))
    return result


def pytest_runtest_logreport(report):
    _covered.update(dict(report.user_properties).get("exercised", ()))


@pytest.hookimpl(wrapper=True)
def pytest_runtestloop(session):
    result = yield
    is_worker = hasattr(session.config, "workerinput")
    if session.config.getoption("require_coverage") and not is_worker:
        missing = sorted(_REQUIRED - _covered)
        if missing:
            session.shouldfail = f"no passing test covered {', '.join(missing)}"  # pytest prints this
            raise session.Failed(session.shouldfail)
    return result
