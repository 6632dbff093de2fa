"""PyTorch's tools give what they gave before, under `enable` and after `accelerate`."""

import copy
import pickle

import onnx
import onnxruntime
import pytest
import torch
from support import ROOT, run_python
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import tilewright.torch as twt
from tilewright.runtime.native.build import load_if_built

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.pool, self.squeeze = (
            nn.Conv2d(3, 4, 1),
            nn.MaxPool2d(3, 2, 1),
            nn.AdaptiveAvgPool2d(2),
        )

    def forward(self, x):
        x = functional.avg_pool2d(functional.max_pool2d(self.pool(self.conv(x)), 2, 1), 2, 1)
        return self.squeeze(x).permute(0, 2, 3, 1).contiguous().sum(1)


class Normed(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.conv = nn.Conv2d(3, 4, 1, bias=False)  # before a norm, its gradient would be only rounding
        self.norms = nn.Sequential(
            nn.BatchNorm2d(4), nn.Tanh(), nn.GroupNorm(2, 4), nn.Tanh(), nn.InstanceNorm2d(4, affine=True)
        )

    def forward(self, x):
        x = self.norms(self.conv(x))[..., :2, :3]
        variance, mean = torch.var_mean(x, 3)
        return variance + mean + x.std(3) + x.detach().aminmax(dim=3).max


def images(device="cpu"):
    return torch.linspace(0, 700, 2 * 3 * 144).sin().view(2, 3, 12, 12).to(device)


NATIVE_WAYS = [pytest.param(way, marks=pytest.mark.slow) for way in ("enable", "accelerate")]


@pytest.fixture(params=[*NATIVE_WAYS, "accelerate with no compiler"])
def ours(request, monkeypatch):
    """Turns a model into one that runs on our kernels, small tensors too."""
    if request.param != "accelerate with no compiler":
        request.getfixturevalue("small_too")
    if request.param != "enable":
        return twt.accelerate

    def enabled(model):
        twt.enable(force=True)
        return model

    return enabled


def ran_ours(function, *arguments):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        function(*arguments)
    return {event.name for event in profile.events() if "tilewright" in event.name.lower()}


def same(tool, ours, device="cpu", **tolerances):
    wanted = tool(Net().to(device), images(device))
    assert_close(tool(ours(Net().to(device)), images(device)), wanted, **tolerances)


def gradient(model, x):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(model(x).square().sum(), [x, *model.parameters()])


def jvp(model, x):
    return torch.func.jvp(model, (x,), (x.cos(),))


def dual(model, x):
    with torch.autograd.forward_ad.dual_level():
        return tuple(
            torch.autograd.forward_ad.unpack_dual(model(torch.autograd.forward_ad.make_dual(x, x.cos())))
        )


def func_hessian(model, x):
    return torch.func.hessian(lambda x: model(x).square().sum())(x[:1, :, :6, :6])


def autograd_hessian(model, x):
    return torch.autograd.functional.hessian(
        lambda x: model(x).square().sum(), x[:1, :, :6, :6], vectorize=True
    )


def jacobian(model, x):
    return torch.autograd.functional.jacobian(model, x, vectorize=True), torch.func.jacrev(model)(x)


def per_sample(model, x):
    return torch.vmap(torch.func.grad(lambda x: model(x[None]).sum()))(x)


def penalty(model, x):
    x = x.clone().requires_grad_()
    (slope,) = torch.autograd.grad(model(x).square().sum(), x, create_graph=True)
    return torch.autograd.grad(slope.square().sum(), [x, *model.parameters()])


def checkpoint(model, x):
    found = []
    for reentrant in (False, True):
        leaf = x.clone().requires_grad_()
        torch.utils.checkpoint.checkpoint(model, leaf, use_reentrant=reentrant).square().sum().backward()
        found.append(leaf.grad)
    return found


def offloaded(model, x):
    with torch.autograd.graph.save_on_cpu():
        return gradient(model, x)


def inference(model, x):
    with torch.inference_mode():
        return model(x)


def traced(model, x):
    return torch.jit.trace(model, x)(x + 1)


def fx(model, x):
    return torch.fx.symbolic_trace(model)(x)


def pickled(model, x):
    return pickle.loads(pickle.dumps(model))(x), copy.deepcopy(model)(x)


def compiled(model, x):
    torch.compiler.reset()
    return gradient(torch.compile(model, fullgraph=True, backend="aot_eager"), x)


def compiled_autograd(model, x):
    torch.compiler.reset()
    compiler = torch.compile(fullgraph=load_if_built() is not None, backend="aot_eager")
    for size in (12, 12, 10):
        loss = model(x[..., :size] * size).square().sum()
        with torch._dynamo.compiled_autograd._enable(compiler):
            loss.backward()
    return model.conv.weight.grad


def meta(model, x):
    return model.to("meta")(x.to("meta")).stride()


def counted(model, x):
    from torch.utils.flop_counter import FlopCounterMode

    with FlopCounterMode(display=False) as counter:
        model(x).square().sum().backward()
    return model.conv.weight.grad, counter.get_total_flops()


TOOLS = [gradient, jvp, dual, func_hessian, autograd_hessian, jacobian, per_sample, penalty, checkpoint]
TOOLS += [offloaded, inference, traced, fx, pickled, compiled, compiled_autograd, meta, counted]


@pytest.mark.parametrize("tool", TOOLS, ids=lambda tool: tool.__name__)
def test_a_tool(tool, ours, device, request):
    if tool in (autograd_hessian, jacobian) and "no compiler" in request.node.name:
        pytest.skip("batched gradients need the native module")
    same(tool, ours, device, rtol=1e-4, atol=1e-4)


def autocast(model, x):
    with torch.autocast(x.device.type, torch.bfloat16):
        y = model(x)
    return y, torch.autograd.grad(y.sum(), model.conv.weight)


@pytest.mark.slow
def test_autocast(ours, device):
    same(autocast, ours, device, rtol=0.03, atol=0.03)


def scripted(model, x):
    return gradient(torch.jit.script(model), x)


def exported(model, x):
    program = torch.export.export(model, (x,))
    return program.module()(x), program.run_decompositions().module()(x)


@pytest.mark.slow_except(tool=[gradient, dual, penalty, checkpoint, traced, autocast], training=[True])
@pytest.mark.parametrize("training", [True, False], ids=["training", "inference"])
@pytest.mark.parametrize("tool", [*TOOLS, autocast, scripted, exported], ids=lambda tool: tool.__name__)
@pytest.mark.sampled(2)
def test_a_tool_on_norms(tool, training, device, tally):
    """The running statistics are the same too, and so is the error of a tool that refuses to update them."""

    def outcome():
        model = Normed().to(device).train(training)
        try:
            return tool(model, images(device)), [each for each in model.buffers() if not each.is_meta]
        except RuntimeError as error:
            return str(error)

    wanted = outcome()
    with twt.enable(force=True):
        found = outcome()
    if isinstance(wanted, str):
        assert found == wanted
        assert training or tool is autograd_hessian  # which fails in inference too
    else:
        near = 0.1 if tool is autocast else 1e-3
        assert_close(found, wanted, rtol=near, atol=near)
        assert any("_norm" in name for name in tally.taken) == (tool is not meta)


def test_taken_calls_show_in_the_profiler(tally, device):
    with twt.enable(force=True):
        names = ran_ours(gradient, Net().to(device), images(device))
    pools = [f"{kind}_pool2d{part}" for kind in ("max", "avg") for part in ("", " backward")]
    assert {f"tilewright::{name}" for name in (*pools, "copy_", "sum.dim_IntList")} <= names


def test_torchscript(tally):
    wanted = Net()(images())
    with twt.enable(force=True):
        assert_close(torch.jit.script(Net())(images()), wanted)
    assert tally.taken["max_pool2d"] == 2


@pytest.mark.slow
@pytest.mark.sampled(2)
def test_saved_files_load_without_tilewright(ours, tmp_path):
    wanted, model = Net()(images()), ours(Net().eval())
    torch.jit.trace(model, images()).save(tmp_path / "traced.pt")
    for strict in (False, True):
        torch.export.save(torch.export.export(model, (images(),), strict=strict), tmp_path / f"{strict}.pt2")
    torch.save((images(), wanted), tmp_path / "data.pt")
    code = f"""if True:
        import os, sys, torch
        sys.modules["tilewright"] = None
        os.chdir({str(tmp_path)!r})
        x, wanted = torch.load("data.pt")
        exported = [torch.export.load(f"{{strict}}.pt2").module() for strict in (False, True)]
        models = torch.jit.load("traced.pt"), *exported
        print([torch.allclose(model(x), wanted, atol=1e-5) for model in models])"""
    assert run_python("-c", code) == "[True, True, True]\n"


@pytest.mark.slow_except(dynamo=[False])
@pytest.mark.parametrize("dynamo", [False, True])
def test_onnx(ours, dynamo, tmp_path):
    wanted, path = Net()(images()), tmp_path / "model.onnx"
    torch.onnx.export(ours(Net().eval()), (images(),), path, dynamo=dynamo, input_names=["x"], verbose=False)
    nodes = onnx.load(path).graph.node
    assert ({node.domain for node in nodes}, [node.op_type for node in nodes].count("MaxPool")) == ({""}, 2)
    (found,) = onnxruntime.InferenceSession(path).run(None, {"x": images().numpy()})
    assert_close(torch.from_numpy(found), wanted)


@pytest.mark.slow
@pytest.mark.parametrize("dynamo", [False, True])
def test_onnx_of_norms(dynamo, native, tmp_path):
    model, path = Normed().eval(), tmp_path / "model.onnx"
    wanted = model(images())
    with twt.enable(force=True):
        torch.onnx.export(model, (images(),), path, dynamo=dynamo, input_names=["x"], verbose=False)
    assert {node.domain for node in onnx.load(path).graph.node} == {""}
    (found,) = onnxruntime.InferenceSession(path).run(None, {"x": images().numpy()})
    assert_close(torch.from_numpy(found), wanted, rtol=1e-3, atol=1e-3)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_static_quantization(ours):
    from torch.ao import quantization

    def tool(model, x):
        model = nn.Sequential(quantization.QuantStub(), model, quantization.DeQuantStub()).eval()
        model.qconfig = quantization.default_qconfig
        model = quantization.prepare(model)
        model(x)
        return quantization.convert(model)(x)

    def pools():
        torch.manual_seed(0)
        layers = nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4), nn.GroupNorm(2, 4), nn.MaxPool2d(2)
        return nn.Sequential(*layers, Functional(), nn.AdaptiveAvgPool2d(1))

    wanted = tool(pools(), images())
    assert_close(tool(ours(pools()), images()), wanted)


