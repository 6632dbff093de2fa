"""A transpose request, checked, and reduced to as few and as wide elements as it allows."""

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
        return {"word": self.moves.word, "runs": self.moves.runs}

    @property
    def fill(self) -> str:
        return "bits"

    @cached_property
    def moves(self) -> Moves:
        return self.moves_up_to(_MAX_WORD_BYTES)

    def moves_up_to(self, widest_word: int) -> Moves:
        x, y = self.input, self.output
        size = x.dtype.itemsize
        pairs = zip(self.perm, y.strides, strict=True)
        axes = [Run(x.shape[axis], x.strides[axis] * size, step * size) for axis, step in pairs]
        runs = merge_runs([Run(size, 1, 1), *sorted(axes, key=lambda run: abs(run.target))])
        # Bytes that stay together travel together, whatever their type.
        together = runs[0].extent if runs and runs[0].source == runs[0].target == 1 else 1
        others = [step for run in runs[together > 1 :] for step in run[1:]]
        word = math.gcd(_MAX_WORD_BYTES, widest_word, x.alignment, y.alignment, together, *others)
        words = [Run(run.extent, run.source // word, run.target // word) for run in runs]
        if word > 1:
            words[0] = Run(together // word, 1, 1)
        return Moves(self, word, merge_runs(words) or (Run(1, 1, 1),))


@dataclass(frozen=True)
class Moves:
    """The same transpose on words of `word` bytes. `runs` are in the result's order, fastest first."""

    problem: TransposeProblem
    word: int
    runs: tuple[Run, ...]

    @property
    def count(self) -> int:
        return self.problem.input.nbytes // self.word

    @property
    def read_run(self) -> Run:
        """The axis along which the input's words lie closest together."""
        return by_source(self.runs)[0]

    @property
    def keeps_last_axis(self) -> bool:
        return self.read_run == self.runs[0]

    def load_limit(self, *counts: int) -> int:
        """The most words per aligned load, where that number must divide each of `counts`."""
        return math.gcd(self.problem.input.alignment // self.word, *counts)

    def store_limit(self, *counts: int) -> int:
        return math.gcd(self.problem.output.alignment // self.word, *counts)

    @property
    def load_vector(self) -> int:
        """The most words that one load can take along `read_run`."""
        along = self.read_run
        others = (run.source for run in self.runs if run != along)
        return self.load_limit(along.extent, *others) if along.source == 1 else 1

    @property
    def store_vector(self) -> int:
        """The most words that one store can take along the result's fastest axis."""
        along, *others = self.runs
        return self.store_limit(along.extent, *(run.target for run in others)) if along.target == 1 else 1


def _read_layouts(src: Any, dst: Any, shape: tuple[int, ...]) -> tuple[int, ...]:
    for name, letters in (("src", src), ("dst", dst)):
        if not isinstance(letters, str):
            raise ArgumentTypeError(f"{name}={show(letters)} is not a string; pass letters such as 'NCHW'")
        if (letters and not (letters.isascii() and letters.isalpha())) or len(set(letters.upper())) != len(
            letters
        ):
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
    x, perm, layouts = inputs["x"], options.perm, options.layouts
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
