"""`accelerate`, and the modules and functions that stand in for PyTorch's."""

import copy
import functools
import inspect
import pickle

import pytest
import torch
from support import run_python
from torch import nn
from torch.nn import functional
from torch.nn.functional import max_pool2d as shrink
from torch.testing import assert_close

import tilewright as tw
import tilewright.torch as twt


def helper(x):
    return shrink(x, 3, 1, 1)


class Witness(nn.Module):
    def forward(self, x):
        if getattr(self, "error", None):
            raise self.error
        return x


@pytest.fixture(params=[pytest.param("native", marks=pytest.mark.slow), "no compiler"])
def _either_way(request):
    if request.param == "native":
        request.getfixturevalue("small_too")


either_way = pytest.mark.usefixtures("_either_way")


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.witnesses = nn.Conv2d(3, 3, 1), nn.ModuleList([Witness()])

    def forward(self, x):
        return functional.avg_pool2d(self.witnesses[0](self.conv(x)), 3, 1, 1) + self.branch(x)

    def branch(self, x):
        return helper(x)


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.squeeze = functools.partial(functional.adaptive_avg_pool2d, output_size=1)

    def forward(self, x):
        return self.squeeze(x).flatten(1)


def make_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.MaxPool2d(2), Block(), Witness(), Head(), nn.Linear(3, 2)).double()


X = torch.linspace(0, 400, 2 * 3 * 64, dtype=torch.float64).sin().view(2, 3, 8, 8)


def pytorch_poolings(model, x=X):
    """The pooling operators in a warm step that no kernel of ours served."""
    x = x.clone().requires_grad_()
    model(x).sum().backward()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        model(x).sum().backward()

    def is_ours(event):
        return event.name.startswith("tilewright::") or any(map(is_ours, event.cpu_children))

    pools = (each for each in profile.events() if each.name.startswith("aten::") and "pool" in each.name)
    return {each.name for each in pools if not is_ours(each)}


def step(model, x=X):
    x = x.clone().requires_grad_()
    y = model(x)
    return y, torch.autograd.grad(y.square().sum(), [x, *model.parameters()])


@either_way
def test_the_same_results_with_none_of_pytorchs_pooling(device):
    model, before, x = make_model().to(device), make_model(), X.to(device)
    assert twt.accelerate(model) is model
    assert_close(step(model, x), step(before), check_device=False)
    assert pytorch_poolings(model, x) == set()
    assert str(twt.report(model)).splitlines() == [
        "replaced  0: MaxPool2d",
        "replaced  1: avg_pool2d in Block.forward",
        "replaced  1: max_pool2d in Block.branch",
        "replaced  3: adaptive_avg_pool2d in Head.forward",
    ]


@either_way
def test_no_other_model_changes():
    model, other = make_model(), make_model()
    other[0] = model[0]
    twt.accelerate(model)
    assert type(other[0]) is nn.MaxPool2d
    assert {"aten::max_pool2d", "aten::avg_pool2d"} <= pytorch_poolings(other)
    assert (len(twt.report(other).replaced), len(twt.report(other).left)) == (0, 4)


@either_way
@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_error_ends_the_scope(error):
    model = twt.accelerate(make_model())
    model[1].witnesses[0].error = error
    with torch.device("cpu"):
        with pytest.raises(error):
            model(X)
        assert torch._C._len_torch_function_stack() == 1
    assert "aten::max_pool2d" in pytorch_poolings(Pooled())
    model[1].witnesses[0].error = None
    assert pytorch_poolings(model) == set()


@either_way
def test_restore():
    model, before = twt.accelerate(make_model()), make_model()
    assert twt.restore(model) is model
    assert [type(each) for each in model.modules()] == [type(each) for each in before.modules()]
    assert b"tilewright" not in pickle.dumps(model)
    assert pytorch_poolings(model) == pytorch_poolings(before)


class Registered(nn.Module):
    kinds = ()

    def __init_subclass__(cls, *, key):
        Registered.kinds += (key,)


class Keyed(Registered, key="keyed"):
    def forward(self, x):
        return functional.max_pool2d(x, 2)


class OnlyNamesOne(nn.Module):
    def forward(self, x):
        return x if "max_pool2d" in vars(self) else -x


@either_way
def test_the_scan_claims_only_functions_and_runs_no_class_hooks():
    model = twt.accelerate(nn.Sequential(Keyed(), OnlyNamesOne()))
    assert str(twt.report(model)) == "replaced  0: max_pool2d in Keyed.forward"
    assert (pytorch_poolings(model), Registered.kinds) == (set(), ("keyed",))


