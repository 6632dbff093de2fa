"""An op with three inputs and four outputs, through the runtime, autograd and the engine."""

import dataclasses
import io
import itertools
import json
from pathlib import Path

import many_operands
import numpy as np
import pytest
import torch
from many_operands import MIX, formula, mix
from support import assert_same, disguise

import tilewright as tw
from tilewright.backends.devices import to_numpy
from tilewright.engine.harness import Harness
from tilewright.engine.workloads import make_workload

ENTRY = {"dtype": "fp32", "a": [5, 19], "b": [5, 19], "c": [19], "scale": 3}
WITHOUT_C = {key: value for key, value in ENTRY.items() if key != "c"}
QUICK = "-warmup=0 -repeat=1 -flush_cache=false"
both_forms = pytest.mark.parametrize("count", [2, 3], ids=["without c", "with c"])


@pytest.fixture(autouse=True)
def _registered():
    many_operands.register()


def arrays(count=3, dtype=np.float32):
    """Eighths, so that every result is exact."""
    random = np.random.default_rng(count)
    return [(random.integers(-24, 25, shape) / 8).astype(dtype) for shape in ((5, 19), (5, 19), 19)][:count]


def tensors(device, count=3):
    small = [x[..., :3] if x.ndim == 1 else x[:2, :3] for x in arrays(count, np.float64)]
    return [torch.tensor(x, device=device, requires_grad=True) for x in small]


def assert_right(results, inputs, scale=2):
    total, gap, greater, square = formula(*inputs, scale=scale)
    for got, wanted in zip(results, (total, gap, greater.astype(np.int16), square), strict=True):
        assert_same(to_numpy(got), wanted)


def floats(function):
    return lambda *inputs: tuple(y for at, y in enumerate(function(*inputs)) if at != 2)


def loss(function):
    def weighted(*inputs):
        total, gap, _, square = function(*inputs)
        return (total + 2 * gap * gap + 3 * square).sum()

    return weighted


@both_forms
def test_plain_calls(machine, count):
    inputs = arrays(count)
    for scale in (2, 2, -3):  # cold, warm, and with other options
        assert_right(mix(*map(machine.put, inputs), scale=scale), inputs, scale)
    explanation = tw.explain(mix, *map(machine.put, inputs))
    assert str(explanation).count("fp32[") == count + 3
    assert explanation.bytes_moved == 95 * (5 * 4 + 2) + (count - 2) * 19 * 4


@pytest.mark.parametrize("copied", range(7))
def test_out_and_an_operand_that_is_copied(machine, copied):
    inputs = arrays()
    operands = [*inputs, *(np.zeros((5, 19), dtype) for dtype in ("f4", "f4", "i2", "f4"))]
    operands[copied] = disguise(operands[copied], "strided")
    *placed, total, gap, greater, square = map(machine.put, operands)
    out = total, gap, greater, square
    assert len(tw.explain(mix, *placed, out=out).copies) == 1
    assert [id(each) for each in mix(*placed, out=out)] == [id(each) for each in out]
    assert_right(out, inputs)


def test_wrong_operands_are_named():
    a, b, c = arrays()
    out = mix(a, b, c)
    with pytest.raises(tw.ArgumentTypeError, match="a tuple of 4"):
        mix(a, b, c, out=out[:3])
    with pytest.raises(tw.ArgumentError, match=r"out\[3\] overlaps out\[1\]"):
        mix(a, b, c, out=(*out[:3], out[1]))
    with pytest.raises(tw.ArgumentError, match=r"out\[3\] overlaps c"):
        mix(a, b, out[3][2], out=out)
    with pytest.raises(tw.ArgumentTypeError, match="c is a"):
        mix(a, b, torch.from_numpy(c))


@both_forms
def test_the_gradient_of_every_set_of_outputs(device, count):
    for used in itertools.chain(*(itertools.combinations((0, 1, 3), size) for size in (1, 2, 3))):
        gradients = []
        for function in (mix, formula):
            inputs = tensors(device, count)
            outputs = function(*inputs)
            assert [y.requires_grad for y in outputs] == [True, True, False, True]
            total = sum((at + 1) * outputs[at].sum() for at in used)
            gradients.append(torch.autograd.grad(total, inputs, materialize_grads=True))
        torch.testing.assert_close(*gradients, rtol=0, atol=0)


@pytest.mark.parametrize("wanted", range(3))
def test_the_gradient_of_one_input(device, wanted):
    inputs = [x.detach().requires_grad_(at == wanted) for at, x in enumerate(tensors(device))]
    ours, theirs = (torch.autograd.grad(loss(each)(*inputs), inputs[wanted]) for each in (mix, formula))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


@both_forms
def test_gradcheck(device, count):
    assert torch.autograd.gradcheck(floats(mix), tensors(device, count))
    assert torch.autograd.gradgradcheck(floats(mix), tensors(device, count))


@pytest.mark.slow
@both_forms
def test_torch_compile(device, count):
    inputs = tensors(device, count)
    compiled = torch.compile(loss(mix), backend="aot_eager", fullgraph=True)
    ours, theirs = (torch.autograd.grad(each(*inputs), inputs) for each in (compiled, loss(formula)))
    torch.testing.assert_close(ours, theirs)


