"""The names that CK's merged pooling engine gives to a tile's traits, make target and launcher."""

from __future__ import annotations

import re

from tilewright.core.instance import Instance
from tilewright.ops.pool.gpu.ck_tile import CkTile

PREFIX = "pooling"
_NAME = rf"{PREFIX}_(\w+)_([a-z]+)_(true|false)_(true|false)_([0-9])d_([0-9x_]+)"


def merged_traits(tile: CkTile) -> str:
    """The op, indices, NaN mode and rank, as in max_true_false_2d."""
    return f"{tile.reduce_op}_{tile.output_index}_{tile.propagate_nan}_{tile.pool_dim}d".lower()


def merged_name(instance: Instance) -> str | None:
    """The launcher's name after "benchmark_". Only a tile with traits and a warp tile has one."""
    if isinstance(instance, CkTile) and instance.dtype and instance.warp_tile_m:
        return f"{PREFIX}_{instance.dtype}_{merged_traits(instance)}_{instance.tile_name}"
    return None


def from_merged_name(name: str) -> CkTile | None:
    """The tile with this `merged_name`, or None if the name has another form."""
    match = re.fullmatch(_NAME, name, re.ASCII)
    if match is None:
        return None
    dtype, op, output_index, propagate_nan, rank, tile = match.groups()
    index = "idx" if output_index == "true" else "noidx"
    nan = "nan" if propagate_nan == "true" else "nonan"
    found = CkTile.parse(f"pool_{dtype}_{rank}d_{op}_{index}_{nan}_{tile}")
    return found if found and merged_name(found) == name else None
