"""Control flow for CPU kernels.

A kernel is a Python function that runs once, at compile time, and writes instructions. The body of
`for i in k.loop(...)` is therefore entered once, and what changes from step to step lives in a `Variable`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from llvmlite import ir
from numba.core import cgutils

from tilewright.backends.cpu.host import CACHE_LINE_BYTES
from tilewright.backends.cpu.memory import CpuPointer, Span
from tilewright.backends.cpu.threads import OUT_OF_MEMORY, REFUSED
from tilewright.backends.cpu.vectors import TYPES, Value, bits_of, constant, intrinsic

Partial = tuple[Value, ...]
Record = TypeVar("Record", bound=tuple[Any, ...])

_WIDE = 4  # registers in one step of a main loop: enough to hide an addition's latency


class Variable:
    """Values that can change."""

    def __init__(self, *values: Value) -> None:
        self._builder = values[0].builder
        self._places = [cgutils.alloca_once(self._builder, value.code.type) for value in values]
        self.set(*values)

    def get(self) -> Partial:
        return tuple(Value(self._builder, self._builder.load(place)) for place in self._places)

    def set(self, *values: Value) -> None:
        for place, value in zip(self._places, values, strict=True):
            self._builder.store(value.code, place)


class KernelBuilder:
    """The function being written. It does the items from `first` up to `last` of a `CpuLaunch`."""

    def __init__(self, builder: Any, features: str, arguments: Sequence[Any], buffers: Sequence[str]) -> None:
        self.builder, self._blocks = builder, list[Any]()
        self.first, self.last, scalars, addresses = (Value(builder, each) for each in arguments)
        self.scalars = CpuPointer.at(scalars, "int64")
        self.buffers = {name: CpuPointer.at(addresses, "int64")[at] for at, name in enumerate(buffers)}
        self.vector_bytes = 64 if "+avx512bw" in features else 32 if "+avx" in features else 16
        self._locality = 3 if "+sse4a" in features else 2  # AMD's are 4% faster into L1; others fetch into L2
        self.has_fp16_conversion = "+f16c" in features or builder.module.triple.startswith(
            ("aarch64", "arm64")
        )

    def constant(self, number: Any, kind: str = "int64", lanes: int = 0) -> Value:
        return constant(self.builder, number, kind, lanes)

    def lanes(self, *kinds: str) -> int:
        """How many of the widest of these types fill a register."""
        return 8 * self.vector_bytes // max(map(bits_of, kinds))

    def read(self, record: type[Record]) -> Record:
        """The launch's next scalars, one for each field of a named tuple."""
        fields = [self.scalars[at] for at in range(len(record._fields))]  # type: ignore[attr-defined]
        self.scalars += len(fields)
        return record(*fields)  # type: ignore[arg-type]

    def buffer(self, name: str, kind: str) -> CpuPointer:
        """One of the launch's buffers, as elements of this kind."""
        return CpuPointer.at(self.buffers[name], kind, self.vector_bytes)

    def scratch(self, kind: str, count: Value) -> CpuPointer:
        """Zeroed memory for this thread, with room for the widest span behind it. Ask outside any loop."""
        size = (count + 2 * _WIDE * self.vector_bytes) * (bits_of(kind) // 8) + CACHE_LINE_BYTES
        block = intrinsic(self.builder, "calloc", TYPES["int8"].as_pointer(), size.code, TYPES["int64"](1))
        address = Value(self.builder, self.builder.ptrtoint(block, TYPES["int64"]))
        with self.when(address == 0):
            self.return_status(OUT_OF_MEMORY)
        self._blocks.append(block)
        return CpuPointer.at((address + (CACHE_LINE_BYTES - 1)) & -CACHE_LINE_BYTES, kind, self.vector_bytes)

    def prefetch(self, pointer: CpuPointer, span: Span) -> None:
        """Start to bring these elements into the cache. Any address is safe."""
        for lane in range(0, span.lanes, CACHE_LINE_BYTES // pointer.itemsize):
            address = self.builder.bitcast((pointer + span.at + lane).code, TYPES["int8"].as_pointer())
            hints = map(TYPES["int32"], (0, self._locality, 1))
            intrinsic(self.builder, "llvm.prefetch.p0", ir.VoidType(), address, *hints)

    def return_status(self, status: int) -> None:
        for block in self._blocks:
            intrinsic(self.builder, "free", ir.VoidType(), block)
        self.builder.ret(TYPES["int64"](status))

    def refuse_if(self, condition: Value) -> None:
        """Stop, and have the call raise the launch's `refusal`."""
        with self.when(condition):
            self.return_status(REFUSED)

    def when(self, condition: Value) -> Any:
        return self.builder.if_then(condition.code)

    def while_loop(self, condition: Callable[[], Value]) -> Iterator[None]:
        """A while loop."""
        head, body, end = (self.builder.append_basic_block(name) for name in ("head", "body", "end"))
        self.builder.branch(head)
        self.builder.position_at_end(head)
        self.builder.cbranch(condition().code, body, end)
        self.builder.position_at_end(body)
        yield
        # Kernels unroll by their vectors' length. LLVM's own unrolling only slows short loops and compiling.
        module, back = self.builder.module, self.builder.branch(head)
        identity = module.add_metadata([f"{self.builder.function.name}.{head.name}"])
        identity.operands = (identity, module.add_metadata(["llvm.loop.disable_nonforced"]))
        back.set_metadata("llvm.loop", identity)
        self.builder.position_at_end(end)

    def loop(self, start: Any, stop: Value, step: Any = 1) -> Iterator[Value]:
        counter = Variable(stop.coerce(start)[1])
        for _ in self.while_loop(lambda: counter.get()[0] < stop):
            (now,) = counter.get()
            yield now
            counter.set(now + step)

    def spans(self, count: Value, lanes: int, *, unroll: bool = True) -> Iterator[Span]:
        """Cover `count` elements: with several registers at a time, then with one, then with part of one."""
        start = self.constant(0)
        for length in (_WIDE * lanes, lanes) if unroll else (lanes,):
            for at in self.loop(start, count & -length, length):
                yield Span(at, length)
            start = count & -length
        with self.when(start < count):
            yield Span(start, lanes, count - start)

    def unrolled_lanes(self, lanes: int) -> int:
        return _WIDE * lanes