@either_way
def test_a_module_takes_what_only_our_function_does():
    assert_close(twt.accelerate(nn.AvgPool2d(2, padding=2))(X), tw.avg_pool(X, 2, padding=2))


@either_way
@pytest.mark.parametrize(
    "again", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model)), twt.accelerate]
)
def test_copies_and_state_dicts(again):
    model, before = again(twt.accelerate(make_model())), make_model()
    assert isinstance(model[1], Block)
    assert (repr(model), list(model.state_dict())) == (repr(before), list(before.state_dict()))
    nn.init.ones_(before[1].conv.weight)
    model.load_state_dict(before.state_dict())
    assert_close(step(model), step(before))
    assert (pytorch_poolings(model), len(twt.report(model).replaced)) == (set(), 4)


@pytest.mark.slow
def test_a_saved_model_loads_in_a_new_process(tmp_path):
    model = twt.accelerate(nn.Sequential(nn.MaxPool2d(2), Pooled()))
    torch.save(model, tmp_path / "model.pt")
    code = f"""if True:
        import sys, types, torch
        class Pooled(torch.nn.Module):
            def forward(self, x): return torch.nn.functional.max_pool2d(x, 2)
        sys.modules[{__name__!r}] = types.SimpleNamespace(Pooled=Pooled)
        sys.modules.update({{name: types.ModuleType(name) for name in ("tests", "tests.pytorch")}})
        model = torch.load({str(tmp_path / "model.pt")!r}, weights_only=False)
        print(type(model[1](torch.ones(1, 1, 4, 4).double().requires_grad_()).grad_fn).__name__)"""
    assert run_python("-c", code) == "EagerBackward\n"


class Pooled(nn.Module):
    def forward(self, x):
        return functional.max_pool2d(x, 2)


SCALE = 1


class Direct(Pooled):
    def __init__(self):
        super().__init__()
        self.child = Witness()

    def branch(self, x, window=2, *, padding=1):
        return SCALE * functional.relu(functional.avg_pool2d(self.child(x), window, padding=padding))


@either_way
def test_methods_keep_their_globals_and_defaults(monkeypatch):
    model = pickle.loads(pickle.dumps(twt.accelerate(Direct())))
    monkeypatch.setitem(globals(), "SCALE", 3)
    assert_close(model.branch(X), 3 * functional.avg_pool2d(X, 2, padding=1).relu())
    assert model.child._forward_hooks == {}
    assert (pytorch_poolings(model), pytorch_poolings(model.branch)) == (set(), set())
    assert "aten::avg_pool2d" in pytorch_poolings(Direct().branch)


class AlsoInherited(Pooled):
    def forward(self, x):
        return functional.max_pool2d(super().forward(x), 2)


class AlsoNested(nn.Module):
    def forward(self, x):
        return functional.max_pool2d(x, 2) + (lambda: functional.max_pool2d(x, 2))()


class AlsoByPath(nn.Module):
    def forward(self, x):
        return functional.max_pool2d(x, 2) + torch.max_pool2d(x, 2)


class AlsoAnAttribute(nn.Module):
    functional = 3

    def forward(self, x):
        return self.functional * functional.max_pool2d(x, 2)


class AlsoByHelper(nn.Module):
    def forward(self, x):
        return functional.max_pool2d(helper(x), 2)


class EitherOwner(nn.Module):
    def forward(self, x):
        return (torch if self.training else functional).max_pool2d(x, 2)


@pytest.mark.parametrize(
    "kind", [AlsoInherited, AlsoNested, AlsoByPath, AlsoAnAttribute, AlsoByHelper, EitherOwner]
)
@either_way
def test_a_direct_call_hides_no_other(kind):
    model = twt.accelerate(kind())
    assert_close(step(model), step(kind()))
    assert pytorch_poolings(model) == set()


@pytest.mark.slow
@either_way
def test_the_compiler_sees_pytorchs_own_graph():
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph.code)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    model = torch.compile(twt.accelerate(make_model()), fullgraph=True, dynamic=True, backend=backend)
    for x in (X, torch.cat([X, X], 3)[..., 1:]):
        assert_close(step(model, x), step(make_model(), x))
    assert ("tilewright" in graphs[0], graphs[0].count("pool2d(")) == (False, 4)


class Checkpointed(nn.Module):
    def forward(self, x):
        return torch.utils.checkpoint.checkpoint(helper, x, use_reentrant=False)


@either_way
def test_a_method_that_checkpoints():
    assert_close(step(twt.accelerate(Checkpointed())), step(Checkpointed()))


