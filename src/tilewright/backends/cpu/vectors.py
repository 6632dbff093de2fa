"""Scalars and SIMD vectors for CPU kernels. Each operator writes an LLVM instruction.

The vectors are LLVM's own, of any length, so the same kernel serves AVX-512, AVX2 and NEON. Types have
the names of `core.dtypes`, and integers are signed.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from llvmlite import ir

TYPES = {"fp16": ir.HalfType(), "fp32": ir.FloatType(), "fp64": ir.DoubleType(), "bool": ir.IntType(1)}
TYPES |= {f"int{bits}": ir.IntType(bits) for bits in (8, 16, 32, 64)}
_NAMES = {str(kind): name for name, kind in TYPES.items()}


def bits_of(kind: str) -> int:
    return 1 if kind == "bool" else int(kind.lstrip("fpint"))


def llvm_type(kind: str, lanes: int) -> Any:
    return ir.VectorType(TYPES[kind], lanes) if lanes else TYPES[kind]


def mangled(kind: str, lanes: int) -> str:
    return f"v{lanes}" * bool(lanes) + f"{kind[0].replace('b', 'i')}{bits_of(kind)}"


def intrinsic(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    module, signature = builder.module, ir.FunctionType(result, [each.type for each in arguments])
    return builder.call(module.globals.get(name) or ir.Function(module, signature, name), arguments)


def constant(builder: Any, number: Any, kind: str, lanes: int = 0) -> Value:
    """`number` is one for all lanes, or a sequence."""
    convert, element = float if kind.startswith("fp") else int, TYPES[kind]
    if not lanes:
        return Value(builder, ir.Constant(element, convert(number)))
    numbers = number if isinstance(number, Sequence) else [number] * lanes
    return Value(builder, ir.Constant(llvm_type(kind, lanes), [element(convert(each)) for each in numbers]))


def _binary(on_integers: str, on_floats: str = "", *, swapped: bool = False) -> Any:
    def operate(self: Value, other: Any) -> Value:
        operands = [each.code for each in self.coerce(other)][:: -1 if swapped else 1]
        return self.like(getattr(self.builder, on_floats if self.is_float else on_integers)(*operands))

    return operate


def _comparison(sign: str) -> Any:
    def compare(self: Value, other: Any) -> Value:
        on_floats = self.builder.fcmp_unordered if sign == "!=" else self.builder.fcmp_ordered
        method = on_floats if self.is_float else self.builder.icmp_signed
        return self.like(method(sign, *(each.code for each in self.coerce(other))))

    return compare


class Value:
    """`lanes` is 0 for a scalar. `//` and `%` are for numbers that are not negative."""

    def __init__(self, builder: Any, code: Any) -> None:
        self.builder, self.code = builder, code
        self.lanes: int = getattr(code.type, "count", 0)
        self.kind = _NAMES[str(code.type.element if self.lanes else code.type)]
        self.is_float = self.kind.startswith("fp")

    __add__ = __radd__ = _binary("add", "fadd")
    __mul__ = __rmul__ = _binary("mul", "fmul")
    __sub__, __rsub__ = _binary("sub", "fsub"), _binary("sub", "fsub", swapped=True)
    __truediv__, __floordiv__, __mod__ = _binary("sdiv", "fdiv"), _binary("udiv"), _binary("urem")
    __and__, __or__, __xor__ = _binary("and_"), _binary("or_"), _binary("xor")
    __lshift__, __rshift__ = _binary("shl"), _binary("ashr")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__, __ne__ = _comparison("=="), _comparison("!=")

    def __bool__(self) -> bool:
        raise TypeError("a kernel's value is known only at run time; use `when` or `where`")

    def __invert__(self) -> Value:
        return self ^ (1 if self.kind == "bool" else -1)

    def __abs__(self) -> Value:
        return self.apply("fabs") if self.is_float else (self < 0).where(0 - self, self)

    def __divmod__(self, other: Any) -> tuple[Value, Value]:
        return self // other, self % other

    def like(self, code: Any) -> Value:
        return Value(self.builder, code)

    def coerce(self, other: Any) -> tuple[Value, Value]:
        """With a number made a constant, and a scalar spread over the other's lanes."""
        if not isinstance(other, Value):
            return self, constant(self.builder, other, self.kind, self.lanes)
        return self.broadcast(other.lanes), other.broadcast(self.lanes)

    def broadcast(self, lanes: int) -> Value:
        if self.lanes or not lanes:
            return self
        single = self.builder.insert_element(llvm_type(self.kind, 1)(None), self.code, TYPES["int32"](0))
        return self.like(single).shuffle([0] * lanes)

    def shuffle(self, order: Sequence[int], other: Value | None = None) -> Value:
        """A shuffle. Lanes past this vector's are the other's."""
        mask = constant(self.builder, list(order), "int32", len(order)).code
        return self.like(
            self.builder.shuffle_vector(self.code, (self if other is None else other).code, mask)
        )

    def where(self, chosen: Any, otherwise: Any) -> Value:
        pair = chosen.coerce(otherwise) if isinstance(chosen, Value) else otherwise.coerce(chosen)[::-1]
        return self.like(self.builder.select(self.code, *(each.broadcast(self.lanes).code for each in pair)))

    def maximum(self, other: Any) -> Value:
        return (self > other).where(self, other)

    def minimum(self, other: Any) -> Value:
        return (self < other).where(self, other)

    def apply(self, function: str, *others: Any) -> Value:
        """One of LLVM's functions, such as "sqrt"."""
        operands = [self.code, *(self.coerce(other)[1].code for other in others)]
        name = f"llvm.{function}.{mangled(self.kind, self.lanes)}"
        return self.like(intrinsic(self.builder, name, self.code.type, *operands))

    def view(self, kind: str) -> Value:
        return self.like(self.builder.bitcast(self.code, llvm_type(kind, self.lanes)))

    def to(self, kind: str, *, unsigned: bool = False) -> Value:
        if kind == self.kind:
            return self
        wider = bits_of(kind) > bits_of(self.kind)
        if self.is_float:
            method = ("fpext" if wider else "fptrunc") if kind.startswith("fp") else "fptosi"
        elif kind.startswith("fp"):
            method = "sitofp"
        else:
            method = ("zext" if unsigned or self.kind == "bool" else "sext") if wider else "trunc"
        return self.like(getattr(self.builder, method)(self.code, llvm_type(kind, self.lanes)))


def concatenate(vectors: Sequence[Value]) -> Value:
    """A power of two of equal vectors, end to end."""
    if len(vectors) == 1:
        return vectors[0]
    low, high = concatenate(vectors[: len(vectors) // 2]), concatenate(vectors[len(vectors) // 2 :])
    return low.shuffle(range(2 * low.lanes), high)
