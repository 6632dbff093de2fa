"""The variant that follows Composable Kernel's tiles, names and rules."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from tilewright.backends.gpu.shared_memory import exchange_objections
from tilewright.core.device import Device
from tilewright.core.dtypes import DTYPES, FP8_E4M3_FNUZ, FP8_E5M2_FNUZ, DType, as_dtype
from tilewright.core.instance import Instance, knob
from tilewright.core.integers import ceil_div, powers_of_two
from tilewright.core.program import Divider, GpuLaunch, Pointer, Program, Scalar, Static
from tilewright.core.views import VECTOR_BYTES
from tilewright.ops.pool.gpu.arguments import Geometry, LaneDividers
from tilewright.ops.pool.gpu.reducer import GpuWindowReducer
from tilewright.ops.pool.problem import POOL_OPS, PoolProblem

_SIZES = powers_of_two(1 << 14)
_DTYPE_NAMES = (*DTYPES, "fp8", "bf8")
_FNUZ_ON_GFX94 = {"fp8": FP8_E4M3_FNUZ, "bf8": FP8_E5M2_FNUZ}
_MAX_TILE = 1 << 16

_TILES = (
    r"(?P<block_m>\d{1,9})x(?P<block_n>\d{1,9})_(?P<warp_m>\d{1,9})x(?P<warp_n>\d{1,9})_"
    r"(?:(?P<warp_tile_m>\d{1,9})x(?P<warp_tile_n>\d{1,9})_)?"
    r"(?P<thread_tile_m>\d{1,9})x(?P<thread_tile_n>\d{1,9})"
)
_TRAITS = (
    r"pool(?P<pool_dim>\d)d_(?P<dtype>\w+)_(?P<reduce_op>[a-z]+)_(?P<output_index>True|False)_"
    r"(?P<propagate_nan>True|False)_",
    r"pool_(?P<dtype>\w+)_(?P<pool_dim>\d)d_(?P<reduce_op>[a-z]+)_(?P<output_index>idx|noidx)_"
    r"(?P<propagate_nan>nan|nonan)_",
    r"pool_tile_",
)
_FLAG_SPELLINGS = {"True": True, "idx": True, "nan": True, "False": False, "noidx": False, "nonan": False}


class TapDividers(NamedTuple):
    """The window at run time: its tap count, and dividers for its width and height."""

    count: Any
    w: Any
    h: Any


@dataclass(frozen=True)
class CkBlock:
    """The compile-time extents of a program's block and of a thread's tile."""

    m: int
    n: int
    thread_m: int
    thread_n: int


@dataclass(frozen=True)
class CkTile(Instance[PoolProblem]):
    """CK's pooling tile. M is every output, channels fastest, and N is the window's taps.

    The geometry is not compiled in. The five traits, from `dtype` to `pool_dim`, are all set (CK's names)
    or all None (any problem). With a warp tile, the name follows CK's schema B.
    """

    variant = "tile"
    writes_strided = True

    block_m: int = knob(128, _SIZES)
    block_n: int = knob(1, _SIZES)
    warp_m: int = knob(1, _SIZES)
    warp_n: int = knob(1, _SIZES)
    thread_tile_m: int = knob(2, _SIZES)
    thread_tile_n: int = knob(1, _SIZES)
    warp_tile_m: int | None = knob(None, (None, *_SIZES))
    warp_tile_n: int | None = knob(None, (None, *_SIZES))
    dtype: str | None = knob(None, (None, *_DTYPE_NAMES))
    reduce_op: str | None = knob(None, (None, *POOL_OPS))
    output_index: bool | None = knob(None, (None, False, True))
    propagate_nan: bool | None = knob(None, (None, False, True))
    pool_dim: int | None = knob(None, (None, 1, 2, 3))
    k_block_per_cu: int = knob(1, range(1, 33))  # as in CK, no name shows it

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_all_or_none("warp_tile_m", "warp_tile_n")
        self.require_all_or_none("dtype", "reduce_op", "output_index", "propagate_nan", "pool_dim")

    @property
    def tile_name(self) -> str:
        warp_tile = f"{self.warp_tile_m}x{self.warp_tile_n}_" if self.warp_tile_m else ""
        block = f"{self.block_m}x{self.block_n}"
        warps = f"{self.warp_m}x{self.warp_n}"
        return f"{block}_{warps}_{warp_tile}{self.thread_tile_m}x{self.thread_tile_n}"

    @property
    def name(self) -> str:
        if self.dtype is None:
            return f"pool_tile_{self.tile_name}"
        if self.warp_tile_m is None:
            traits = f"{self.reduce_op}_{self.output_index}_{self.propagate_nan}"
            return f"pool{self.pool_dim}d_{self.dtype}_{traits}_{self.tile_name}"
        index = "idx" if self.output_index else "noidx"
        nan = "nan" if self.propagate_nan else "nonan"
        return f"pool_{self.dtype}_{self.pool_dim}d_{self.reduce_op}_{index}_{nan}_{self.tile_name}"

    @classmethod
    def parse(cls, name: str) -> Self | None:
        for traits in _TRAITS:
            if match := re.fullmatch(traits + _TILES, name, re.ASCII):
                words = {key: word for key, word in match.groupdict().items() if word}
                knobs: dict[str, Any] = {
                    k: int(w) if w.isdigit() else _FLAG_SPELLINGS.get(w, w) for k, w in words.items()
                }
                instance = cls(**knobs)
                return instance if instance.name == name else None
        return None

    @classmethod
    def stock(cls) -> Iterable[Self]:
        spread = itertools.product((128, 256), (1, 2), (1, 2, 4))
        along_m = [cls(block, 1, warps, 1, thread, 1) for block, warps, thread in spread]
        return (*along_m, cls(32, 8, 1, 4, 1, 1), cls(2, 1024, 2, 2, 1, 8))

    def element_type(self, device: Device) -> DType | None:
        """The type that the name's dtype means on this device."""
        if self.dtype in _FNUZ_ON_GFX94 and device.arch.startswith("gfx94"):
            return _FNUZ_ON_GFX94[self.dtype]
        return None if self.dtype is None else as_dtype("dtype", self.dtype)

    @property
    def sample_problem(self) -> Mapping[str, Any] | None:
        sizes = {"batch": 2, "channels": 32, "spatial": [30] * (self.pool_dim or 0)}
        return {"layout": "channels_last", **sizes, "window": 2} if self.pool_dim else None

    def complete(self, entry: Mapping[str, Any], device: Device) -> Mapping[str, Any] | None:
        if not (dtype := self.element_type(device)):
            return entry
        fixed = {"op": self.reduce_op, "indices": self.output_index, "propagate_nan": self.propagate_nan}
        if self.reduce_op == "avg":  # either NaN mode gives the same average
            del fixed["propagate_nan"]
        agrees = (
            len(entry["spatial"]) == self.pool_dim and as_dtype("dtype", entry.get("dtype", dtype)) is dtype
        )
        if not agrees or any(entry.get(key, value) != value for key, value in fixed.items()):
            return None
        return {**entry, **fixed, "dtype": dtype.name}

    def tile_objections(self, itemsize: int, warp_size: int) -> Iterable[str]:
        """The rules of CK's that this tile breaks."""
        if self.warp_tile_m is None and (self.block_m % self.warp_m or self.block_n % self.warp_n):
            yield "the warps do not divide the block"
        tile_m = self.warp_tile_m or self.block_m // self.warp_m
        tile_n = self.warp_tile_n or self.block_n // self.warp_n
        if tile_m % self.thread_tile_m or tile_n % self.thread_tile_n:
            yield "the thread tile does not divide the warp tile"
        threads_m, threads_n = tile_m // self.thread_tile_m, tile_n // self.thread_tile_n
        threads = threads_m * threads_n
        if threads % warp_size:
            yield f"a warp tile has {threads} threads, which is not a multiple of the warp size, {warp_size}"
        if self.warp_m * self.warp_n * warp_size > 1024:
            yield "the block has more than 1024 threads"
        if self.k_block_per_cu * self.warp_m * self.warp_n * warp_size > 2048:
            yield f"k_block_per_cu = {self.k_block_per_cu} blocks exceed a compute unit's 2048 threads"
        if self.thread_tile_m * itemsize > VECTOR_BYTES:
            yield f"thread_tile_m elements are more than {VECTOR_BYTES} bytes"
        if self.warp_tile_m is None and threads > 256:
            yield f"a warp tile has {threads} threads, and the limit is 256"
        if self.warp_tile_m is not None:
            scale = threads // warp_size
            scale_m, scale_n = (scale, 1) if threads_m > threads_n else (1, scale)
            left_over_m = (self.block_m * scale_m) % (self.warp_m * tile_m)
            left_over_n = (self.block_n * scale_n) % (self.warp_n * tile_n)
            if left_over_m or left_over_n:
                yield "warps x warp tile does not divide the block"
        if self.block_m * self.block_n > _MAX_TILE:
            yield f"the block has more than {_MAX_TILE} elements"

    def objections(self, problem: PoolProblem, device: Device) -> Iterable[str]:
        if self.reduce_op == "avg" and self.output_index:
            yield "an average has no indices"
        yield from self.tile_objections(problem.input.dtype.itemsize, device.warp_size)
        ranks_floats = not problem.adds and problem.input.dtype.is_float
        for trait, ours, asked in (
            ("dtype", self.element_type(device), problem.input.dtype),
            ("op", self.reduce_op, problem.op),
            ("spatial rank", self.pool_dim, len(problem.axes)),
            ("return_indices", self.output_index, problem.indexed),
            ("propagate_nan", self.propagate_nan if ranks_floats else None, problem.propagate_nan),
        ):
            if ours is not None and ours != asked:
                yield f"its {trait} is {ours}, and the call's is {asked}"
        lanes = (self.block_m // self.thread_tile_m) * (self.block_n // self.thread_tile_n)
        types = GpuWindowReducer.of(problem, device, fixed_window=False).part_types
        yield from exchange_objections(lanes, self.thread_tile_m, types, self.warp_m * self.warp_n, device)

    def lower(self, problem: PoolProblem, device: Device) -> Program:
        geometry = Geometry.of(problem)
        vector = self.thread_tile_m
        outputs = problem.output.size
        index_alignment = min(VECTOR_BYTES, vector * problem.outputs[-1].dtype.itemsize)
        aligned = vector <= geometry.max_channel_vector() and index_alignment <= problem.outputs[-1].alignment
        vectorized = aligned and not geometry.has_64bit_offsets(outputs)
        used_vector = vector if vectorized else 1
        depth, height, width = geometry.axes
        views = [(name, problem.operands[name]) for name in ("x", "y", problem.index_buffer)]
        # Only the vectorized path relies on this alignment, so one binary serves every pointer.
        x, y, indices = (
            Pointer(buffer, view.dtype.storage, min(VECTOR_BYTES, vector * view.dtype.itemsize))
            for buffer, view in views
        )
        arguments = {
            **geometry.buffers(used_vector, used_vector),
            "x": x,
            "y": y,
            "indices": indices,
            "params": geometry.params(fixed_window=False),
            "dividers": LaneDividers.of(
                1, problem.channels // used_vector, width.out, height.out, depth.out, 1
            ),
            "taps": TapDividers(
                Scalar(problem.taps, "int32"), Divider.of(width.window), Divider.of(height.window)
            ),
            "vectorized": Scalar(int(vectorized), "int32"),
            "REDUCER": Static(GpuWindowReducer.of(problem, device, fixed_window=False)),
            "BLOCK": Static(CkBlock(self.block_m, self.block_n, vector, self.thread_tile_n)),
        }
        kernel = "tilewright.ops.pool.gpu.ck_tile_kernel:pool_tile"
        warps = self.warp_m * self.warp_n
        programs = ceil_div(outputs, self.block_m)
        return Program(
            (GpuLaunch(kernel, programs, warps, arguments, wide=True, resident=self.k_block_per_cu),)
        )
