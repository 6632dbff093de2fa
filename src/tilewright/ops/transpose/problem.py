"""A transpose's options, the checked problem, and its simplest form: the fewest axes and largest words."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tilewright.core.arguments import as_shape
from tilewright.core.axes import Run, as_axes, by_source, merge_runs
from tilewright.core.dtypes import as_dtype
from tilewright.core.errors import ArgumentError, ArgumentTypeError, show
from tilewright.core.files import check_keys
from tilewright.core.op import Options
from tilewright.core.operands import Operands
from tilewright.core.problem import Problem
from tilewright.core.views import View

_ITEM_SIZES = (1, 2, 4, 8, 16)
_MAX_WORD_BYTES = 8


@dataclass(frozen=True, kw_only=True)
class TransposeOptions(Options):
    """The options of a transpose. `layouts`, a pair of strings of letters, takes the place of `perm`."""

    perm: Sequence[int] | None = None
    layouts: Sequence[str] | None = None


@dataclass(frozen=True)
class TransposeProblem(Problem):
    """A transpose of x into y, whose axis i is axis perm[i] of x."""

    accepts_strided_outputs = True

    perm: tuple[int, ...]

    @property
    def signature(self) -> dict[str, Any]:
        return {"word": self.in_words.word, "runs": self.in_words.runs}

    @property
    def fill(self) -> str:
        return "bits"

    @cached_property
    def in_words(self) -> WordTranspose:
        return self.in_words_up_to(_MAX_WORD_BYTES)

    def in_words_up_to(self, max_word: int) -> WordTranspose:
        """The transpose on the largest words, up to this many bytes, that stay whole and aligned."""
        x, y = self.input, self.output
        itemsize = x.dtype.itemsize
        pairs = zip(self.perm, y.strides, strict=True)
        axes = [Run(x.shape[axis], x.strides[axis] * itemsize, stride * itemsize) for axis, stride in pairs]
        byte_runs = merge_runs([Run(itemsize, 1, 1), *sorted(axes, key=lambda run: abs(run.target))])
        # Bytes that are neighbours in both arrays travel together, whatever their type.
        if not byte_runs or (byte_runs[0].source, byte_runs[0].target) != (1, 1):
            return WordTranspose(self, 1, byte_runs or (Run(1, 1, 1),))
        together, *others = byte_runs
        strides = [stride for run in others for stride in (run.source, run.target)]
        word = math.gcd(_MAX_WORD_BYTES, max_word, x.alignment, y.alignment, together.extent, *strides)
        runs = [Run(run.extent, run.source // word, run.target // word) for run in others]
        return WordTranspose(
            self, word, merge_runs([Run(together.extent // word, 1, 1), *runs]) or (Run(1, 1, 1),)
        )


@dataclass(frozen=True)
class WordTranspose:
    """A transpose on words of `word` bytes. `runs` are its merged axes, the result's fastest first."""

    problem: TransposeProblem
    word: int
    runs: tuple[Run, ...]

    @property
    def count(self) -> int:
        """The number of words."""
        return self.problem.input.nbytes // self.word

    @property
    def read_run(self) -> Run:
        """The axis along which the input's words lie closest together."""
        return by_source(self.runs)[0]

    @property
    def write_run(self) -> Run:
        """The axis along which the result's words lie closest together."""
        return self.runs[0]

    @property
    def keeps_last_axis(self) -> bool:
        """Whether both arrays have the same fastest axis."""
        return self.read_run == self.write_run

    def load_limit(self, *counts: int) -> int:
        """The most words per aligned load, where that number must divide each of `counts`."""
        return math.gcd(self.problem.input.alignment // self.word, *counts)

    def store_limit(self, *counts: int) -> int:
        """The same for a store."""
        return math.gcd(self.problem.output.alignment // self.word, *counts)

    @property
    def load_vector(self) -> int:
        """The most words that one load can take along `read_run`."""
        along = self.read_run
        others = (run.source for run in self.runs if run != along)
        return self.load_limit(along.extent, *others) if along.source == 1 else 1

    @property
    def store_vector(self) -> int:
        """The most words that one store can take along `write_run`."""
        along, *others = self.runs
        return self.store_limit(along.extent, *(run.target for run in others)) if along.target == 1 else 1


def _read_layouts(src: Any, dst: Any, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The permutation that takes the layout `src` to `dst`."""
    for name, letters in (("src", src), ("dst", dst)):
        if not isinstance(letters, str):
            raise ArgumentTypeError(f"{name}={show(letters)} is not a string; pass letters such as 'NCHW'")
        are_letters = not letters or (letters.isascii() and letters.isalpha())
        if not are_letters or len(set(letters.upper())) != len(letters):
            raise ArgumentError(
                f"{name}={show(letters)} is not a layout; give each axis its own letter, as in 'NCHW'"
            )
    if len(src) != len(shape):
        raise ArgumentError(f"src={src!r} names {len(src)} axes but x has shape {shape}; name each axis")
    if sorted(src.upper()) != sorted(dst.upper()):
        raise ArgumentError(
            f"dst={dst!r} and src={src!r} have different letters; use the same in another order"
        )
    return tuple(src.upper().index(letter) for letter in dst.upper())


def describe(inputs: Operands, options: TransposeOptions) -> TransposeProblem:
    """Check a call's options against its input."""
    x = inputs["x"]
    perm, layouts = options.perm, options.layouts
    if x.dtype.itemsize not in _ITEM_SIZES:
        raise ArgumentTypeError(
            f"x has dtype {x.dtype}, of {x.dtype.itemsize} bytes; use a type of 1, 2, 4, 8 or 16 bytes"
        )
    rank = len(x.shape)
    if layouts:
        perm = _read_layouts(layouts[0], layouts[1], x.shape)
    axes = as_axes("perm", range(rank)[::-1] if perm is None else perm, x.shape)
    if len(axes) != rank:
        raise ArgumentError(
            f"perm={show(perm)} has {len(axes)} entries but x has shape {x.shape}; name each axis"
        )
    return TransposeProblem(inputs, Operands(y=View.dense([x.shape[axis] for axis in axes], x.dtype)), axes)


def read_workload(entry: Any) -> tuple[Operands, TransposeOptions]:
    check_keys(entry, ("dtype", "shape", "perm"))
    x = View.dense(as_shape("shape", entry["shape"]), as_dtype("dtype", entry["dtype"]))
    return Operands(x=x), TransposeOptions(perm=entry["perm"])
