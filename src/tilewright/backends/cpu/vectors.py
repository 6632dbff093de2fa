"""Scalars and SIMD vectors for CPU kernels. Each operator emits an LLVM instruction.

The vectors are LLVM's own, of any length, so the same kernel serves AVX-512, AVX2 and NEON. A vector's
elements are its lanes. A `kind` is the name of an element type, as in `core.dtypes`.

LLVM's integers have no sign, so a `Value` remembers whether its kind is unsigned. That decides how it
compares, divides, shifts right, widens and converts to and from floats. An operator's result has the kind of
its left operand.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from llvmlite import ir

TYPES = {"fp16": ir.HalfType(), "fp32": ir.FloatType(), "fp64": ir.DoubleType(), "bool": ir.IntType(1)}
TYPES |= {f"int{bits}": ir.IntType(bits) for bits in (8, 16, 32, 64)}
_NAMES = {str(kind): name for name, kind in TYPES.items()}
TYPES |= {f"uint{bits}": ir.IntType(bits) for bits in (8, 16, 32, 64)}


def bits_of(kind: str) -> int:
    return 1 if kind == "bool" else int(kind.lstrip("fpuint"))


def llvm_type(kind: str, lanes: int) -> Any:
    return ir.VectorType(TYPES[kind], lanes) if lanes else TYPES[kind]


def mangled(kind: str, lanes: int) -> str:
    """A type as the names of LLVM's intrinsics spell it, such as "v8f32"."""
    letter = "f" if kind.startswith("fp") else "i"
    element = f"{letter}{bits_of(kind)}"
    return f"v{lanes}{element}" if lanes else element


