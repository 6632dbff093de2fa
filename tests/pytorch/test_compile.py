"""The graph pass under torch.compile."""

import os
import sys
import zipfile

import pytest
import torch
from support import run_python
from torch import nn
from torch._inductor import config
from torch.nn import functional
from torch.testing import assert_close

import tilewright.torch as twt
from tilewright.torch.inductor import graph_pass
from tilewright.torch.inductor.choice import why_inductor_wins
from tilewright.torch.inductor.operators import Geometry, differentiable_pool

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def images(device="cpu", shape=(2, 4, 11, 13)):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(device)


def step(function, x):
    x = x.detach().requires_grad_()
    y = function(x)
    return y, torch.autograd.grad(y, x, torch.linspace(-1, 1, y.numel(), device=x.device).view(y.shape))


def kernels_run(function, *arguments):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        function(*arguments)
    return {
        event.name.removeprefix("tilewright::")
        for event in profile.events()
        if "tilewright::pool_" in event.name
    }


def swapped(tally):
    return {name.split()[0]: count for name, count in tally.taken.items() if "compiled" in name}


def pass_only(graph, inputs):
    """Inductor's first step alone, and then autograd's tracing: it spares the C++ compiler."""
    config.pre_grad_custom_pass(graph.graph)
    graph.recompile()
    return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)


CALLS = {
    "max_pool1d": lambda x: functional.max_pool1d(x.flatten(2), 4, 3, 2, ceil_mode=True),
    "max_pool2d": lambda x: torch.max_pool2d(x, [3, 2], [], 1, ceil_mode=True),
    "max_pool3d": lambda x: functional.max_pool3d(
        x.unflatten(1, (2, 2)), (1, 3, 3), stride=1, padding=(0, 1, 1)
    ),
    "avg_pool1d": lambda x: functional.avg_pool1d(x.flatten(2), 5, 2),
    "avg_pool2d": nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False),
    "avg_pool3d": nn.AvgPool3d((1, 2, 2), divisor_override=3),
    "adaptive_avg_pool2d": nn.AdaptiveAvgPool2d((4, 5)),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last], ids=str)
def test_each_function_with_changing_shapes(name, order, device, tally):
    def function(x):
        return CALLS[name](x[None] if name == "avg_pool3d" else x) * 2

    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend=pass_only)
    for shape in ((2, 4, 11, 13), (3, 4, 12, 18)):
        wanted, x = (
            step(function, images("cpu", shape)),
            images(device, shape).contiguous(memory_format=order),
        )
        with twt.enable(force=True):
            assert_close(step(compiled, x), wanted, check_device=False)
    assert list(swapped(tally)) == [name]
    assert "pool_gradient" in kernels_run(step, compiled, x)


@pytest.mark.slow
@pytest.mark.parametrize(
    "geometry", [Geometry(True, [3, 3], [2, 2], [1, 1]), Geometry(False, output_size=[3, 4])]
)
def test_the_operators_schemas_and_shapes(geometry, device):
    arguments = [list(each) if isinstance(each, tuple) else each for each in geometry]
    for x in (images(device), images(device).contiguous(memory_format=torch.channels_last)):
        torch.library.opcheck(torch.ops.tilewright.pool_values.default, (x, *arguments))
        assert torch.autograd.gradcheck(
            differentiable_pool, (x[:1].double().requires_grad_(), *arguments), fast_mode=True
        )


def test_a_warm_operator_runs_no_python(device, native):
    x, arguments = images(device), (True, [3, 3], [2, 2], [1, 1], False, True, 0, [])

    def pool(x):
        y, taps = torch.ops.tilewright.pool_with_taps(x, *arguments)
        return y, torch.ops.tilewright.pool_gradient(y, taps, [11, 13], *arguments)

    twt.enable()
    pool(x)
    files = set()
    sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
    try:
        y, dx = pool(x)
    finally:
        sys.setprofile(None)
    assert not any(name.startswith(os.path.dirname(twt.__path__[0])) for name in files)
    leaf = x.cpu().requires_grad_()
    wanted = functional.max_pool2d(leaf, 3, 2, 1)
    assert_close((y, dx), (wanted, *torch.autograd.grad(wanted, leaf, wanted)), check_device=False)
    assert_close(pool(torch._neg_view(-x)), (y, dx))


def test_ceil_mode_sizes_are_pytorchs():
    for size in range(5, 14):
        for window, stride, padding in ((1, 3, 0), (2, 2, 1), (3, 2, 1), (3, 4, 0), (5, 3, 2), (4, 1, 2)):
            wanted = functional.max_pool1d(torch.zeros(1, 1, size), window, stride, padding, ceil_mode=True)
            assert Geometry(True, [window], [stride], [padding], True).pooled([size]) == [wanted.shape[-1]]


