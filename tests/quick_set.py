"""A pytest plug-in that splits the cases into quick and slow ones, and checks what a run covers.

`@pytest.mark.slow_except(dtype=["fp16"], seed=[0, 1])` marks a test's cases as slow, except those whose
parameters all have one of the listed values. With several such marks, a case that fits any one is quick.
A case that takes the `native` fixture is slow, since building the C++ module takes over a minute.

With `--require-coverage`, a run fails unless its passing tests checked every variant of every op against
the reference (`Machine.check`), and ran every command with success (the `tilewright` fixture).
"""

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
    parser.addoption("--require-coverage", action="store_true", help="fail if a variant or command never ran")


def _fits(item, mark):
    return all(item.callspec.params[name] in values for name, values in mark.kwargs.items())


@pytest.hookimpl(tryfirst=True)  # before -m reads the marks
def pytest_collection_modifyitems(items):
    for item in items:
        marks = list(item.iter_markers("slow_except"))
        if "native" in item.fixturenames or (marks and not any(_fits(item, mark) for mark in marks)):
            item.add_marker(pytest.mark.slow)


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