class Functional(nn.Module):
    def forward(self, x):
        return functional.avg_pool2d(x, 2)


ODD_CALLS = {
    "mkldnn": (nn.MaxPool2d(2), lambda: images().to_mkldnn()),
    "mkldnn function": (Functional(), lambda: images().to_mkldnn()),
    "complex": (nn.AdaptiveAvgPool2d(1), lambda: torch.complex(images(), images().cos())),
    "conjugate": (nn.AdaptiveAvgPool2d(1), lambda: torch.complex(images(), images().cos()).conj()),
    "five axes": (nn.AdaptiveAvgPool2d(1), lambda: images()[None]),
    "unbatched": (nn.MaxPool2d([2], [], [1]), lambda: images()[0]),
    "keeps an axis": (nn.AdaptiveMaxPool2d((None, 5), return_indices=True), images),
    "empty batch": (nn.AvgPool2d(2), lambda: images()[:0]),
    "integers": (nn.AvgPool2d(2, divisor_override=3), lambda: images().mul(100).long()),
    "parameter": (nn.MaxPool1d(2), lambda: nn.Parameter(images()[0])),
    "broadcast": (nn.MaxPool2d(2), lambda: images()[:1, :1].expand(2, 3, -1, -1)),
    "mkldnn norm": (nn.BatchNorm2d(3).eval(), lambda: images().to_mkldnn()),
    "unbatched norm": (nn.InstanceNorm2d(3), lambda: images()[0]),
    "norm of nothing": (nn.BatchNorm2d(3), lambda: images()[:0]),
    "broadcast norm": (nn.BatchNorm2d(3), lambda: images()[:1].expand(2, -1, -1, -1)),
}


@pytest.mark.parametrize("name", ODD_CALLS)
def test_odd_calls(name, ours):
    module, make = ODD_CALLS[name]
    dense = lambda y: y.to_dense() if torch.is_tensor(y) else y  # noqa: E731
    wanted = dense(module(make()))
    assert_close(dense(ours(copy.deepcopy(module))(make())), wanted, check_stride=True)


def test_a_wrong_call_raises_pytorchs_error(ours):
    with pytest.raises(RuntimeError, match="Output size is too small"):
        ours(nn.MaxPool2d(20))(images())


@pytest.mark.gpu
@pytest.mark.parametrize("make", [Net, Normed])
def test_cuda_graphs(ours, make):
    x, wanted = images("cuda"), gradient(make().cuda(), images("cuda").cos())
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        model = ours(make().cuda())
        gradient(model, x)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
            found = gradient(model, x)
        x.cos_()
        graph.replay()
    torch.cuda.synchronize()
    assert_close(found, wanted, rtol=1e-3, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["enable", "accelerate"])
@pytest.mark.sampled(2)
def test_two_ranks(way, native, tmp_path):
    assert run_python(ROOT / "tests/pytorch/two_ranks.py", way, tmp_path / "meeting").split() == ["agree"] * 2
