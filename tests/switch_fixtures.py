"""A pytest plug-in with the fixtures for `enable` and the native module."""

import pytest

import tilewright.torch as twt
from tilewright.runtime.cache import forget_plans
from tilewright.runtime.native.build import load
from tilewright.torch import operators, scope


@pytest.fixture
def native(monkeypatch):
    """The native module, which direct calls and `accelerate` now use too."""
    monkeypatch.delenv("TILEWRIGHT_NATIVE")
    scope._scope_setter.cache_clear()
    forget_plans()
    yield load()
    twt.disable()
    operators._switch_off()
    scope._scope_setter.cache_clear()
    forget_plans()


@pytest.fixture
def small_too(native):
    """`accelerate` takes small tensors too."""
    operators.connect(native).set_force(True)
    yield
    operators.connect(native).set_force(False)


class Tally:
    """What `report()` has gained since the test began."""

    def __init__(self):
        self.start = twt.report()

    @property
    def taken(self):
        gained = {name: count - self.start.taken.get(name, 0) for name, count in twt.report().taken.items()}
        return {name.removeprefix("aten::"): count for name, count in gained.items() if count}

    def reasons(self, name=""):
        return {
            reason
            for each, counts in twt.report().left.items()
            for reason, count in counts.items()
            if name in each and count > self.start.left.get(each, {}).get(reason, 0)
        }


@pytest.fixture
def tally(native):
    tally = Tally()
    yield tally
    assert [reason for reason in tally.reasons() if reason.startswith("planning raised")] == []
