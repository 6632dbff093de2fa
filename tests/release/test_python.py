"""The release's Python names, signatures and instances. Additions pass; removals and changes fail."""

import builtins
import operator

import pytest
import torch
from release import returned
from release.calls import explanations
from release.recorded import recorded
from release.signatures import breaks

import tilewright as tw


def test_names_and_signatures():
    broken = {}
    for name, signature in recorded("signatures").items():
        value = operator.attrgetter(name)(tw)
        if signature and (reasons := list(breaks(signature, value))):
            broken[name] = reasons
    assert broken == {}


def test_star_imports():
    names = [name.split(".") for name in recorded("signatures")]
    assert {name[0] for name in names if len(name) == 1} <= set(tw.__all__)
    assert {name[1] for name in names if len(name) == 2} <= set(tw.torch.__all__)


def test_modules_are_pytorchs_subclasses():
    names = [name.split(".")[1] for name in recorded("signatures") if name.endswith(".forward")]
    assert len(names) == 15
    assert [name for name in names if not issubclass(getattr(tw.torch, name), getattr(torch.nn, name))] == []


@pytest.mark.parametrize(("name", "bases"), recorded("errors").items())
def test_errors_keep_their_bases(name, bases):
    classes = [getattr(builtins, base, None) or getattr(tw, base) for base in bases]
    assert [each for each in classes if not issubclass(getattr(tw, name), each)] == []


def test_attributes_of_what_is_returned(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    objects, broken = returned.objects(), {}
    for label, members in recorded("attributes").items():
        for name, signature in members.items():
            value = getattr(objects[label], name)
            if signature and (reasons := list(breaks(signature, value))):
                broken[label, name] = reasons
    assert broken == {}


def test_explanations():
    found = explanations()
    assert {name: returned.facts(each) for name, each in found.items()} == recorded("explanations")
    explanation = found["transpose"]
    assert explanation.instance.supports(explanation.problem, explanation.device)
    for_a_gpu = tw.instance("transpose", "transpose_lds_64x64_4x2_pad")
    assert "GPU" in for_a_gpu.why_not(explanation.problem, explanation.device)


def test_stock_instances_keep_their_names_and_knobs():
    released = recorded("instances")
    stock = {op: {each.name for each in tw.instances(op)} for op in {op for op, _ in released.values()}}
    for name, (op, config) in released.items():
        assert name in stock[op]
        assert tw.instance(op, config).name == name
        assert tw.instance(op, name).config.items() >= config.items()


@pytest.mark.parametrize(
    ("function", "compatible"),
    [
        (lambda x, /, a, b=1, *, c=2: None, True),
        (lambda y, a=0, b=1, c=2, d=3, *, e=4: None, True),
        (lambda x, /, a, *, c=2: None, False),
        (lambda x, /, a, d=3, b=1, *, c=2: None, False),
        (lambda x, /, a, *, b=1, c=2: None, False),
        (lambda x, a, /, b=1, *, c=2: None, False),
        (lambda x, /, a, b, *, c=2: None, False),
        (lambda x, /, a, b=1, *, c=3: None, False),
        (lambda x, /, a, b=1, *, d=2: None, False),
        (lambda x, /, a, b=1, *, c=2, d: None, False),
    ],
)
def test_the_check_tells_additions_from_changes(function, compatible):
    assert (list(breaks("(x, /, a, b=1, *, c=2)", function)) == []) is compatible