class Model(torch.nn.Module):
    def forward(self, a, b, c=None):
        return mix(a, b, c, 3)


@pytest.mark.slow
@both_forms
def test_export(device, count):
    inputs, file = tensors(device, count), io.BytesIO()
    torch.export.save(torch.export.export(Model(), tuple(x.detach() for x in inputs)), file)
    loaded = torch.export.load(file).module()
    assert "tilewright.mix" in loaded.code
    assert_right([y.detach() for y in loaded(*inputs)], [to_numpy(x.detach()) for x in inputs], 3)
    ours, theirs = (torch.autograd.grad(loss(each)(*inputs), inputs) for each in (loaded, Model()))
    torch.testing.assert_close(ours, theirs)


@pytest.mark.slow
@both_forms
def test_vmap_and_grad(device, count):
    a, b, *c = (x.detach() for x in tensors(device, count))
    batch, axes = (a, torch.stack([b, 2 * b, -b], 1), *c), (None, 1, None)[:count]
    ours, theirs = (torch.vmap(each, axes)(*batch) for each in (mix, formula))
    torch.testing.assert_close(ours, theirs, check_dtype=False)
    gradients = (torch.func.grad(loss(each), tuple(range(count))) for each in (mix, formula))
    torch.testing.assert_close(*(torch.vmap(each, axes)(*batch) for each in gradients))


@pytest.mark.parametrize("entry", [ENTRY, WITHOUT_C])
def test_the_harness_checks_every_output(machine, entry):
    problem = make_workload(MIX, entry).problem
    program = MIX.heuristic(problem, machine.device).lower(problem, machine.device)
    assert Harness(MIX, problem, machine.device).verify(program) is None
    for wrong, name in enumerate(MIX.outputs):

        def reference(problem, wrong=wrong, **inputs):
            expected = list(MIX.reference(problem, **inputs))
            expected[wrong] = dataclasses.replace(expected[wrong], values=expected[wrong].values + 1)
            return expected

        harness = Harness(dataclasses.replace(MIX, reference=reference), problem, machine.device)
        assert harness.verify(program).label == name


def test_a_reference_that_lacks_an_output(cpu):
    problem = make_workload(MIX, ENTRY).problem
    op = dataclasses.replace(MIX, reference=lambda *args, **inputs: MIX.reference(*args, **inputs)[:3])
    with pytest.raises(tw.ArgumentError, match="an Expected for each of"):
        Harness(op, problem, cpu.device).verify(MIX.heuristic(problem, cpu.device).lower(problem, cpu.device))


def test_profile():
    entry = {"family": "mix", **ENTRY}
    assert tw.profile(entry, lambda a, b, c: formula(a, b, c, 3), device="cpu", repeat=1).verified
    wrong = tw.profile(tw.explain(mix, *arrays()), lambda a, b, c: formula(a, b), repeat=1)
    assert "the total at" in wrong.mismatch


def test_run_reads_and_saves_operands_by_name(tilewright, machine):
    run = f"run --problem '{json.dumps({'family': 'mix', **ENTRY})}' --device {machine.device} {QUICK}"
    a, b, c = arrays()
    np.savez("in.npz", a=a, b=b, c=c)
    finished = tilewright(f"{run} --input in.npz --output out.npz")
    assert "fp32[5, 19], fp32[5, 19], fp32[19] -> fp32[5, 19]" in finished.out
    assert_right([np.load("out.npz")[name] for name in MIX.outputs], (a, b, c), 3)
    assert "total alone" in tilewright(f"{run} --input in.npz --output out.npy").err
    assert_same(np.load("out.npy"), a * b + c)

    np.savez("in.npz", a=a, d=c)
    tilewright(f"{run} --input in.npz").assert_refused("'d'", "a, b, c")
    np.savez("in.npz", c=a)
    tilewright(f"{run} --input in.npz").assert_refused("the shape of c")
    Path("in.npz").write_text("no archive")
    tilewright(f"{run} --input in.npz").assert_refused("numpy.savez")


def write_workloads():
    entries = [{"name": str(at), "family": "mix", **each} for at, each in enumerate((ENTRY, WITHOUT_C))]
    Path("w.json").write_text(json.dumps(entries))


@pytest.mark.slow
def test_sweep(tilewright, machine):
    write_workloads()
    tilewright(f"sweep mix --device {machine.device}").assert_refused("no problem", "sample_workloads")
    finished = tilewright(f"sweep mix --workloads w.json --device {machine.device} {QUICK}")
    assert "2 passed, 0 failed" in finished.out, finished


@pytest.mark.slow
def test_bench(tilewright, device):
    write_workloads()
    results = tilewright(f"bench w.json --device {device} --peers numpy --repeat 1 --json").json["results"]
    assert [(each["verified"], each["bytes"]) for each in results] == [(True, 95 * 22 + 76), (True, 95 * 22)]
    assert [each["fastest_peer"] for each in results] == ["numpy" if device == "cpu" else None] * 2
