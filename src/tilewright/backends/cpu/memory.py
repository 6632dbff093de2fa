"""Loads and stores of vectors, whole, partial or strided."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from tilewright.backends.cpu.vectors import TYPES, Value, bits_of, constant, intrinsic, llvm_type, mangled
from tilewright.core.integers import next_power_of_two

_PAGE_BYTES = 4096


@dataclass(frozen=True, eq=False)
class Span:
    """The elements that one vector covers: `lanes` of them, starting at `at`.

    With a `count`, only the first `count` lanes are valid, and the others are masked.
    """

    at: Value
    lanes: int
    count: Value | None = None

    @property
    def whole(self) -> Span:
        """The span without its mask. That is safe in scratch memory, which is padded at its end."""
        return Span(self.at, self.lanes)

    def lane_ids(self, kind: str = "int64") -> Value:
        return constant(self.at.builder, range(self.lanes), kind, self.lanes)

    @property
    def mask(self) -> Value:
        if self.count is None:
            return constant(self.at.builder, 1, "bool", self.lanes)
        return self.lane_ids("int16") < self.count.to("int16")

    def times(self, factor: int) -> Span:
        """The same span, counted in elements that are `factor` times smaller."""
        at = self.at * factor
        count = None if self.count is None else self.count * factor
        return Span(at, self.lanes * factor, count)


@dataclass(frozen=True, eq=False)
class CpuPointer:
    """A CPU kernel's pointer to elements of one `kind`. Offsets count elements.

    `load` and `store` are contiguous, unless a `step` makes them gather or scatter. `vector_bytes` is the
    processor's register size. AVX-512 (64) has fast masked loads and stores, and AVX2 (32) some such loads.
    """

    builder: Any
    code: Any
    kind: str
    vector_bytes: int

    @classmethod
    def at(cls, address: Value, kind: str, vector_bytes: int = 16) -> CpuPointer:
        builder = address.builder
        return cls(builder, builder.inttoptr(address.code, TYPES[kind].as_pointer()), kind, vector_bytes)

    @property
    def itemsize(self) -> int:
        return bits_of(self.kind) // 8

    def __add__(self, offset: Any) -> CpuPointer:
        index = offset.code if isinstance(offset, Value) else TYPES["int64"](offset)
        return replace(self, code=self.builder.gep(self.code, [index]))

    def __getitem__(self, offset: Any) -> Value:
        return Value(self.builder, self.builder.load((self + offset).code, align=1), self.kind)

    def __setitem__(self, offset: Any, value: Value) -> None:
        self.builder.store(value.to(self.kind).code, (self + offset).code, align=1)

    def _vector_pointer(self, span: Span) -> Any:
        return self.builder.bitcast((self + span.at).code, llvm_type(self.kind, span.lanes).as_pointer())

    def _lane_pointers(self, offsets: Value) -> Any:
        addresses = offsets * self.itemsize + self.address
        return self.builder.inttoptr(addresses.code, ir.VectorType(self.code.type, offsets.lanes))

    def _masked(self, access: str, lanes: int, result: Any, *arguments: Any) -> Any:
        pointers = f"v{lanes}p0" if access in ("gather", "scatter") else "p0"
        name = f"llvm.masked.{access}.{mangled(self.kind, lanes)}.{pointers}"
        return intrinsic(self.builder, name, result, *arguments)

    def _masked_read(self, access: str, source: Any, mask: Value) -> Value:
        result = llvm_type(self.kind, mask.lanes)
        arguments = (source, TYPES["int32"](1), mask.code, result(None))
        return Value(self.builder, self._masked(access, mask.lanes, result, *arguments), self.kind)

    def gather(self, offsets: Value, mask: Value) -> Value:
        """Load each lane from its own offset. Masked lanes get 0."""
        return self._masked_read("gather", self._lane_pointers(offsets), mask)

    def load_where(self, span: Span, mask: Value) -> Value:
        """Load a contiguous vector. Masked lanes get 0, and their memory need not be mapped."""
        if self.vector_bytes == 64 or (self.vector_bytes == 32 and self.itemsize >= 4):
            return self._masked_read("load", self._vector_pointer(span), mask)
        # Here LLVM's masked load branches on each lane. An unmasked load is safe if the whole vector is in
        # the same page as a wanted lane.
        builder = self.builder
        start = (self + span.at).address
        bits = builder.bitcast(mask.code, ir.IntType(mask.lanes))
        any_wanted = mask.like(builder.icmp_unsigned("!=", bits, bits.type(0)))
        in_one_page = start % _PAGE_BYTES <= _PAGE_BYTES - span.lanes * self.itemsize
        result = cgutils.alloca_once(builder, llvm_type(self.kind, span.lanes))
        with builder.if_else((any_wanted & in_one_page).code, likely=True) as (whole, by_lanes):
            with whole:
                builder.store(mask.where(self.load(span.whole), 0).code, result)
            with by_lanes:
                builder.store(self._masked_read("load", self._vector_pointer(span), mask).code, result)
        return Value(builder, builder.load(result), self.kind)

    def load(self, span: Span, step: Value | None = None) -> Value:
        if step is not None:
            return self.gather((span.lane_ids() + span.at) * step, span.mask)
        if span.count is None:
            return Value(self.builder, self.builder.load(self._vector_pointer(span), align=1), self.kind)
        if (lanes := next_power_of_two(span.lanes)) == span.lanes:
            return self.load_where(span, span.mask)
        # LLVM would split a masked load of this length into one load for each lane.
        padded = Span(span.at, lanes, span.count.minimum(span.lanes))
        return self.load_where(padded, padded.mask).shuffle(range(span.lanes))

    def store(self, span: Span, value: Value, step: Value | None = None) -> None:
        code = value.to(self.kind).broadcast(span.lanes).code
        if step is None and span.count is None:
            self.builder.store(code, self._vector_pointer(span), align=1)
            return
        if step is None and span.count is not None and self.vector_bytes < 64:
            (self + span.at)._store_in_pieces(value.like(code), span.count)
            return
        target = (
            self._vector_pointer(span)
            if step is None
            else self._lane_pointers((span.lane_ids() + span.at) * step)
        )
        arguments = (code, target, TYPES["int32"](1), span.mask.code)
        self._masked("store" if step is None else "scatter", span.lanes, ir.VoidType(), *arguments)

    def _store_in_pieces(self, value: Value, count: Value) -> None:
        """Store the first `count` lanes, with one unmasked store for each set bit of `count`.

        AVX2's masked stores are slow on AMD, and NEON has none.
        """
        on_stack = cgutils.alloca_once_value(self.builder, value.code)
        count = count.maximum(0).minimum(value.lanes)
        staged = replace(self, code=self.builder.bitcast(on_stack, self.code.type))
        for bit in reversed(range(value.lanes.bit_length())):
            lanes = 1 << bit
            with self.builder.if_then(((count & lanes) != 0).code):
                piece = Span(count & -(2 * lanes), lanes)  # it starts after the larger pieces
                self.store(piece, staged.load(piece))

    def stream(self, span: Span, value: Value) -> None:
        """A non-temporal store of a whole, aligned vector. It saves reading the cache line first."""
        store = self.builder.store(value.code, self._vector_pointer(span), align=span.lanes * self.itemsize)
        store.set_metadata("nontemporal", self.builder.module.add_metadata([TYPES["int32"](1)]))

    @property
    def address(self) -> Value:
        return Value(self.builder, self.builder.ptrtoint(self.code, TYPES["int64"]))
