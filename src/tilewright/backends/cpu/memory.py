"""Loads and stores of vectors, whole, partial or strided."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from tilewright.backends.cpu.vectors import TYPES, Value, bits_of, constant, intrinsic, llvm_type, mangled


@dataclass(frozen=True, eq=False)
class Span:
    """`lanes` elements from element `at` on. With a `count`, only so many of them exist."""

    at: Value
    lanes: int
    count: Value | None = None

    @property
    def whole(self) -> Span:
        """For scratch memory, which has room behind its end."""
        return Span(self.at, self.lanes)

    def numbers(self, kind: str = "int64") -> Value:
        return constant(self.at.builder, range(self.lanes), kind, self.lanes)

    @property
    def mask(self) -> Value:
        if self.count is None:
            return constant(self.at.builder, 1, "bool", self.lanes)
        return self.numbers("int16") < self.count.to("int16")

    def times(self, factor: int) -> Span:
        """The same stretch, where each element is `factor` smaller ones."""
        return Span(
            self.at * factor, self.lanes * factor, None if self.count is None else self.count * factor
        )


@dataclass(frozen=True, eq=False)
class Pointer:
    """Offsets count elements. A `step` of None means neighbours; any other gathers or scatters."""

    builder: Any
    code: Any
    kind: str

    @classmethod
    def at(cls, address: Value, kind: str) -> Pointer:
        return cls(address.builder, address.builder.inttoptr(address.code, TYPES[kind].as_pointer()), kind)

    @property
    def itemsize(self) -> int:
        return bits_of(self.kind) // 8

    def __add__(self, offset: Any) -> Pointer:
        index = offset.code if isinstance(offset, Value) else TYPES["int64"](offset)
        return Pointer(self.builder, self.builder.gep(self.code, [index]), self.kind)

    def __getitem__(self, offset: Any) -> Value:
        return Value(self.builder, self.builder.load((self + offset).code, align=1))

    def __setitem__(self, offset: Any, value: Value) -> None:
        self.builder.store(value.to(self.kind).code, (self + offset).code, align=1)

    def _vector(self, span: Span) -> Any:
        return self.builder.bitcast((self + span.at).code, llvm_type(self.kind, span.lanes).as_pointer())

    def _each(self, offsets: Value) -> Any:
        addresses = offsets * self.itemsize + self.address
        return self.builder.inttoptr(addresses.code, ir.VectorType(self.code.type, offsets.lanes))

    def _masked(self, verb: str, lanes: int, result: Any, *arguments: Any) -> Any:
        pointers = f"v{lanes}p0" if verb in ("gather", "scatter") else "p0"
        name = f"llvm.masked.{verb}.{mangled(self.kind, lanes)}.{pointers}"
        return intrinsic(self.builder, name, result, *arguments)

    def _read(self, verb: str, source: Any, mask: Value) -> Value:
        result = llvm_type(self.kind, mask.lanes)
        arguments = (source, TYPES["int32"](1), mask.code, result(None))
        return mask.like(self._masked(verb, mask.lanes, result, *arguments))

    def gather(self, offsets: Value, mask: Value) -> Value:
        """Lanes that are masked off hold 0."""
        return self._read("gather", self._each(offsets), mask)

    def load_where(self, span: Span, mask: Value) -> Value:
        return self._read("load", self._vector(span), mask)

    def load(self, span: Span, step: Value | None = None) -> Value:
        if step is not None:
            return self.gather((span.numbers() + span.at) * step, span.mask)
        if span.count is not None:
            return self.load_where(span, span.mask)
        return Value(self.builder, self.builder.load(self._vector(span), align=1))

    def store(self, span: Span, value: Value, step: Value | None = None) -> None:
        code = value.to(self.kind).spread(span.lanes).code
        if step is None and span.count is None:
            self.builder.store(code, self._vector(span), align=1)
            return
        target = self._vector(span) if step is None else self._each((span.numbers() + span.at) * step)
        arguments = (code, target, TYPES["int32"](1), span.mask.code)
        self._masked("store" if step is None else "scatter", span.lanes, ir.VoidType(), *arguments)

    def stream(self, span: Span, value: Value) -> None:
        """Store a whole, aligned vector past the caches, which spares reading its line first."""
        store = self.builder.store(value.code, self._vector(span), align=span.lanes * self.itemsize)
        store.set_metadata("nontemporal", self.builder.module.add_metadata([TYPES["int32"](1)]))

    @property
    def address(self) -> Value:
        return Value(self.builder, self.builder.ptrtoint(self.code, TYPES["int64"]))
