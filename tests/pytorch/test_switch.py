"""`enable`, `disable` and `report`, and what the kernels under PyTorch's operators take and leave."""

import gc
import itertools
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import run_python
from torch.nn import functional
from torch.testing import assert_close

import tilewright as tw
import tilewright.torch as twt
from tilewright.torch import operators
from tilewright.torch.aten import FAMILIES


def images(device="cpu", shape=(2, 8, 10, 12)):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(device)


def test_every_operator_has_a_planner(native):
    assert set(native.operators()) == {name for planners in FAMILIES.values() for name in planners}


def test_blocks_restore_the_setting_before_them(tally):
    def program():
        functional.max_pool2d(images(), 2).sum(1)

    with twt.enable("pool", force=True):
        twt.enable("pool", force=True)
        with twt.enable(["reduce"], force=True):
            program()
        assert (twt.is_enabled(), tally.taken) == (True, {"sum.dim_IntList": 1})
        program()
    program()
    assert (twt.is_enabled(), tally.taken) == (False, {"max_pool2d": 1, "sum.dim_IntList": 1})


@pytest.mark.parametrize(
    ("ops", "word"), [("pol", "pool"), ([], "empty"), (3, "list of names"), ([None], "None")]
)
def test_wrong_families(ops, word):
    with pytest.raises(tw.TilewrightError, match=word):
        twt.enable(ops)
    assert not twt.is_enabled()


COPIES = {
    "contiguous": lambda x: x.transpose(1, 3).contiguous(),
    "clone": lambda x: x.clone(memory_format=torch.channels_last),
    "reshape": lambda x: x.permute(0, 2, 1, 3).reshape(2, -1),
    "copy_": lambda x: torch.empty_like(x, memory_format=torch.channels_last).copy_(x),
    "to": lambda x: x.to(memory_format=torch.channels_last),
    "slice": lambda x: x[:, 1:7, :, 1::2].mT.contiguous(),
    "into a slice": lambda x: x.new_zeros(2, 20, 10, 12)[:, 3:11].copy_(x.mT.contiguous().mT)._base,
    "pixel_shuffle": lambda x: functional.pixel_shuffle(x, 2),
    "pixel_unshuffle": lambda x: functional.pixel_unshuffle(x, 2),
    "channel_shuffle": lambda x: functional.channel_shuffle(x, 2),
    "backward": lambda x: (
        torch.autograd.grad(x.view(2, -1), x, x.detach().view(2, -1).T.contiguous().T)[0] * 1
    ),
}


@pytest.mark.parametrize("name", COPIES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64], ids=str)
def test_copies(name, dtype, device, tally):
    x = images(device).to(dtype).requires_grad_()
    wanted = COPIES[name](x)
    with twt.enable("copy", force=True):
        assert_close(COPIES[name](x), wanted, rtol=0, atol=0, check_stride=True)
    assert tally.taken


def test_copies_that_are_not_plain_transposes(device, tally):
    def program():
        x, z = images(device, (6, 6)), torch.complex(images(device), images(device) + 1)
        wide, counted = torch.zeros(6, 12, device=device), torch.zeros(6, 6, device=device)
        wide[:, ::2].copy_(x.T)
        counted.copy_(x.T)
        lazy = z.conj().mT.contiguous(), z.conj().imag.mT.contiguous()
        with pytest.raises(RuntimeError, match="single memory location"):
            x[:1].expand(6, 6).copy_(x.T.clone())
        return wide, lazy, x.T.double().contiguous(), x[:1].expand(6, 6).contiguous(), counted._version

    wanted = program()
    with twt.enable("copy", force=True):
        assert_close([program(), program()], [wanted] * 2, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda x: x[0, 0, :2].sum(0), "small"),
        (lambda x: x.clone(), "plain copy"),
        (lambda x: functional.max_unpool2d(*functional.max_pool2d(x, 2, return_indices=True), 2), "faster"),
        (lambda x: torch.linalg.vector_norm(x, 3, 1), "order is not"),
        (lambda x: x.sum(1, dtype=torch.float16), "reduces"),
        (lambda x: torch.func.jvp(lambda x: functional.max_pool2d(x, 2), (x,), (x,)), "transformed"),
    ],
)
def test_the_report_says_why(call, reason, device, tally):
    x = images(device, (4, 32, 128, 128))
    with twt.enable():
        call(x)
    assert any(reason in each for each in tally.reasons())
    assert reason in str(twt.report())


