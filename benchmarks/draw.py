"""Print a seeded suite of realistic problems, for `tilewright bench` and `tilewright tune`.

Heuristics are fitted on one seed and judged on another.
"""

import argparse
import json
import math
import random
from typing import Any

from tilewright import TilewrightError
from tilewright.core.dtypes import DTYPES
from tilewright.engine.workloads import make_workload
from tilewright.ops import OPS

Entry = dict[str, Any]

# Each as often as it is listed: (window, stride, padding)
WINDOWS = [(2, 2, 0)] * 4 + [(3, 2, 1), (3, 1, 1)] * 3 + [(3, 2, 0), (2, 1, 0), (4, 4, 0), (5, 3, 0)]
WIDE_WINDOWS = [(5, 1, 2), (7, 1, 3), (9, 1, 4), (13, 1, 6), (8, 8, 0)]
REDUCTIONS = ["sum", "avg"] * 3 + ["max", "argmax"] * 2 + ["min", "absmax", "norm2", "logsumexp"]


class Draw(random.Random):
    def between(self, lowest: int, highest: int) -> int:
        """Each doubling is as likely as the next."""
        return round(math.exp(self.uniform(math.log(lowest), math.log(highest))))

    def extent(self, lowest: int, highest: int) -> int:
        """Half are round numbers, as in most models."""
        number = self.between(lowest, highest)
        unit = 1 << max(0, number.bit_length() - 3)
        return number // unit * unit if self.random() < 0.5 else number

    def images(self) -> tuple[int, int, list[int]]:
        rank = self.choice([1, 2, 2, 2, 2, 3])
        side = self.extent(*[(64, 48_000), (7, 1024), (4, 128)][rank - 1])
        spatial = [self.choice([side, side, self.between(side // 2, 2 * side)]) for _ in range(rank)]
        return self.extent(1, 256), self.choice([3, *[self.extent(1, 2048)] * 7]), spatial

    def pool(self) -> Entry:
        batch, channels, spatial = self.images()
        window, stride, padding = self.choice(WINDOWS + WIDE_WINDOWS * (len(spatial) < 3))
        entry = {"op": self.choice(["max", "max", "avg"]), "batch": batch, "channels": channels}
        entry |= {"spatial": spatial, "layout": self.choice(["channels_first", "channels_last"])}
        if self.random() < 0.1:
            return entry | {"output_size": self.choice([1, 1, 3, 7])}
        indices = entry["op"] == "max" and self.random() < 0.25
        return entry | {"window": window, "stride": stride, "padding": padding, "indices": indices}

    def tensor(self) -> list[int]:
        batch, channels, spatial = self.images()
        others = [self.extent(2, 16_384) for _ in range(self.choice([2, 2, 3, 4]))]
        return self.choice([[batch, channels, *spatial], [batch, *spatial, channels], others])

    def transpose(self) -> Entry:
        shape = self.tensor()
        axes = list(range(len(shape)))
        perms = [[0, *axes[2:], 1], [0, axes[-1], *axes[1:-1]], self.sample(axes, len(axes)), axes[::-1]]
        return {"shape": shape, "perm": self.choice([each for each in perms if each != axes])}

    def reduce(self) -> Entry:
        shape, op = self.tensor(), self.choice(REDUCTIONS)
        axes = list(range(len(shape)))
        single = [[0], [1], axes[-1:], axes[-1:]]
        several = [axes, axes[:-1], axes[2:] or axes, [0, *axes[2:]]]
        return {"op": op, "shape": shape, "dims": self.choice(single + several * (op != "argmax"))}


def suite(
    seed: int, count: int, least_bytes: float, most_bytes: float, dtypes: list[str], gradient: bool
) -> list[Entry]:
    draw, entries = Draw(seed), list[Entry]()
    for _ in range(10_000 * count):
        family = "pool" if gradient else ("pool", "pool", "transpose", "reduce")[len(entries) % 4]
        entry = {"name": f"{family}/{seed}-{len(entries)}", "family": family, "dtype": draw.choice(dtypes)}
        entry |= getattr(draw, family)() | ({"gradient": True} if gradient else {})
        try:
            nbytes = make_workload(OPS[family], entry).problem.input.nbytes
        except TilewrightError:  # such as the norm of integers
            continue
        if least_bytes <= nbytes <= most_bytes:
            entries.append(entry)
        if len(entries) == count:
            return entries
    raise SystemExit("too few problems fit; widen --mib, and check --dtypes")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seed", type=int)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument(
        "--mib", type=float, nargs=2, default=[1, 256], help="the least and the largest input"
    )
    parser.add_argument("--dtypes", nargs="+", default=["fp16", "bf16", "fp32"] * 6 + list(DTYPES))
    parser.add_argument("--gradient", action="store_true", help="draw only pooling, with its gradient")
    flags = parser.parse_args()
    drawn = suite(flags.seed, flags.count, *(mib * 2**20 for mib in flags.mib), flags.dtypes, flags.gradient)
    print('{"format_version": 1, "workloads": [\n' + ",\n".join(map(json.dumps, drawn)) + "\n]}")
