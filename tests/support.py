"""What the tests share: data that exposes faults, and a call that is checked against the reference."""

import dataclasses
import json
import operator
import os
import resource
import shlex
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
from fork_server import ForkedPython

import tilewright as tw
from tilewright.backends.devices import to_device, to_numpy
from tilewright.cli.main import main
from tilewright.core.device import Device
from tilewright.core.dtypes import DTYPES, as_dtype
from tilewright.core.operands import Operands
from tilewright.core.views import View
from tilewright.engine.verify import first_mismatch, poison
from tilewright.engine.workloads import make_workload
from tilewright.ops import OPS
from tilewright.runtime.dispatch import call_of
from tilewright.runtime.plan import make_plan

ROOT = Path(__file__).parent.parent
H100 = Device("gpu", "sm_90", "H100", cores=132, cache_bytes=50 << 20)
AWKWARD = '"""\nimport os; $(touch hacked) ${x} ]] */ ??/ <script>document.title=1</script> é \\'
EXERCISED = set()  # the variants and commands that the current test has run; quick_set.py reads it
WIDE_UNSIGNED = ("uint16", "uint32", "uint64")  # test_unsigned.py runs these, on fewer problems
SWEPT_DTYPES = [name for name in DTYPES if name not in WIDE_UNSIGNED]
_GUARD = 64  # elements on each side of an output


def as_strided(x, shape, strides):
    """NumPy's own cannot name every small type."""
    return np.lib.stride_tricks.as_strided(x.view(f"V{x.itemsize}"), shape, strides).view(x.dtype)


def numpy_type(name):
    return DTYPES[name].numpy


def sample(shape, dtype="fp32", seed=0, *, special=0.15):
    """Data with many ties. A `special` share of it is NaN, infinite, zero or at the type's limits."""
    dtype, random = as_dtype("dtype", dtype), np.random.default_rng(seed)
    if dtype.is_float:
        values = random.integers(-24, 25, shape) / 8 * np.where(random.random(shape) < 0.3, 1.37, 1)
        odd = np.array([np.nan, dtype.lowest, dtype.highest, -0.0, 0.0])
    else:
        values = random.integers(max(dtype.lowest, -20), min(dtype.highest, 20), shape, endpoint=True)
        values = values.astype(dtype.sum_type.numpy)
        odd = np.array([dtype.lowest, dtype.highest, 0], values.dtype)
    return dtype.cast(np.where(random.random(shape) < special, random.choice(odd, shape), values))


def disguise(x, how):
    """The same values in memory that is not dense and aligned."""
    if how == "dense":
        return x
    if how == "misaligned":
        copy = as_strided(np.empty(x.size + 1, x.dtype)[1:], x.shape, x.copy(order="K").strides)
    elif how == "reversed":
        copy = np.empty_like(x)[(*[slice(None, None, -1)] * x.ndim, ...)]
    else:
        step = {"cropped": 1, "strided": 2}[how]
        larger = np.zeros_like(x, shape=[step * extent + 2 for extent in x.shape])
        copy = larger[(*(slice(1, 1 + step * extent, step) for extent in x.shape), ...)]
    copy[...] = x
    return copy


DISGUISES = ("dense", "misaligned", "cropped", "strided", "reversed")


def sliced(view, how):
    """Where an output lies in a larger array: its strides and its first element, and that array's size.

    `how` has a (before, step, after) for each axis, and may end with the larger array's order of axes.
    """
    if how is None or view.size == 0:
        return view.strides, 0, view.size
    cuts, order = how[: len(view.shape)], (*how[len(view.shape) :], view.order)[0]
    spans = [(extent - 1) * abs(step) + 1 for extent, (_, step, _) in zip(view.shape, cuts, strict=True)]
    shape = [before + span + after for span, (before, _, after) in zip(spans, cuts, strict=True)]
    larger = View.dense(shape, view.dtype, order)
    firsts = [cut[0] + (span - 1 if cut[1] < 0 else 0) for span, cut in zip(spans, cuts, strict=True)]
    strides = tuple(stride * step for stride, (_, step, _) in zip(larger.strides, cuts, strict=True))
    return strides, sum(map(operator.mul, firsts, larger.strides)), larger.size


