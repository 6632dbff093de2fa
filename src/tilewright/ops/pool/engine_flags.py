"""Pooling's flags for `list`, `build` and `sweep`, and its names in their output. They follow CK's."""

from __future__ import annotations

import itertools
import math
from argparse import Namespace
from collections.abc import Iterator, Sequence
from typing import ClassVar

from tilewright.cli_base.flags import integer, integers
from tilewright.cli_base.op_cli import Flags, OpCli
from tilewright.core.errors import ArgumentError
from tilewright.core.instance import Instance
from tilewright.core.op import Entry
from tilewright.engine.config import MAX_PAIRS
from tilewright.engine.workloads import Workload
from tilewright.ops.pool.gpu.ck_tile import CkTile
from tilewright.ops.pool.merged_names import PREFIX, merged_name, merged_traits

_DEFAULT_SIZE = (2, 30, 30, 30, 32)
_SIZES = {"nargs": "+", "type": integers(1)}


def _rank_of(instance: Instance) -> int | None:
    """The number of spatial axes that an instance is limited to, if it is."""
    return instance.pool_dim if isinstance(instance, CkTile) else None


def _per_axis(numbers: Sequence[int], rank: int) -> list[int]:
    return list(numbers) * rank if len(numbers) == 1 else list(numbers[-rank:])


def _trait_spellings(tile: CkTile) -> list[str]:
    """The ways to write a tile's traits. The list file has the first."""
    traits = f"{tile.output_index}_{tile.propagate_nan}_{tile.pool_dim}"
    if tile.warp_tile_m:
        return [merged_traits(tile), f"{tile.reduce_op}_{traits}"]  # older list files have the second
    return [traits]


class RankFilter(OpCli):
    """The --pool_dim flag, which pooling shares with its gradient and with unpooling."""

    filter_flags: ClassVar[Flags] = {
        "--pool_dim": {
            "type": integer(1, 3),
            "help": "only instances and problems with this many spatial axes",
        }
    }

    def keeps_instance(self, flags: Namespace, instance: Instance) -> bool:
        return flags.pool_dim is None or _rank_of(instance) in (None, flags.pool_dim)

    def keeps_problem(self, flags: Namespace, entry: Entry) -> bool:
        return flags.pool_dim in (None, len(entry["spatial"]))

    def make_groups(self, workload: Workload) -> Iterator[str]:
        yield f"{workload.op.name}{len(workload.entry['spatial'])}d"


class PoolCli(RankFilter):
    """The flags of CK's pooling builder and sweep, its list file, and the merged engine's names."""

    alias = PREFIX
    filter_flags: ClassVar[Flags] = {
        **RankFilter.filter_flags,
        "--tile_config": {"metavar": "TILE", "help": "only this pooling tile: a list line's second field"},
        "--block_config": {"metavar": "TILE", "help": "the first engine's name for --tile_config"},
        "--trait_combo": {"metavar": "TRAITS", "help": "only these traits: a list line's third field"},
    }
    problem_flags: ClassVar[Flags] = {
        "--problem-sizes": {
            **_SIZES,
            "metavar": "N,D,H,W,C",
            "help": "for pooling (default: the config's problems)",
        },
        "--window-sizes": {**_SIZES, "metavar": "Z,Y,X", "help": "or one number for every axis (default: 2)"},
        "--stride-sizes": {**_SIZES, "metavar": "Z,Y,X", "help": "(default: 2)"},
    }

    def keeps_instance(self, flags: Namespace, instance: Instance) -> bool:
        if not super().keeps_instance(flags, instance):
            return False
        tiles = {flags.tile_config, flags.block_config} - {None}
        if not isinstance(instance, CkTile):
            return not tiles and flags.trait_combo is None
        return tiles <= {instance.tile_name} and flags.trait_combo in (None, *_trait_spellings(instance))

    def problems(self, flags: Namespace, instances: Sequence[Instance]) -> list[Entry]:
        if not (flags.problem_sizes or flags.window_sizes or flags.stride_sizes):
            return []
        lists = (
            flags.problem_sizes or [_DEFAULT_SIZE],
            flags.window_sizes or [(2,)],
            flags.stride_sizes or [(2,)],
        )
        if (pairs := math.prod(map(len, lists)) * len(instances)) > MAX_PAIRS:
            raise ArgumentError(
                f"the sizes give {pairs:,} pairs of instance and problem; the limit is {MAX_PAIRS:,}"
            )
        ranks = [flags.pool_dim] if flags.pool_dim else sorted({_rank_of(each) or 3 for each in instances})
        problems: list[Entry] = []
        for size, window, stride in itertools.product(*lists):
            if len(size) not in (4, 5) or max(len(window), len(stride)) > 3:
                raise ArgumentError(
                    "a problem size is N,D,H,W,C or N,H,W,C; a window or a stride has 1 to 3 numbers"
                )
            for rank in [2] if len(size) == 4 else ranks:
                sizes = {"batch": size[0], "channels": size[-1], "spatial": list(size[-1 - rank : -1])}
                geometry = {"window": _per_axis(window, rank), "stride": _per_axis(stride, rank)}
                problems.append({"layout": "channels_last", **sizes, **geometry})
        return problems

    def list_line(self, instance: Instance) -> str:
        if not isinstance(instance, CkTile):
            return super().list_line(instance)
        return f"{instance.name}|{instance.tile_name}|{_trait_spellings(instance)[0]}"

    def alias_of(self, instance: Instance) -> str | None:
        return merged_name(instance)

    def dtype_name(self, instance: Instance, workload: Workload) -> str:
        if isinstance(instance, CkTile) and instance.dtype:
            return instance.dtype  # CK's own spelling, such as fp8
        return super().dtype_name(instance, workload)


RANK_FILTER = RankFilter()