@pytest.mark.parametrize(
    ("call", "is_left"),
    [
        (lambda x: functional.avg_pool2d(x, 2), True),
        (lambda x: functional.max_pool2d(x, 2, return_indices=True), True),
        (lambda x: functional.max_pool2d(x, 2), False),
        (lambda x: functional.max_pool2d(x, 3, return_indices=True), False),
        (lambda x: functional.max_pool2d(x.contiguous(), 2, return_indices=True), False),
    ],
)
def test_the_cpu_leaves_pooling_that_pytorch_runs_like_a_copy(call, is_left, tally):
    x = torch.rand(4, 64, 64, 32).permute(0, 3, 1, 2)
    with twt.enable("pool"):
        call(x)
    assert any("faster" in each for each in tally.reasons()) == is_left


@pytest.mark.parametrize("name", ["max_pool2d", "avg_pool2d"])
def test_pooling_does_not_keep_its_input(name, device, tally):
    x, pool = images(device).requires_grad_(), getattr(functional, name)
    (wanted,) = torch.autograd.grad(pool(x * 2, 3, 2, 1).square().sum(), x)
    with twt.enable(force=True):
        doubled = x * 2
        y, storage = pool(doubled, 3, 2, 1), weakref.ref(doubled.untyped_storage())
        del doubled
        gc.collect()
        assert storage() is None
    loss = y.square().sum()
    assert_close(torch.autograd.grad(loss, x)[0], wanted)  # after `disable`
    assert tally.taken == {name: 1, f"{name} backward": 1}
    if name == "max_pool2d":
        with pytest.raises(RuntimeError, match="second time"):
            y.sum().backward()


def test_an_average_is_counted_once_with_or_without_our_node(device, tally):
    def small():
        return twt.report().left.get("aten::avg_pool2d", {}).get("its tensors are small", 0)

    x, before = images(device).requires_grad_(), small()
    with twt.enable("pool"):
        functional.avg_pool2d(x, 2)
    assert small() == before + 1
    with twt.enable("pool", force=True), torch.autograd.graph.save_on_cpu():
        functional.avg_pool2d(x, 2).sum().backward()
    assert tally.taken == {"avg_pool2d": 1, "avg_pool2d_backward": 1}


def test_a_result_may_be_changed_in_place(device, native):
    def program():
        x = images(device).requires_grad_()
        return torch.autograd.grad(functional.max_pool2d(x, 2).relu_().sum(), x)

    wanted = program()
    with twt.enable(force=True):
        assert_close(program(), wanted)


@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last])
def test_ties_nans_and_infinities(order, device, tally):
    x = images().round()
    x[0, 0], x[0, 1, ::3, ::2], x[1, 2, 4], x[1, 3] = -torch.inf, torch.nan, torch.inf, -0.0

    def program(x):
        x = x.detach().requires_grad_()
        y = functional.max_pool2d(x, 3, 2)
        pools = (
            functional.max_pool2d(x, 3, 2, return_indices=True),
            functional.adaptive_max_pool2d(x, 3, True),
        )
        reductions = x.max(2), x.min(1), x.argmax(3), x.argmin(), x.amax((0, 2)), x.logsumexp(3).isnan()
        return y, torch.autograd.grad(y, x, torch.ones_like(y)), pools, reductions

    wanted = program(x)  # in channels-last, PyTorch's CUDA kernel gives a window of only -inf the index 0
    with twt.enable(force=True):
        found = program(x.to(device, memory_format=order))
    assert_close(found, wanted, rtol=0, atol=0, equal_nan=True, check_device=False)
    assert len(tally.taken) >= 10


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_sums_are_no_further_from_fp64(dtype, device, tally):
    x = (images(device, (300, 5000)) + 3).to(dtype)
    for axis in (0, 1, (0, 1)):
        exact, theirs = x.double().sum(axis), x.sum(axis)
        with twt.enable(force=True):
            ours = x.sum(axis)
        last_place = torch.finfo(dtype).eps * exact.abs().max()
        assert (ours - exact).abs().max() <= (theirs - exact).abs().max() + last_place
    assert tally.taken == {"sum.dim_IntList": 3}


@pytest.mark.parametrize("dim", [-3, (0, 2)])
def test_reductions_of_any_memory_order(dim, device, tally):
    for order in itertools.permutations(range(4)):
        x = images(device, (2, 3, 16, 17)).permute(order)
        calls = [lambda x: x.amax(dim), lambda x: x.sum(dim, True)]
        if isinstance(dim, int):
            calls.append(lambda x: x.min(dim))
        wanted = [call(x) for call in calls]
        with twt.enable(force=True):
            assert_close([call(x) for call in calls], wanted, check_stride=True)
    assert tally.taken["amax"] == 24