def assert_same(got, wanted):
    """Equal shapes, types and values, with NaN equal to NaN."""
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
    wide = np.float64 if got.dtype.isbuiltin == 2 else got.dtype
    np.testing.assert_array_equal(got.astype(wide), wanted.astype(wide))


def reference(fn, x, /, *args, **kwargs):
    """The reference's outputs for a call of a public function."""
    call = call_of(fn, x, *args, **kwargs)
    return [expected.values for expected in call.op.reference(make_plan(call).problem, **call.given)]


def plan_of(fn, x, /, *args, **kwargs):
    return make_plan(call_of(fn, x, *args, **kwargs))


def problem_of(fn, shape, dtype, /, *args, **kwargs):
    """The problem of a call on dense inputs, with no arrays behind them. Indices are a type's name."""
    call = call_of(fn, dtype, *args, **kwargs)
    views = {name: View.dense(shape, DTYPES[type_name]) for name, type_name in call.given.items()}
    return call.op.describe(Operands(views), call.options)


def max_pool_gradient(**entry):
    """The backward problem that autograd makes of an fp16 max pool. `entry` is as in a suite."""
    entry |= {"name": "max", "family": "pool", "op": "max", "dtype": "fp16", "gradient": True}
    _, backward = make_workload(OPS["pool"], entry).steps
    return backward.problem


def _other_inputs(kwargs):
    """The arrays among a call's keyword arguments."""
    names = {name for op in OPS.values() for name in op.inputs}
    return {name: x for name, x in kwargs.items() if name in names and x is not None}


