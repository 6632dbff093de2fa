"""Kinds of array, `out` and `explain`."""

import weakref

import numpy as np
import pytest
import torch
from support import assert_same, run_python, sample

import tilewright as tw
from tilewright.backends.devices import to_numpy
from tilewright.ops import OPS

X = sample((2, 3, 8, 8))
POOLED = X.reshape(2, 3, 4, 2, 4, 2).max((3, 5))


def test_import_loads_no_compiler():
    code = "import sys, tilewright; print({'torch', 'triton', 'numba', 'ml_dtypes'} & set(sys.modules))"
    assert run_python("-c", code) == "set()\n"


def test_the_command_runs_without_torch_or_triton():
    code = (
        "import sys; sys.modules.update(torch=None, triton=None); from tilewright.cli.main import main;"
        "sys.exit(main(['pool', '-repeat=2', '-warmup=0']))"
    )
    assert "Verification: passed" in run_python("-c", code)


def test_result_is_of_the_callers_kind():
    result = tw.max_pool(torch.from_numpy(X), 2)
    assert isinstance(result, torch.Tensor)
    assert_same(result.numpy(), POOLED)


def test_channels_last_tensor_stays_channels_last():
    x = torch.from_numpy(X).contiguous(memory_format=torch.channels_last)
    assert tw.max_pool(x, 2).is_contiguous(memory_format=torch.channels_last)


def test_read_only_input():
    x = X.copy()
    x.flags.writeable = False
    assert_same(tw.max_pool(x, 2), POOLED)


@pytest.mark.parametrize(
    ("x", "reason"),
    [
        (X.astype(X.dtype.newbyteorder()), "byte order"),
        (np.frombuffer(b"\0" + X.tobytes(), X.dtype, offset=1).reshape(X.shape), "not aligned"),
        (torch.from_numpy(-X)._neg_view(), "negated"),
    ],
)
def test_explain_names_the_inputs_that_are_copied(x, reason):
    assert reason in tw.explain(tw.max_pool, x, 2).copies[0]
    assert_same(to_numpy(tw.max_pool(x, 2)), POOLED)


def test_explain():
    explanation = tw.explain(tw.max_pool, X, 2, return_indices=True)
    assert (explanation.source, explanation.bytes_moved) == ("heuristic", X.nbytes + POOLED.size * 12)
    assert explanation.instance.name in str(explanation)
    assert tw.explain(tw.max_pool, X, 2, config=explanation.instance).source == "config"
    with pytest.raises(tw.ArgumentTypeError, match="not one of Tilewright's ops"):
        tw.explain(np.max, X)


@pytest.mark.parametrize("op", OPS)
def test_instances_are_frozen_named_values(op):
    listed = tw.instances(op)
    assert {type(instance) for instance in listed} == set(OPS[op].variants)
    assert len({instance.name for instance in listed}) == len(set(listed)) == len(listed)
    for instance in listed:
        assert tw.instance(op, instance.name) == instance
        with pytest.raises(AttributeError):
            setattr(instance, next(iter(instance.knobs), "pattern"), 1)


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_tensors_of_one_shape_do_not_share_a_plan_by_mistake():
    x = torch.from_numpy(sample((2, 8, 8, 8), special=0))
    lookalikes = [x, x.transpose(2, 3), x._neg_view(), x.half(), x[:, :1].expand(x.shape), x.flip(0)]
    for each in lookalikes * 2:
        assert torch.equal(tw.transpose(each, (0, 2, 3, 1)), each.permute(0, 2, 3, 1))
    with torch.inference_mode():
        assert torch.equal(tw.transpose(x + 1, (0, 2, 3, 1)), x.permute(0, 2, 3, 1) + 1)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(tw.ArgumentError, match="gradient"):
        tw.transpose(torch.autograd.forward_ad.make_dual(x, x), (0, 2, 3, 1))
    assert tw.transpose(x.to("meta"), (0, 2, 3, 1)).is_meta