@pytest.mark.parametrize(
    ("shape", "dtype", "dim", "is_taken"),
    [
        ((256, 4096), torch.float32, 1, False),
        ((16, 256, 16, 16), torch.float32, (0, 2, 3), False),
        ((8, 2**17), torch.int32, 0, False),
        ((1024, 4096), torch.uint8, 0, False),
        ((256, 4096), torch.float32, 0, True),
        ((2**15, 32), torch.float32, 1, True),
        ((512, 4096), torch.bfloat16, 1, True),
    ],
)
def test_cpu_reductions_that_pytorch_streams_are_left(shape, dtype, dim, is_taken, tally):
    x = torch.zeros(shape, dtype=dtype)
    with twt.enable("reduce"):
        x.amax(dim)
    assert bool(tally.taken) == is_taken


def test_threads_and_switching_at_once(device, tally):
    x, stop = images(device).requires_grad_(), threading.Event()

    def program(window):
        y = functional.max_pool2d(x, window, 1).mT.contiguous().amax(1)
        return y, torch.autograd.grad(y.sum(), x)

    def flicker():
        while not stop.wait(0.001):
            with twt.enable("reduce", force=True):
                pass

    wanted = [program(2 + each % 2) for each in range(200)]
    with twt.enable(force=True), ThreadPoolExecutor(5) as pool:
        flickering = pool.submit(flicker)
        try:
            found = list(pool.map(program, [2 + each % 2 for each in range(200)]))
        finally:
            stop.set()
        flickering.result()
    assert_close(found, wanted)
    assert tally.taken["amax"] == 200


def test_a_planner_that_fails_leaves_the_call(native, monkeypatch):
    def broken(*_):
        raise OSError("no room")

    monkeypatch.setattr(operators, "native_plan", broken)
    with twt.enable(force=True):
        assert_close(torch.ones(3, 5).sum(0), torch.full([5], 3.0))
    assert "planning raised OSError: no room" in twt.report().left["aten::sum.dim_IntList"]


def test_plans_are_bounded_over_changing_shapes(native, tally, monkeypatch):
    planned = []
    monkeypatch.setattr(operators.Operators, "_compile", lambda *_: planned.append(None) or native.Plan())
    x = torch.ones(1, 300)
    with twt.enable("reduce", force=True):
        for rows in range(1, 401):
            for columns in range(1, 251):
                x[:, :columns].as_strided((1, columns), (rows, 1)).amax(0)
        assert (len(planned), native.plan_count() <= 8192) == (1024, True)
        for _ in range(3):
            x.amax(0)
    assert len(planned) == 1025
    assert any("keep changing" in reason for reason in tally.reasons())


def test_direct_calls_use_the_native_path(device, native):
    x = images(device).requires_grad_()
    wanted = functional.max_pool2d(x, 3, 2, 1)
    for pool in (tw.max_pool, twt.functional.max_pool2d) * 2:
        y = pool(x, 3, 2, 1)
        assert y.grad_fn.name() == "TilewrightBackward"
        assert_close(
            (y, torch.autograd.grad(y, x, y)), (wanted, torch.autograd.grad(wanted, x, y, retain_graph=True))
        )
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        assert_close(tw.reduce(x.detach(), "sum", 1), x.sum(1))
    assert "tilewright::reduce" in {event.name for event in profile.events()}
    assert torch.autograd.gradgradcheck(
        lambda x: tw.max_pool(x, 2) ** 2, x[:1, :1].detach().double().requires_grad_()
    )


SCRIPT = """if True:
    import sys, torch, neighbour
    torch.rand(2, 64, 128, 128).mean(1)
    print(__name__, sys.argv[1:], sorted(sys.modules["tilewright.torch"].report().taken))
    data = [torch.ones(600, 600)]
    loader = torch.utils.data.DataLoader(data, None, num_workers=1, collate_fn=lambda x: x.sum(0))
    print(next(iter(loader))[0].item())
"""


def test_a_script_runs_unchanged(native, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "neighbour.py").touch()
    printed = run_python("-m", "tilewright.torch", tmp_path / "script.py", "--report", "--", "x")
    assert printed == "__main__ ['--report', '--', 'x'] ['aten::mean.dim']\n600.0\n"


def test_a_large_cpu_result_reuses_freed_memory_and_is_an_ordinary_tensor(native):
    x = torch.rand(1024, 1040)
    first = tw.transpose(x)
    address, kept = first.data_ptr(), first[-1]
    del first
    second = tw.transpose(x + 1)
    assert second.data_ptr() != address
    assert torch.equal(kept, x[:, -1])
    del kept
    third = tw.transpose(x)
    assert third.data_ptr() == address
    lazy = third._lazy_clone()
    assert torch.equal(second.resize_(2080, 1024)[:1040], x.T + 1)
    assert torch.equal(third.add_(1).share_memory_(), lazy + 1)
