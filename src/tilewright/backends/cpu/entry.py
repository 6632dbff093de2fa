"""The Numba function around a kernel, in which threads share out its items.

The threads of a job share a block of counters. One that starts late or is interrupted leaves its share to the
others, and none takes the GIL between pieces.
"""

from __future__ import annotations

import ast
import hashlib
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as numba_intrinsic

from tilewright.backends.cpu.kernel import KernelBuilder
from tilewright.backends.cpu.memory import CpuPointer
from tilewright.backends.cpu.threads import DONE
from tilewright.backends.cpu.vectors import TYPES, Value, intrinsic
from tilewright.core.program import CpuLaunch

_THREADS, _NEWEST_JOB, _JOB, _CLAIMED, _FINISHED, _STATUS = range(6)  # the counters' places
_SMALLEST_PIECES_PER_THREAD = 32
# A helper stays awake this long, under a millisecond, for the next call. On a virtual machine, waking it
# can take longer than that.
_LINGERING_YIELDS = 1000


def _new_kernel(
    module: Any, features: str, name: str, count: int, buffers: Sequence[str] = ()
) -> tuple[Any, KernelBuilder]:
    function = ir.Function(module, ir.FunctionType(TYPES["int64"], [TYPES["int64"]] * count), name)
    function.linkage = "internal"
    return function, KernelBuilder(
        ir.IRBuilder(function.append_basic_block()), features, function.args[-4:], buffers
    )


def _share_out(k: KernelBuilder, piece: Any, counters: CpuPointer) -> None:
    """Write the loop in which a thread claims pieces of the items.

    Here `k.first` is 1 for the calling thread and 0 for a helper, and `k.last` is the number of items.
    """

    def run(first: Value, last: Value) -> Value:
        return last.like(k.builder.call(piece, [first.code, last.code, *k.builder.function.args[-2:]]))

    def read(counter: CpuPointer) -> Value:
        return k.last.like(k.builder.load_atomic(counter.code, "acquire", 8))

    def change(counter: CpuPointer, how: str, value: Value) -> Value:
        return value.like(k.builder.atomic_rmw(how, counter.code, value.code, "acq_rel"))

    def give_way() -> None:
        name = "SwitchToThread" if "windows" in k.builder.module.triple else "sched_yield"
        intrinsic(k.builder, name, TYPES["int32"])

    with k.when(counters.address == 0):
        k.builder.ret(run(k.constant(0), k.last).code)
    claimed, finished, status = counters + _CLAIMED, counters + _FINISHED, counters + _STATUS
    newest_job, job = CpuPointer.at(counters[_NEWEST_JOB], "int64"), counters[_JOB]
    change(newest_job, "max", job)  # only now is the GIL free for a helper that sees the job
    smallest = k.last // (counters[_THREADS] * _SMALLEST_PIECES_PER_THREAD) + 1
    for _ in k.while_loop(lambda: read(claimed) < k.last):
        # Pieces shrink, so that the threads end together.
        size = ((k.last - read(claimed)).maximum(0) // (counters[_THREADS] * 2)).maximum(smallest)
        first = change(claimed, "add", size)
        last = k.last.minimum(first + size)
        with k.when(first < last):
            change(status, "max", run(first, last))
            change(finished, "add", last - first)
    for _ in k.while_loop(lambda: read(finished) < k.last):
        give_way()
    for _ in k.loop(0, (k.first == 0).where(k.constant(_LINGERING_YIELDS), 0)):
        with k.when(read(newest_job) > job):
            k.return_status(DONE)
        give_way()
    k.builder.ret(read(status).code)


def piece_symbol(spec: str) -> str:
    """The name of the C function that does a range of a kernel's items.

    It is `int64_t (int64_t first, int64_t last, const int64_t *scalars, void *const *buffers)`.
    """
    return f"tilewright_piece_{hashlib.sha256(spec.encode()).hexdigest()[:20]}"


def emit(module: Any, features: str, spec: str) -> Any:
    """The LLVM function of a kernel. `spec` is from `spec_of`."""
    name, buffers, *constants = ast.literal_eval(spec)
    piece, k = _new_kernel(module, features, piece_symbol(spec), 4, buffers)
    piece.linkage = "external"
    piece.attributes.add("noinline")
    pkgutil.resolve_name(name)(k, *(float(each[0]) if isinstance(each, list) else each for each in constants))
    k.return_status(DONE)
    entry, k = _new_kernel(module, features, "tilewright_entry", 5)
    _share_out(k, piece, CpuPointer.at(Value(k.builder, entry.args[0]), "int64"))
    return entry


def _optimize_once(library: Any) -> None:
    """Turn off Numba's passes over each function. Its passes over the module repeat them all."""
    library._optimize_functions = lambda module: None


@numba_intrinsic(prefer_literal=True)
def _run(context: Any, spec: Any, arguments: Any, addresses: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _optimize_once(context.active_code_library)
        function = emit(builder.module, context.codegen().magic_tuple()[2], spec.literal_value)
        table = builder.ptrtoint(cgutils.alloca_once_value(builder, values[2]), TYPES["int64"])
        return builder.call(function, [*cgutils.unpack_tuple(builder, values[1]), table])

    return types.int64(spec, arguments, addresses), generate


def spec_of(launch: CpuLaunch) -> str:
    """The launch's binary key as a literal. A float is a string in a list, since inf is no literal."""
    return repr(tuple([str(each)] if isinstance(each, float) else each for each in launch.binary_key))


def as_function(spec: str) -> Callable[..., int]:
    """What Numba compiles and caches. It returns a status. With `counters` at 0 it does all items alone."""

    def kernel(counters: int, is_caller: int, items: int, scalars: int, addresses: tuple[int, ...]) -> int:
        return _run(spec, (counters, is_caller, items, scalars), addresses)

    return kernel
