"""Measure the norms and the statistics against their speed targets, which are set for an H100.

    python benchmarks/norm_targets.py [PART ...] [--json FILE]
    python benchmarks/norm_targets.py --device cpu --shrink 32    # a dry run

A floor is the time of a copy that makes as many passes over x. The exit status is 1 if a target is missed.
"""

import argparse
import json
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import torch
from norms import DIFFUSION, RESNET
from torch import Tensor
from torch.nn import functional

import tilewright as tw
from tilewright.backends.devices import find_device, toolchain
from tilewright.core.device import Device
from tilewright.engine.measure import Method, measure, measure_copy

ORDERS = {"cf": torch.contiguous_format, "cl": torch.channels_last}
BATCH, GROUPS = 128, 32
COLD, DRY_RUN = Method(warmup=3, repeat=10), Method(warmup=0, repeat=1, flush_cache=False, rotating_count=1)


class Target(NamedTuple):
    """The geometric mean of its figures must reach `mean`, and every one of them `lowest`."""

    name: str
    mean: float = 0
    lowest: float = 0


Figures = Iterator[tuple[Target, str, float]]
Function = Callable[[Tensor], Any]


@dataclass(frozen=True)
class Bench:
    device: Device
    shrink: int

    @property
    def method(self) -> Method:
        return COLD if self.shrink == 1 else DRY_RUN

    def images(self, batch: int, channels: int, side: int, order: str, dtype: torch.dtype) -> Tensor:
        x = torch.randn(max(2, batch // self.shrink), channels, side, side, device=str(self.device))
        return x.to(dtype, memory_format=ORDERS[order])

    def seconds(self, function: Function, x: Tensor) -> float:
        copies = [x.clone() for _ in range(self.method.copies(x.nbytes, self.device))]
        return measure(function, copies, x.nbytes, self.device, self.method).seconds

    def share_of_floor(self, ours: Function, theirs: Function, x: Tensor, passes: int) -> float:
        require_close(ours(x), theirs(x))
        return measure_copy(passes * x.nbytes, self.device, self.method).seconds / self.seconds(ours, x)

    def gain_of_enable(self, function: Function, x: Tensor) -> float:
        wanted, before = function(x), self.seconds(function, x)
        with tw.torch.enable("norm"):
            require_close(function(x), wanted)
            return before / self.seconds(function, x)


def require_close(found: Any, wanted: Any) -> None:
    torch.testing.assert_close(found, wanted, rtol=0.03, atol=0.03)


def batch_norm(norm: Callable[..., Tensor], like: Tensor, training: bool) -> Function:
    """A call with fp32 parameters, as under autocast. In training it gives y and dx."""
    mean, variance, weight, bias = (torch.ones(like.shape[1], device=like.device) for _ in range(4))
    if not training:
        return lambda x: norm(x, mean, variance, weight, bias)
    dy, parameters = like.cos(), [weight.requires_grad_(), bias.requires_grad_()]

    def step(x: Tensor) -> tuple[Tensor, Tensor]:
        x = x.detach().requires_grad_()
        y = norm(x, mean, variance, weight, bias, training=True)
        return y.detach(), torch.autograd.grad(y, [x, *parameters], dy)[0]

    return step


def statistics(bench: Bench) -> Figures:
    axes = (0, 2, 3)
    formulas: dict[tuple[str, str], Function] = {
        ("mean", "var"): lambda x: torch.var_mean(x, axes, correction=0)[::-1],
        ("min", "max"): lambda x: (x.amin(axes), x.amax(axes)),
    }
    for ops, order, dtype in product(formulas, ORDERS, (torch.bfloat16, torch.float32)):
        x = bench.images(BATCH, 256, 56, order, dtype)
        share = bench.share_of_floor(partial(tw.reduce, op=ops, axis=axes), formulas[ops], x, 1)
        yield Target(f"{' and '.join(ops)}, share of copy", lowest=0.90), f"{order} {dtype}", share


def batch_norms(bench: Bench) -> Figures:
    for (channels, side), order in product(RESNET, ORDERS):
        x = bench.images(BATCH, channels, side, order, torch.bfloat16)
        for target, training, passes in (
            (Target("batch norm with its gradient, share of the floor", 0.88), True, 8),
            (Target("batch norm in inference, share of copy", 0.90), False, 2),
        ):
            ours, theirs = (batch_norm(each, x, training) for each in (tw.batch_norm, functional.batch_norm))
            yield target, f"{channels}x{side} {order}", bench.share_of_floor(ours, theirs, x, passes)


def enabled_batch_norms(bench: Bench) -> Figures:
    target = Target("batch norm with its gradient, gain of enable", lowest=1 / 1.05)
    for dtype, (channels, side), order in product((torch.bfloat16, torch.half, torch.float), RESNET, ORDERS):
        x = bench.images(BATCH, channels, side, order, dtype)
        gain = bench.gain_of_enable(batch_norm(functional.batch_norm, x, True), x)
        yield target, f"{channels}x{side} {order} {dtype}", gain


def group_norms(bench: Bench) -> Figures:
    for (batch, channels, side), order in product(DIFFUSION, ORDERS):
        x = bench.images(batch, channels, side, order, torch.bfloat16)
        affine = {"weight": x.new_ones(channels), "bias": x.new_ones(channels)}
        ours = partial(tw.group_norm, groups=GROUPS, **affine)
        share = bench.share_of_floor(ours, partial(functional.group_norm, num_groups=GROUPS, **affine), x, 3)
        yield Target(f"group norm, {order}, share of the floor", 0.85), f"{channels}x{side}", share


PARTS = {
    "statistics": statistics,
    "batch": batch_norms,
    "enable": enabled_batch_norms,
    "group": group_norms,
}


def verdict(target: Target, figures: dict[str, float]) -> bool:
    mean, lowest = geometric_mean(figures.values()), min(figures.values())
    is_met = mean >= target.mean and lowest >= target.lowest
    wanted = f"a mean of {target.mean:.2f}" if target.mean else f"a lowest of {target.lowest:.2f}"
    word = "met   " if is_met else "MISSED"
    print(f"{word} {target.name}: mean {mean:.2f}, lowest {lowest:.2f}; needs {wanted}")
    return is_met


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"some of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--shrink", type=int, default=1, help="a dry run, with every batch divided by this")
    parser.add_argument("--json", type=Path, help="write every figure here, as it comes")
    flags = parser.parse_args()
    if unknown := set(flags.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}; the parts are {', '.join(PARTS)}")
    if flags.shrink < 1:
        parser.error("--shrink must be 1 or more")
    bench = Bench(find_device(flags.device), flags.shrink)
    header = {"device": bench.device.name, "toolchain": toolchain(bench.device), "shrink": flags.shrink}
    found: dict[Target, dict[str, float]] = defaultdict(dict)
    for part in flags.parts or PARTS:
        for target, case, figure in PARTS[part](bench):
            found[target][case] = round(figure, 3)
            print(f"{target.name}: {case}: {figure:.2f}", flush=True)
            if flags.json:
                figures = {each.name: cases for each, cases in found.items()}
                flags.json.write_text(json.dumps(header | {"figures": figures}, indent=1))
    verdicts = [verdict(*each) for each in found.items()]
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