@dataclass(frozen=True)
class Machine:
    """Runs public functions on NumPy data, on one device."""

    device: Device

    def put(self, x):
        """The array on the device, with its strides and its alignment."""
        if self.device.kind != "gpu" or x.size == 0 or min(x.strides, default=0) < 0:
            return to_device(x, self.device)
        strides = [stride // x.itemsize for stride in x.strides]
        span = 1 + sum((extent - 1) * stride for extent, stride in zip(x.shape, strides, strict=True))
        shift = x.ctypes.data % 16 // x.itemsize
        flat = np.concatenate([np.zeros(shift, x.dtype), as_strided(x, (span,), (x.itemsize,))])
        return to_device(flat, self.device).as_strided(x.shape, strides, shift)

    def _with_inputs_put(self, kwargs):
        return kwargs | {name: self.put(x) for name, x in _other_inputs(kwargs).items()}

    def run(self, fn, x, /, *args, **kwargs):
        result = fn(self.put(x), *args, **self._with_inputs_put(kwargs))
        return tuple(map(to_numpy, result)) if isinstance(result, tuple) else to_numpy(result)

    def explain(self, fn, x, /, *args, **kwargs):
        return tw.explain(fn, self.put(x), *args, **self._with_inputs_put(kwargs))

    def is_quick(self, fn, x, /, *args, **kwargs):
        """Whether the call has few enough programs for the interpreter, where each takes up to a second."""
        kwargs = self._with_inputs_put(kwargs)
        launches = plan_of(fn, self.put(x), *args, **kwargs).program.launches
        return self.device.kind != "interpret" or sum(launch.programs for launch in launches) <= 10

    def check(self, fn, x, /, *args, prior=None, slices=(), copies=None, **kwargs):
        """Run into poisoned outputs between guards. Fail unless they match the reference.

        `slices` makes each output a slice of a larger array, whose gaps are guards too; see `sliced`.
        `copies` is how many arrays must go through a copy.
        """
        placed, priors = self.put(x), [] if prior is None else [prior]
        others = _other_inputs(kwargs)
        kwargs = self._with_inputs_put(kwargs)
        call = call_of(fn, placed, *args, **kwargs, **({"out": ()} if priors else {}))
        plan = make_plan(dataclasses.replace(call, out=None))
        expected = plan.op.reference(plan.problem, x, *priors, **others)
        buffers, outputs = [], []
        for at, (view, wanted) in enumerate(zip(plan.problem.outputs, expected, strict=True)):
            strides, first, size = sliced(view, slices[at] if slices else None)
            dtype = x.dtype if view.dtype.kind == "opaque" else view.dtype.numpy
            flat = np.full((size + 2 * _GUARD) * dtype.itemsize, 1, np.uint8).view(dtype)
            byte_strides = [stride * dtype.itemsize for stride in strides]
            output = as_strided(flat[_GUARD + first :], view.shape, byte_strides)
            output[...] = prior if priors and not outputs else poison(wanted, dtype)
            if self.device.kind == "gpu":
                flat = to_device(flat, self.device)
                output = flat.as_strided(view.shape, strides, _GUARD + first)
            guards = np.ones(len(flat), bool)
            as_strided(guards[_GUARD + first :], view.shape, strides)[...] = False
            buffers.append((flat, guards))
            outputs.append(output)
        before = x.tobytes()
        kwargs = kwargs | {"out": outputs[0] if len(outputs) == 1 else tuple(outputs)}
        if slices:
            plan = plan_of(fn, placed, *args, **kwargs)
        assert copies in (None, len(plan.copies)), plan.copies
        fn(placed, *args, **kwargs)
        results = [to_numpy(output) for output in outputs]
        mismatch = first_mismatch(results, expected)
        assert mismatch is None, f"{plan.instance}: {mismatch}"
        for flat, guards in buffers:
            assert set(to_numpy(flat)[guards].tobytes()) == {1}, f"{plan.instance} wrote outside its output"
        assert to_numpy(placed).tobytes() == before, "wrote to its input"
        EXERCISED.add(f"{plan.op.name}'s {plan.instance.backend} variant {plan.instance.variant}")
        return results


@dataclass(frozen=True)
class Finished:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    def assert_refused(self, *words):
        """Exit code 2, and one line that has these words."""
        assert (self.code, self.out, self.err.count("\n")) == (2, "", 1), self
        assert all(word in self.err for word in words), self.err


class Command:
    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, line):
        words = shlex.split(line)
        with mock.patch.dict(os.environ):  # `--device interpret` would stop later tests compiling for a GPU
            code = main(words)
        if code == 0 and "--help" not in words:
            EXERCISED.add(f"the command {words[0]}")
        return Finished(code, *self._capsys.readouterr())


@contextmanager
def room_for(size):
    """No file can grow past `size` bytes. Python ignores the signal, so the write fails as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        with mock.patch("sys.dont_write_bytecode", True):  # an import would leave half a file
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def compiling_environment(**variables):
    """This process's variables and these, for a child in which Triton compiles."""
    return {key: value for key, value in os.environ.items() if key != "TRITON_INTERPRET"} | variables


def run_forked(*words, **variables):
    """A quicker `run_python`, for a script or `-c`. Tilewright, Numba and Triton are already imported."""
    reader, writer = os.pipe()
    with tempfile.TemporaryFile("w+") as errors, open(reader) as output:
        descriptors = {1: writer, 2: errors.fileno()}
        child = ForkedPython([*map(str, words)], compiling_environment(**variables), descriptors, str(ROOT))
        os.close(writer)
        printed, code = output.read(), child.wait()
        errors.seek(0)
        assert code == 0, printed[-3000:] + errors.read()[-3000:]
    return printed


def run_python(*words, prefix=(), **variables):
    """A fresh interpreter in which Triton compiles. Returns its output."""
    environment = compiling_environment(**variables)
    command = [*prefix, sys.executable, *map(str, words)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout
