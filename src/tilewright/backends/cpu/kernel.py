"""Control flow for CPU kernels.

A kernel is a Python function that runs once, at compile time, and emits instructions. The body of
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

# A partial result of a pooling or a reduction, such as (sum,) or (maximum, position).
Partial = tuple[Value, ...]
Record = TypeVar("Record", bound=tuple[Any, ...])

_UNROLL = 4  # registers in one step of a main loop: enough to hide an addition's latency
# By the register's bytes: the feature that a shuffle in run-time order needs, and its intrinsic.
_PERMUTES = {32: ("+avx2", "llvm.x86.avx2.permd"), 64: ("+avx512f", "llvm.x86.avx512.permvar.si.512")}


def _register_bytes(features: str) -> int:
    if "+avx512bw" in features:
        return 64
    return 32 if "+avx" in features else 16


class Variable:
    """A mutable variable of a kernel. It holds one or more values."""

    def __init__(self, *values: Value) -> None:
        self._builder = values[0].builder
        self._kinds = [value.kind for value in values]
        self._addresses = [cgutils.alloca_once(self._builder, value.code.type) for value in values]
        self.set(*values)

    def get(self) -> Partial:
        pairs = zip(self._addresses, self._kinds, strict=True)
        return tuple(Value(self._builder, self._builder.load(address), kind) for address, kind in pairs)

    def set(self, *values: Value) -> None:
        for address, value in zip(self._addresses, values, strict=True):
            self._builder.store(value.code, address)


class KernelBuilder:
    """The builder of one CPU kernel: it gives the arguments, and emits loops and branches.

    A call of the kernel processes a `CpuLaunch`'s items from `first` up to, but not including, `last`.
    """

    def __init__(self, builder: Any, features: str, arguments: Sequence[Any], buffers: Sequence[str]) -> None:
        self.builder = builder
        self._allocations: list[Any] = []
        self.first, self.last, scalars, addresses = (Value(builder, each) for each in arguments)
        self.scalars = CpuPointer.at(scalars, "int64")
        self.buffers = {name: CpuPointer.at(addresses, "int64")[at] for at, name in enumerate(buffers)}
        self.vector_bytes = _register_bytes(features)
        # Prefetch into L1 on AMD's processors, where that is 4% faster, and into L2 on others.
        self._locality = 3 if "+sse4a" in features else 2
        feature, permute = _PERMUTES.get(self.vector_bytes, ("", None))
        self._permute = permute if feature in features else None
        is_arm = builder.module.triple.startswith(("aarch64", "arm64"))
        self.has_fp16_conversion = "+f16c" in features or is_arm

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
        """Zeroed memory for this thread, padded so that any span may run past its end.

        It is freed when the kernel returns, so do not call this inside a loop.
        """
        size = (count + 2 * _UNROLL * self.vector_bytes) * (bits_of(kind) // 8) + CACHE_LINE_BYTES
        allocation = intrinsic(
            self.builder, "calloc", TYPES["int8"].as_pointer(), size.code, TYPES["int64"](1)
        )
        address = Value(self.builder, self.builder.ptrtoint(allocation, TYPES["int64"]))
        with self.when(address == 0):
            self.return_status(OUT_OF_MEMORY)
        self._allocations.append(allocation)
        return CpuPointer.at((address + (CACHE_LINE_BYTES - 1)) & -CACHE_LINE_BYTES, kind, self.vector_bytes)

    def prefetch(self, pointer: CpuPointer, span: Span) -> None:
        """Start to bring these elements into the cache. Any address is safe."""
        for lane in range(0, span.lanes, CACHE_LINE_BYTES // pointer.itemsize):
            address = self.builder.bitcast((pointer + span.at + lane).code, TYPES["int8"].as_pointer())
            hints = map(TYPES["int32"], (0, self._locality, 1))
            intrinsic(self.builder, "llvm.prefetch.p0", ir.VoidType(), address, *hints)

    def pick(self, register: Value, order: Value) -> Value:
        """A shuffle of 4-byte or 8-byte lanes, whose int32 `order` is known only at run time."""
        builder, words = self.builder, self.vector_bytes // 4
        if not self._permute:
            picked = register.code
            for lane in map(TYPES["int32"], range(register.lanes)):
                element = builder.extract_element(register.code, builder.extract_element(order.code, lane))
                picked = builder.insert_element(picked, element, lane)
            return register.like(picked)
        ratio = bits_of(register.kind) // 32
        halves = self.constant([word % ratio for word in range(words)], "int32", words)
        order = order.shuffle([word // ratio % order.lanes for word in range(words)]) * ratio + halves
        whole = register.shuffle([lane % register.lanes for lane in range(words // ratio)])
        as_words = builder.bitcast(whole.code, order.code.type)
        picked = intrinsic(builder, self._permute, as_words.type, as_words, order.code)
        return whole.like(builder.bitcast(picked, whole.code.type)).shuffle(range(register.lanes))

    def return_status(self, status: int) -> None:
        """Free the scratch memory, and return from the kernel."""
        for allocation in self._allocations:
            intrinsic(self.builder, "free", ir.VoidType(), allocation)
        self.builder.ret(TYPES["int64"](status))

    def refuse_if(self, condition: Value) -> None:
        """Return early if the condition holds. The call then raises the launch's `refusal`."""
        with self.when(condition):
            self.return_status(REFUSED)

    def when(self, condition: Value) -> Any:
        """An if statement: `with k.when(condition): ...`."""
        return self.builder.if_then(condition.code)

    def while_loop(self, condition: Callable[[], Value]) -> Iterator[None]:
        """A while loop: `for _ in k.while_loop(lambda: condition): ...`."""
        head, body, end = (self.builder.append_basic_block(name) for name in ("head", "body", "end"))
        self.builder.branch(head)
        self.builder.position_at_end(head)
        self.builder.cbranch(condition().code, body, end)
        self.builder.position_at_end(body)
        yield
        # Turn LLVM's unrolling off. Kernels unroll by using longer vectors, and more only slows short loops.
        module = self.builder.module
        back = self.builder.branch(head)
        identity = module.add_metadata([f"{self.builder.function.name}.{head.name}"])
        identity.operands = (identity, module.add_metadata(["llvm.loop.disable_nonforced"]))
        back.set_metadata("llvm.loop", identity)
        self.builder.position_at_end(end)

    def loop(self, start: Any, stop: Value, step: Any = 1) -> Iterator[Value]:
        """A counted loop, like `range`."""
        counter = Variable(stop.coerce(start)[1])
        for _ in self.while_loop(lambda: counter.get()[0] < stop):
            (now,) = counter.get()
            yield now
            counter.set(now + step)

    def spans(
        self, count: Value, lanes: int, *, unroll: bool = True, overlap: bool = False
    ) -> Iterator[Span]:
        """A vector loop over `count` elements. Its body is emitted once for each size of span.

        With `unroll`, the first spans are several registers long. Spans of one register follow, and then
        a masked one for the remainder. With `overlap`, the last register moves back to end with the elements,
        so only a count under `lanes` needs a mask. The body must then be safe to repeat on an element.
        """
        start = self.constant(0)
        if unroll:
            start = count & -self.unrolled_lanes(lanes)
            for at in self.loop(0, start, self.unrolled_lanes(lanes)):
                yield Span(at, self.unrolled_lanes(lanes))
        end = (count < lanes).where(0, count) if overlap else count & -lanes
        for at in self.loop(start, end, lanes):
            yield Span(at.minimum(count - lanes) if overlap else at, lanes)
        with self.when(end < count):
            yield Span(end, lanes, count - end)

    def unrolled_lanes(self, lanes: int) -> int:
        """The length of the unrolled spans that `spans` yields."""
        return _UNROLL * lanes