def intrinsic(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Emit a call of an LLVM intrinsic or a C function, whose return type is `result`."""
    module = builder.module
    signature = ir.FunctionType(result, [each.type for each in arguments])
    return builder.call(module.globals.get(name) or ir.Function(module, signature, name), arguments)


def constant(builder: Any, number: Any, kind: str, lanes: int = 0) -> Value:
    """A constant scalar or vector. `number` is one value for all lanes, or a sequence with one for each."""
    convert = float if kind.startswith("fp") else int
    element = TYPES[kind]
    if not lanes:
        return Value(builder, ir.Constant(element, convert(number)), kind)
    numbers = number if isinstance(number, Sequence) else [number] * lanes
    elements = [element(convert(each)) for each in numbers]
    return Value(builder, ir.Constant(llvm_type(kind, lanes), elements), kind)


def _binary(on_integers: str, on_floats: str = "", on_unsigned: str = "", *, swapped: bool = False) -> Any:
    def operate(self: Value, other: Any) -> Value:
        operands = [each.code for each in self.coerce(other)]
        if swapped:
            operands.reverse()
        method = on_floats if self.is_float else on_integers
        if self.is_unsigned:
            method = on_unsigned or on_integers
        return self.like(getattr(self.builder, method)(*operands))

    return operate


def _comparison(sign: str) -> Any:
    def compare(self: Value, other: Any) -> Value:
        on_floats = self.builder.fcmp_unordered if sign == "!=" else self.builder.fcmp_ordered
        on_integers = self.builder.icmp_unsigned if self.is_unsigned else self.builder.icmp_signed
        method = on_floats if self.is_float else on_integers
        return self.like(method(sign, *(each.code for each in self.coerce(other))))

    return compare


class Value:
    """A scalar or a vector that a kernel computes at run time. `code` is its LLVM value.

    `lanes` is 0 for a scalar. `//` and `%` are unsigned, so their operands must not be negative.
    Without a `kind`, an integer is signed.
    """

    def __init__(self, builder: Any, code: Any, kind: str = "") -> None:
        self.builder, self.code = builder, code
        self.lanes: int = getattr(code.type, "count", 0)
        self.kind = kind or _NAMES[str(code.type.element if self.lanes else code.type)]
        self.is_float = self.kind.startswith("fp")
        self.is_unsigned = self.kind.startswith("uint")

    __add__ = __radd__ = _binary("add", "fadd")
    __mul__ = __rmul__ = _binary("mul", "fmul")
    __sub__ = _binary("sub", "fsub")
    __rsub__ = _binary("sub", "fsub", swapped=True)
    __truediv__ = _binary("sdiv", "fdiv", "udiv")
    __floordiv__ = _binary("udiv")
    __mod__ = _binary("urem")
    __and__ = _binary("and_")
    __or__ = _binary("or_")
    __xor__ = _binary("xor")
    __lshift__ = _binary("shl")
    __rshift__ = _binary("ashr", on_unsigned="lshr")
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
        """Wrap another LLVM value of the same kernel. With the same type of element, it has this kind."""
        is_alike = getattr(code.type, "element", code.type) == TYPES[self.kind]
        return Value(self.builder, code, self.kind if is_alike else "")

    def coerce(self, other: Any) -> tuple[Value, Value]:
        """This value and `other` as operands of one shape. Numbers become constants, and scalars vectors."""
        if not isinstance(other, Value):
            return self, constant(self.builder, other, self.kind, self.lanes)
        return self.broadcast(other.lanes), other.broadcast(self.lanes)

    def broadcast(self, lanes: int) -> Value:
        """A scalar repeated in each of `lanes`. A vector is returned as it is."""
        if self.lanes or not lanes:
            return self
        single = self.builder.insert_element(llvm_type(self.kind, 1)(None), self.code, TYPES["int32"](0))
        return self.like(single).shuffle([0] * lanes)

    def shuffle(self, order: Sequence[int], other: Value | None = None) -> Value:
        """The lanes that `order` names. The lanes of `other` are numbered after this vector's."""
        mask = constant(self.builder, list(order), "int32", len(order)).code
        return self.like(
            self.builder.shuffle_vector(self.code, (self if other is None else other).code, mask)
        )

    def largest_lane(self) -> Value:
        """The largest element of a vector of integers."""
        name = f"llvm.vector.reduce.smax.{mangled(self.kind, self.lanes)}"
        return self.like(intrinsic(self.builder, name, TYPES[self.kind], self.code))

    def where(self, chosen: Any, otherwise: Any) -> Value:
        """`chosen` where this condition holds, else `otherwise`. One of them may be a Python number."""
        if isinstance(chosen, Value):
            chosen, otherwise = chosen.coerce(otherwise)
        else:
            otherwise, chosen = otherwise.coerce(chosen)
        operands = [each.broadcast(self.lanes).code for each in (chosen, otherwise)]
        return chosen.like(self.builder.select(self.code, *operands))

    def maximum(self, other: Any) -> Value:
        return (self > other).where(self, other)

    def minimum(self, other: Any) -> Value:
        return (self < other).where(self, other)

    def apply(self, function: str, *others: Any) -> Value:
        """Call one of LLVM's elementwise intrinsics, such as "sqrt"."""
        operands = [self.code, *(self.coerce(other)[1].code for other in others)]
        name = f"llvm.{function}.{mangled(self.kind, self.lanes)}"
        return self.like(intrinsic(self.builder, name, self.code.type, *operands))

    def view(self, kind: str) -> Value:
        """The same bits as another type of the same size."""
        return Value(self.builder, self.builder.bitcast(self.code, llvm_type(kind, self.lanes)), kind)

    def to(self, kind: str, *, unsigned: bool = False) -> Value:
        """Convert to another type. With `unsigned`, a signed integer's bits are read as unsigned."""
        if TYPES[kind] == TYPES[self.kind]:
            return Value(self.builder, self.code, kind)
        unsigned = unsigned or self.is_unsigned
        wider = bits_of(kind) > bits_of(self.kind)
        if self.is_float and kind.startswith("fp"):
            method = "fpext" if wider else "fptrunc"
        elif self.is_float:
            method = "fptoui" if kind.startswith("uint") else "fptosi"
        elif kind.startswith("fp"):
            method = "uitofp" if unsigned else "sitofp"
        elif wider:
            method = "zext" if unsigned or self.kind == "bool" else "sext"
        else:
            method = "trunc"
        return Value(
            self.builder, getattr(self.builder, method)(self.code, llvm_type(kind, self.lanes)), kind
        )


def concatenate(vectors: Sequence[Value]) -> Value:
    """Vectors of one length, end to end. Their number is a power of two."""
    if len(vectors) == 1:
        return vectors[0]
    low, high = concatenate(vectors[: len(vectors) // 2]), concatenate(vectors[len(vectors) // 2 :])
    return low.shuffle(range(2 * low.lanes), high)