@pytest.mark.parametrize(
    ("geometry", "sizes", "has_gradient", "is_ours"),
    [
        (Geometry(True, [5, 5], [1, 1], [2, 2]), [20, 20], False, True),
        (Geometry(True, [3, 3], [2, 2], [1, 1]), [56, 56], False, False),
        (Geometry(True, [3, 3], [2, 2], [1, 1]), [56, 56], True, True),
        (Geometry(False, [3, 3], [1, 1], [1, 1]), [56, 56], False, False),
        (Geometry(False, [7, 7], [1, 1], [0, 0]), [7, 7], True, False),
        (Geometry(True, [2] * 3, [2] * 3, [0] * 3), [8] * 3, True, True),
        (Geometry(False, output_size=[6, 6]), [13, 13], False, True),
        (Geometry(False, output_size=[7, 7]), [14, 14], False, False),
    ],
)
def test_the_choice(geometry, sizes, has_gradient, is_ours):
    where = {"on_gpu": True, "has_gradient": has_gradient}
    assert (why_inductor_wins(geometry, sizes, 64 << 20, **where) is None) == is_ours
    assert "small" in why_inductor_wins(geometry, sizes, 4096, **where)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: functional.max_pool2d(x, 2, dilation=2),
        lambda x: functional.max_pool2d(x[0], 2),
        lambda x: functional.max_pool2d(x, 2, return_indices=True),
        lambda x: functional.adaptive_avg_pool2d(x, (None, 3)),
        lambda x: torch.vmap(lambda x: functional.avg_pool2d(x[None], 2))(x),
        lambda x: torch.func.jvp(lambda x: functional.avg_pool2d(x, 2), (x,), (x + 1,)),
    ],
)
def test_calls_that_stay(function, tally):
    wanted = function(images())
    with twt.enable(force=True):
        assert_close(torch.compile(function, fullgraph=True, backend=pass_only)(images()), wanted)
    assert swapped(tally) == {}


class Wide(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.pool = nn.Conv2d(4, 16, 1), nn.MaxPool2d(5, 1, 2)

    def forward(self, x):
        y = self.pool(self.conv(x).sin())
        return functional.avg_pool2d(y, 7, 1).view(x.shape[0], -1) + functional.max_pool2d(y, 2).mean()


LARGE = (4, 4, 64, 64)


def test_accelerate_swaps_only_in_its_own_model(tally):
    class Both(nn.Module):
        def __init__(self):
            super().__init__()
            self.ours, self.theirs = twt.accelerate(Wide()), Wide()

        def forward(self, x):
            return self.ours(x) - self.theirs(x)

    assert torch.compile(Both(), fullgraph=True, backend=pass_only)(images("cpu", LARGE)).abs().max() < 1e-5
    assert swapped(tally) == {"max_pool2d": 1, "avg_pool2d": 1}
    assert tally.reasons("compiled") == {"Inductor fuses small windows well"}


def test_an_unknown_version_warns_once(tally, monkeypatch):
    monkeypatch.setattr(graph_pass, "_KNOWN_VERSIONS", ("1.0.",))
    graph_pass._is_known.cache_clear()
    with twt.enable(force=True), pytest.warns(UserWarning, match="has not been tested") as caught:
        torch.compile(Wide(), backend=pass_only)(images())
    graph_pass._is_known.cache_clear()
    assert (sum("Tilewright" in str(each.message) for each in caught), swapped(tally)) == (1, {})


@pytest.mark.slow
def test_inductor_its_cache_and_a_users_passes(device, tally):
    x, seen = images(device, LARGE), []
    with (
        config.patch(pre_grad_custom_pass=seen.append),
        torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
    ):
        wanted = step(Wide().to(device), x)
        for enabled in (True, False, True):
            torch.compiler.reset()
            twt.enable() if enabled else twt.disable()
            compiled = torch.compile(Wide().to(device), fullgraph=True)
            assert_close(step(compiled, x), wanted, rtol=1e-4, atol=1e-4)
            ours = {"pool_with_taps", "pool_values", "pool_gradient"}
            assert kernels_run(step, compiled, x) == (ours if enabled else set())
    assert len(seen) == 3


@pytest.mark.gpu
def test_reduce_overhead(tally):
    model = Wide().cuda()
    compiled = torch.compile(model, mode="reduce-overhead", dynamic=True)
    for shift in range(5):
        x = images("cuda", LARGE) + shift
        with torch.no_grad():
            wanted = model(x)
            with twt.enable():
                assert_close(compiled(x), wanted, rtol=1e-2, atol=1e-2)
    assert swapped(tally) == {"max_pool2d": 1, "avg_pool2d": 1}


@pytest.mark.slow
def test_ahead_of_time_packages_hold_none_of_our_operators(tally, tmp_path):
    x, wanted = images(), Wide()(images())
    with twt.enable(force=True):
        program = torch.export.export(twt.accelerate(Wide()), (x,))
        path = torch._inductor.aoti_compile_and_package(
            program, package_path=os.fspath(tmp_path / "model.pt2")
        )
    with zipfile.ZipFile(path) as package:
        assert not any(b"tilewright::" in package.read(name) for name in package.namelist())
    assert_close(torch._inductor.aoti_load_package(path)(x), wanted, rtol=1e-4, atol=1e-4)
    assert swapped(tally) == {}


@pytest.mark.slow
def test_enable_does_not_import_inductor(native):
    code = """if True:
        import sys, tilewright as tw
        tw.torch.enable()
        print("torch._inductor" in sys.modules)
        import torch._dynamo, torch._inductor.config as config
        print(type(config.pre_grad_custom_pass).__module__)"""
    assert run_python("-c", code).split() == ["False", graph_pass.__name__]