def test_gradient_is_never_lost_silently():
    x = torch.from_numpy(X)
    tw.max_pool(x, 2)
    x = x.clone().requires_grad_()
    with pytest.raises(tw.ArgumentError, match="requires grad"):
        tw.max_pool(x, 2, out=torch.empty(POOLED.shape))
    with pytest.raises(tw.ArgumentError, match="requires grad"):
        tw.max_pool(x.detach(), 2, out=torch.empty(POOLED.shape, requires_grad=True))
    assert tw.max_pool(x, 2).grad_fn is not None
    with torch.no_grad():
        assert_same(tw.max_pool(x, 2).numpy(), POOLED)


def test_out_may_have_any_strides(machine):
    spaced = machine.put(np.zeros((2, 3, 4, 8), np.float32))
    out = spaced[..., 1::2]
    assert tw.max_pool(machine.put(X), 2, out=out) is out
    assert_same(to_numpy(spaced)[..., 1::2], POOLED)
    assert not to_numpy(spaced)[..., ::2].any()


def test_out_tells_autograd_that_it_changed():
    out = torch.zeros(POOLED.shape)
    tw.max_pool(torch.from_numpy(X), 2, out=out)
    assert out._version > 0


@pytest.mark.parametrize(
    ("out", "words"),
    [
        (np.zeros((2, 3, 4, 5), np.float32), "shape"),
        (np.zeros(POOLED.shape), "dtype"),
        (torch.zeros(POOLED.shape), "pass a NumPy array"),
        (np.broadcast_to(POOLED, POOLED.shape), "read-only"),
        (np.lib.stride_tricks.as_strided(POOLED.copy(), strides=(4, 4, 4, 4)), "overlaps itself"),
        (X[:, :, 4:, 4:], "overlaps x"),
        ((POOLED.copy(), POOLED.copy()), "one array"),
    ],
)
def test_bad_out(out, words):
    with pytest.raises(tw.TilewrightError, match=words):
        tw.max_pool(X, 2, out=out)


def test_overlap_is_checked_on_warm_calls_too():
    memory = np.zeros(1000, np.float32)
    x = memory[:384].reshape(X.shape)
    tw.max_pool(x, 2, out=memory[384:480].reshape(POOLED.shape))
    with pytest.raises(tw.ArgumentError, match="overlaps x"):
        tw.max_pool(x, 2, out=memory[380:476].reshape(POOLED.shape))


def test_a_plan_keeps_no_array_alive():
    x, out = sample((1, 1, 6, 10)), np.empty((1, 1, 3, 5), np.float32)
    tw.max_pool(x, 2, out=out)
    watched = [weakref.ref(x), weakref.ref(out)]
    del x, out
    assert [watch() for watch in watched] == [None, None]


def test_a_cpu_call_loads_no_gpu_variant():
    code = (
        "import sys, numpy, tilewright; tilewright.transpose(numpy.ones((4, 4)));"
        "print([name for name in sys.modules if name.startswith('tilewright') and '.gpu' in name])"
    )
    assert run_python("-c", code) == "[]\n"


def test_out_of_another_structured_type():
    x = np.ones((2, 3), [("a", "f4"), ("b", "i4")])
    for other in ([("p", "i4"), ("q", "f4")], [("a", "i4"), ("b", "f4")], "V8"):
        with pytest.raises(tw.ArgumentError, match="out has dtype"):
            tw.transpose(x, out=np.zeros((3, 2), other))
    for same in (x.dtype, x.dtype.newbyteorder()):
        assert tw.transpose(x, out=np.zeros((3, 2), same)).tolist() == x.T.tolist()


def test_numpys_code_for_a_type_is_answered_with_its_name():
    with pytest.raises(tw.ArgumentError, match="did you mean 'fp32'"):
        tw.reduce(np.ones(3), "sum", dtype="f4")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_tensor_subclasses_that_refuse_our_operators():
    jagged = torch.nested.nested_tensor([torch.ones(2, 3), torch.ones(1, 3)], layout=torch.jagged)
    for x in (jagged, torch.masked.masked_tensor(torch.ones(2), torch.ones(2) > 0)):
        with pytest.raises(tw.ArgumentTypeError, match=type(x).__name__):
            tw.reduce(x, "sum")
