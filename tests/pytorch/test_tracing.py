"""torch.compile, export, function transforms, and PyTorch's other modes."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import run_python
from torch._dynamo.testing import CompileCounterWithBackend
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import tilewright as tw


def images(device="cpu", batch=2, size=9):
    x = torch.randn(batch, size, size + 1, 4, dtype=torch.float64, device=device)
    return x.movedim(-1, 1).requires_grad_()


def everything(x):
    values, indices = tw.max_pool(x, 2, return_indices=True)
    y = tw.max_unpool(values, indices, x.shape[2:]) + tw.max_pool(x, 3, 1, "same")
    y = tw.avg_pool(y, 3, 2, 1, count_include_pad=False) + tw.lp_pool(x, 2, 3, 2, 1)
    y = tw.adaptive_max_pool(y, 3) + tw.adaptive_avg_pool(x, (3, 3))
    return tw.reduce(tw.convert_layout(y, "NCHW", "NHWC"), "logsumexp", (1, 2), dtype=torch.float64)


def step(function, x):
    y = function(x)
    return y, torch.autograd.grad(y.square().sum(), x)


class Operators(TorchDispatchMode):
    """Records the calls of our operators."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace == "tilewright":
            self.calls.append((func, args))
        return func(*args, **kwargs or {})


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@pytest.mark.slow
def test_one_graph_serves_every_size(device):
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(everything, fullgraph=True, dynamic=True, backend=counter)
    for batch, size in [(2, 9), (3, 12), (5, 15), (6, 18)]:
        x = images(device, batch, size)
        assert_close(step(compiled, x), step(everything, x))
    assert counter.frame_count == 1


@pytest.mark.slow
def test_the_default_backend(device):
    def function(x):
        x = x.relu() if x.is_cuda else x  # on the CPU, a fused kernel would take a minute of compiling C++
        return tw.avg_pool(tw.max_pool(x, 3, 2, 1), 2)

    compiled = torch.compile(function, fullgraph=True, dynamic=True)
    for size in (9, 14):
        x = images(device, size=size)
        assert_close(step(compiled, x), step(function, x))


@pytest.mark.slow
def test_a_first_call_under_the_compiler():
    code = """if True:
        import tilewright as tw, torch
        pool = torch.compile(lambda x: tw.max_pool(x, 2), fullgraph=True, backend="aot_eager")
        print(pool(torch.arange(4.0).view(1, 1, 4)).tolist())"""
    assert run_python("-c", code) == "[[[1.0, 3.0]]]\n"


def test_out_config_and_errors_under_the_compiler():
    x, out = images().detach(), torch.ones(4, dtype=torch.float64)
    instance = tw.explain(tw.avg_pool, x, 2).instance

    @torch.compile(fullgraph=True, backend="aot_eager")
    def function(x, out, window):
        return tw.reduce(tw.avg_pool(x, window, config=instance), "sum", (0, 2, 3), beta=2, out=out)

    function(x, out, 2)
    assert_close(out, functional.avg_pool2d(x, 2).sum((0, 2, 3)) + 2)
    with pytest.raises(Exception, match="leaves no output"):
        function(x, out, 20)


@pytest.mark.slow
def test_opcheck(device):
    with Operators() as mode:
        step(everything, images(device))
    names = {operator.name() for operator, _ in mode.calls}
    assert names == {f"tilewright::{op}" for op in ("pool", "pool_backward", "unpool", "transpose", "reduce")}
    for operator, (x, *others) in dict(mode.calls).items():
        torch.library.opcheck(operator, (x.detach().requires_grad_(x.is_floating_point()), *others))


@pytest.mark.slow
def test_eager_calls_skip_the_dispatcher():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        step(everything, images())
    names = [event.name for event in profile.events()]
    assert "aten::square" in names
    assert [name for name in names if name.startswith("tilewright::")] == []


class Everything(torch.nn.Module):
    def forward(self, x):
        return everything(x)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "record",
    [
        lambda x: make_fx(everything)(x),
        lambda x: torch.jit.trace(everything, x),
        lambda x: torch.export.export(Everything(), (x,)).module(),
        lambda x: torch.export.export(Everything(), (x,), strict=True).module(),
    ],
    ids=["make_fx", "jit", "export", "strict export"],
)
def test_a_recorded_graph_has_our_calls_and_can_be_trained(record):
    everything(images().detach())  # a warm call must not hide from the tracer
    recorded, x = record(images().detach()), images()
    assert_close(step(recorded, x), step(everything, x))


def test_per_sample_gradients():
    x = torch.stack([images().detach() for _ in range(3)])
    got = torch.vmap(torch.func.grad(lambda x: everything(x).square().sum()))(x)
    assert_close(got, torch.stack([step(everything, each.clone().requires_grad_())[1][0] for each in x]))


def test_forward_mode_is_refused():
    x = images().detach()
    with pytest.raises(Exception, match=r"jvp|forward.mode"):
        torch.func.jvp(everything, (x,), (x,))


def test_modes_change_nothing(device):
    x = images(device)
    wanted = step(everything, x)
    with torch.inference_mode():
        assert torch.equal(everything(x * 1), wanted[0])
    with torch.autocast(device):
        assert_close(step(everything, x), wanted, rtol=0, atol=0)
    torch.use_deterministic_algorithms(True)
    try:
        assert_close(step(everything, x), wanted, rtol=0, atol=0)
    finally:
        torch.use_deterministic_algorithms(False)


def test_checkpointing():
    x = images()
    checkpointed = step(lambda x: torch.utils.checkpoint.checkpoint(everything, x, use_reentrant=False), x)
    assert_close(checkpointed, step(everything, x))


def test_several_threads(device):
    inputs = [images(device) for _ in range(24)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: step(everything, x), inputs))
    assert_close(results, [step(everything, x) for x in inputs], rtol=0, atol=0)


@pytest.mark.gpu
def test_a_training_step_in_a_cuda_graph_and_on_a_side_stream():
    x, graph, side = images("cuda"), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    fresh = images("cuda")
    wanted = step(everything, fresh)
    with torch.no_grad():
        x.copy_(fresh * 2)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(10**8)  # a kernel on any other stream would run before the division
        on_side = step(everything, (x / 2).detach().requires_grad_())
    torch.cuda.synchronize()
    assert_close(on_side, wanted)
    with torch.cuda.graph(graph):
        captured = step(everything, x)
    with torch.no_grad():
        x.copy_(fresh)
    graph.replay()
    assert_close(captured, wanted)