@pytest.mark.filterwarnings("ignore")
def test_what_is_left_and_why():
    scripted, traced = torch.jit.script(nn.AvgPool2d(1)), torch.fx.symbolic_trace(Pooled())
    model = nn.Sequential(nn.LPPool2d(2, 1), scripted, traced)
    wanted = step(model)
    found = twt.report(twt.accelerate(model))
    assert (found.replaced, [each.path for each in found.left]) == ((), ["0", "1", "2"])
    for each, word in zip(found.left, ("no drop-in", "TorchScript", "generated"), strict=True):
        assert word in each.reason
    assert_close(step(model), wanted)
    with pytest.raises(tw.ArgumentTypeError, match="Module"):
        twt.accelerate(helper)


def test_fx_can_trace_an_accelerated_model():
    traced = torch.fx.symbolic_trace(twt.accelerate(nn.Sequential(nn.MaxPool2d(2), Pooled())))
    assert_close(traced(X), functional.max_pool2d(X, 4))
    assert "tilewright" not in traced.code


@pytest.mark.parametrize("name", [name for name in twt.__all__ if "ool" in name])
@pytest.mark.parametrize("batched", [False, True])
def test_modules(name, batched):
    theirs, rank = getattr(nn, name), int(name[-2])
    assert inspect.signature(getattr(twt, name)) == inspect.signature(theirs)
    settings = (3,) if name.startswith("Adaptive") else (3, 2, 1)
    inputs = [torch.randn(2, *[7] * rank, 3, dtype=torch.float64).movedim(-1, 1)]
    if "Unpool" in name:
        inputs = getattr(nn, f"MaxPool{rank}d")(*settings, return_indices=True)(*inputs)
    inputs = [each if batched else each[0] for each in inputs]
    wanted = theirs(*settings)(*inputs)
    for ours in (getattr(twt, name)(*settings), twt.accelerate(theirs(*settings))):
        assert isinstance(ours, getattr(twt, name))
        assert_close(ours(*inputs), wanted, check_stride=batched)


@pytest.mark.parametrize(
    "name", ["max_pool2d", "max_pool3d", "avg_pool2d", "avg_pool3d", "adaptive_avg_pool3d"]
)
def test_autocast_gives_pytorchs_type(device, name):
    x = torch.randn(1, 2, *[4] * int(name[-2]), device=device).bfloat16()
    with torch.autocast(device):
        assert_close(getattr(twt.functional, name)(x, 2), getattr(functional, name)(x, 2))


def test_a_tensor_subclass_stays_one():
    class Image(torch.Tensor):
        pass

    assert type(twt.functional.max_pool2d(X.as_subclass(Image), 2)) is Image


def test_warm_calls_notice_every_change(device):
    pool, x = twt.MaxPool2d(2), X.to(device)
    for window, grad_mode, shift in [(2, True, 0), (2, False, 0), (4, True, 0), (2, True, 1)] * 3:
        pool.kernel_size = window
        leaf = x.clone().requires_grad_()
        with torch.set_grad_enabled(grad_mode):
            y, wanted = pool(leaf), functional.max_pool2d(leaf, window, 2)
        assert (torch.equal(y, wanted), y.requires_grad) == (True, grad_mode)
        for create_graph in (False, True) if grad_mode else ():
            dy = (
                torch.rand(y.numel() + shift, dtype=x.dtype, device=device)[shift:]
                .view(y.shape)
                .requires_grad_()
            )
            (dx,) = torch.autograd.grad(y, leaf, dy, retain_graph=True, create_graph=create_graph)
            assert dx.requires_grad == create_graph
            assert_close(dx, torch.autograd.grad(wanted, leaf, dy, retain_graph=True)[0])


@pytest.mark.parametrize("name", ["MaxPool2d", "AvgPool2d"])
@pytest.mark.parametrize("channels_last", [False, True])
def test_warm_gradients_in_the_other_memory_order(device, name, channels_last):
    own, other = (torch.contiguous_format, torch.channels_last)[:: -1 if channels_last else 1]
    x, plain = X[..., :6].to(device).contiguous(memory_format=own).requires_grad_(), X[..., :6].clone()
    for _ in range(3):
        dy = torch.rand(2, 3, 4, 3, dtype=x.dtype).contiguous(memory_format=other)
        (dx,) = torch.autograd.grad(getattr(twt, name)(2)(x), x, dy.to(device))
        (wanted,) = torch.autograd.grad(getattr(nn, name)(2)(plain.requires_grad_()), plain, dy)
        assert_close(dx.cpu(), wanted)
        assert dx.is_contiguous(memory_format=own)
