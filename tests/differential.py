"""Seeded random calls of every op against the reference, between guard bytes, some into slices.

    python tests/differential.py --device cpu --count 100000

A failure prints its seed, and `--first SEED --count 1` repeats it.
"""

import argparse
import math
import random
import sys
import time
from collections import Counter

import numpy as np
from filter_calls import draw_window
from norm_calls import affine, norm, norm_backward, running, saved_statistics
from support import DISGUISES, Machine, disguise, reference, sample

import tilewright as tw
from tilewright.api.filter import window_filter
from tilewright.backends.devices import find_device
from tilewright.core.dtypes import DTYPES
from tilewright.engine.harness import running_on
from tilewright.ops.reduce.definitions import RANKING_OPS, REDUCTIONS, VARIANCE_OPS
from tilewright.runtime.dispatch import call_of

# Refusals that the contract asks for. Any other error is a failure.
_REFUSALS = (
    "leaves no output",
    "is empty, so there is",
    "cannot hold the largest",
    "has one value and no variance",
)
_LAYOUTS = ("channels_first", "channels_last")


class Draw(random.Random):
    """`dtypes` limits the kernels to compile, and `most` the elements of an input."""

    def __init__(self, seed, dtypes, most):
        super().__init__(seed)
        self.dtypes, self.most = dtypes, most // self.choice([1, 10, 10, 30])

    def one(self, *options):
        return self.choice(options)

    def shape(self, rank, may_be_empty):
        """Around the widths of vectors, and at times with no elements."""
        while True:
            shape = [
                self.one(1, 2, 3, self.randint(1, 9), self.randint(1, 40), self.wide()) for _ in range(rank)
            ]
            if math.prod(shape) <= self.most:
                break
        if may_be_empty and self.random() < 0.02:
            shape[self.choice(may_be_empty)] = 0
        return shape

    def wide(self):
        return self.one(16, 32, 64, 128, 256, 1024) + self.one(-1, 0, 0, 1, self.randint(2, 15))

    def hidden(self, x):
        return disguise(x, self.choice(("dense",) * 4 + DISGUISES))

    def slice_of_larger(self, rank, may_reverse):
        """See `support.sliced`. Most axes stay whole, and some cuts keep the alignment of vectors."""
        whole, step = (0, 1, 0), self.one(2, 3, -1 if may_reverse else 2)
        cuts = [self.one(*[whole] * 5, (16, 1, 16), (0, 1, 8), (1, 1, 2), (0, step, 0)) for _ in range(rank)]
        for axis in self.sample(range(rank), max(0, rank - 3)):  # which bounds the larger array's size
            cuts[axis] = whole
        return [*cuts, self.sample(range(rank), rank)] if self.random() < 0.1 else cuts

    def data(self, shape, dtype, adds):
        special = self.one(0, 0.002, 0.02) if adds else self.one(0, 0.05, 0.9)
        return sample(shape, dtype, self.randrange(1 << 30), special=special)

    def images(self, dtype, adds):
        """The array, its layout and its spatial sizes. The memory order may be either."""
        rank, layout = self.one(1, 2, 2, 2, 3), self.choice(_LAYOUTS)
        x = self.data(self.shape(rank + 2, (0, 1)), dtype, adds)
        sizes = list(x.shape[2:])
        if self.one(True, False):
            x = np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)
        return np.moveaxis(x, 1, -1) if layout == "channels_last" else x, layout, sizes

    def windows(self, sizes):
        if self.random() < 0.05:
            return {"window": sizes}
        windows = [(1, 2, 3, 5, 9, 33), (1, 2, 2, 3, 3, 5, 9, 17), (1, 2, 3)][len(sizes) - 1]
        pads = [(self.one(0, 1, 4), self.one(0, 1, 4)) for _ in sizes]
        return {
            "window": [self.choice(windows) for _ in sizes],
            "stride": [self.one(1, 1, 1, 2, 2, 2, 3, 4, 7, 17) for _ in sizes],
            "padding": self.one(0, 1, "same", "same_lower", pads),
            "dilation": [self.one(1, 1, 1, 1, 2, 3) for _ in sizes],
            "ceil_mode": self.one(False, True),
        }

    def output_size(self, sizes):
        return [self.one(1, 2, 3, 7, size) for size in sizes]

    def dtype(self, accepts=lambda dtype: True):
        return self.choice([name for name in self.dtypes if accepts(DTYPES[name])])


def pooling(draw):
    op, dtype = draw.one("max", "max", "min", "avg", "avg", "lp"), draw.dtype()
    if (op == "lp" and not DTYPES[dtype].is_float) or (op, dtype) == ("avg", "bool"):
        op = "max"
    x, layout, sizes = draw.images(dtype, op in ("avg", "lp"))
    adaptive = op in ("max", "avg") and draw.random() < 0.12
    options = {"output_size": draw.output_size(sizes)} if adaptive else draw.windows(sizes)
    if op in ("max", "min"):
        options |= {
            "propagate_nan": draw.one(True, True, False),
            "return_indices": draw.one(False, False, True),
        }
        options["index_mode"] = draw.one("plane", "flat", "window")
    elif op == "lp":
        options["p"] = 2
    elif not adaptive:
        options |= {"count_include_pad": draw.one(True, False), "divisor": draw.one(None, None, None, -3)}
    return getattr(tw, f"{'adaptive_' * adaptive}{op}_pool"), draw.hidden(x), options | {"layout": layout}


def gradient(draw):
    x, layout, sizes = draw.images("fp32", False)
    adaptive, op = draw.random() < 0.15, draw.one("max", "avg")
    options = {"layout": layout, "index_mode": draw.one("plane", "flat", "window")}
    geometry = {"output_size": draw.output_size(sizes)} if adaptive else draw.windows(sizes)
    forward = tw.adaptive_max_pool if adaptive else tw.max_pool
    _, indices = reference(forward, x, **options, **geometry, return_indices=True)
    dy = np.empty_like(indices, DTYPES[draw.dtype(lambda dtype: dtype.is_float)].numpy)
    dy[...] = draw.data(dy.shape, dy.dtype, True)
    if options["index_mode"] == "window" and indices.max(initial=0) < 128:
        indices = indices.astype(np.int8)  # as autograd saves them
    options |= {"op": op, "input_size": sizes} | ({} if adaptive else geometry)
    options |= (
        {"indices": draw.hidden(indices)} if op == "max" else {"count_include_pad": draw.one(True, False)}
    )
    return tw.pool_backward, draw.hidden(dy), options


def unpooling(draw):
    x, layout, sizes = draw.images(draw.dtype(), False)
    sizes, mode = [size + draw.one(0, 1, size) for size in sizes], draw.one("plane", "flat")
    places = math.prod(sizes) * (
        len(x) * x.shape[1 if layout == "channels_first" else -1] if mode == "flat" else 1
    )
    indices = np.random.default_rng(draw.randrange(1 << 30)).integers(-1, places, x.shape)
    options = {"indices": draw.hidden(indices), "output_size": sizes, "layout": layout, "index_mode": mode}
    return tw.max_unpool, draw.hidden(x), options


def transposing(draw):
    rank = draw.one(1, 2, 2, 3, 3, 4, 4, 5, 6)
    x = draw.data(draw.shape(rank, range(rank)), draw.dtype(), False)
    return tw.transpose, draw.hidden(x), {"perm": draw.sample(range(rank), rank)}


def reducing(draw):
    ops = draw.sample(REDUCTIONS, draw.one(1, 1, 1, 2, 4))
    dtype, rank = draw.dtype(), draw.one(1, 2, 2, 3, 3, 4, 5)
    is_float, shape = DTYPES[dtype].is_float, draw.shape(rank, range(rank))
    x = draw.data(shape, dtype, not set(ops) <= set(RANKING_OPS))
    if "prod" in ops and is_float:  # other factors would overflow, at a point that depends on their order
        x = np.where(x.astype("f") > 0, 1.0, -1.0).astype(x.dtype)
    options = {
        "op": tuple(ops) if len(ops) > 1 else ops[0],
        "axis": draw.sample(range(rank), draw.randint(0, rank)),
        "keepdims": draw.one(True, False),
        "propagate_nan": draw.one(True, True, False),
    }
    if options["op"] in RANKING_OPS:
        options["return_indices"] = draw.one(True, False)
    if set(ops) & set(VARIANCE_OPS):
        options["correction"] = draw.one(0, 1)
    if not is_float and ({"norm2", "logsumexp"} & set(ops) or ("avg" in ops and dtype == "bool")):
        if "prod" in ops:  # as floats, these integers would overflow too
            return reducing(draw)
        options["dtype"] = (
            "fp64" if dtype in ("int64", "uint64") else "fp32"
        )  # its squares would overflow fp32
    return tw.reduce, draw.hidden(x.copy(order=draw.one("C", "C", "F"))), options


def normalizing(draw):
    dtype = draw.dtype(lambda dtype: dtype.is_float and dtype.itemsize > 1)
    shape, groups = draw.shape(draw.randint(2, 5), (0,)), None
    if draw.one(True, False):
        groups = draw.choice([each for each in range(1, shape[1] + 1) if shape[1] % each == 0])
    training = groups is not None or draw.one(True, True, False)
    parameters = draw.one(dtype, "fp64" if dtype == "fp64" else "fp32")
    layout, last_in_memory = draw.choice(_LAYOUTS), draw.one(True, False)

    def arranged(x):
        if last_in_memory:
            x = np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)
        return draw.hidden(np.moveaxis(x, 1, -1) if layout == "channels_last" else x)

    options = {"groups": groups, "training": training, "layout": layout}
    options["activation"] = draw.one(None, "relu", "silu")
    options |= {
        name: draw.hidden(x) for name, x in affine(shape[1], parameters).items() if draw.random() < 0.8
    }
    first = arranged(draw.data(shape, dtype, True))
    if draw.one(True, False):
        return norm, first, options | ({} if training else running(shape[1], parameters))
    x = arranged(sample(shape, dtype, draw.randrange(1 << 30), special=0))
    return norm_backward, first, options | {"x": x} | saved_statistics(shape, groups, dtype)


def filtering(draw):
    op, shape = draw.one("max", "min", "mean"), draw.shape(draw.one(1, 2, 2, 2, 3, 3, 4), (0,))
    x = draw.data(shape, draw.dtype(), op == "mean")
    window = draw_window(draw, shape, gaps=op != "mean" and draw.random() < 0.4, longest=draw.wide())
    options = {"op": op, "flipped": draw.one(True, False), **window}
    return window_filter, draw.hidden(x.copy(order=draw.one("C", "C", "C", "F"))), options


KINDS = (
    *[pooling] * 4,
    gradient,
    gradient,
    unpooling,
    *[transposing] * 2,
    *[reducing] * 3,
    *[normalizing] * 2,
    *[filtering] * 2,
)


def check_seed(machine, seed, dtypes=tuple(DTYPES), most=60_000):
    """Half of the calls are plain, and the rest force a stock instance. Returns the function's name."""
    draw = Draw(seed, dtypes, most)
    while True:
        try:
            fn, x, options = KINDS[seed % len(KINDS)](draw)
            found = machine.explain(fn, x, **options)
        except tw.ArgumentError as error:
            if any(words in str(error) for words in _REFUSALS):
                continue
            raise
        if found.problem.flops > 100 * most:
            continue
        if x.size and draw.one(True, False):
            stock = tw.instances(call_of(fn, x, **options).op.name)
            fitting = [each for each in stock if each.supports(found.problem, found.device)]
            options["config"] = draw.choice([*fitting, found.instance])
        if machine.is_quick(fn, x, **options):
            if draw.random() < 0.4:
                reverses = machine.device.kind != "gpu"  # a tensor has no negative strides
                shapes = [view.shape for view in found.problem.outputs]
                options["slices"] = [draw.slice_of_larger(len(shape), reverses) for shape in shapes]
            machine.check(fn, x, **options)
            return fn.__name__


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument(
        "--dtypes", default=",".join(DTYPES), help="with a float type of 16 bits or more among them"
    )
    flags, counts, start = parser.parse_args(), Counter(), time.monotonic()
    device = find_device(flags.device)
    with running_on(device):
        for seed in range(flags.first, flags.first + flags.count):
            try:
                counts[check_seed(Machine(device), seed, flags.dtypes.split(","))] += 1
            except Exception as error:
                counts["FAILED"] += 1
                print(f"seed {seed}: {type(error).__name__}: {error}", flush=True)
            if counts.total() % 5000 == 0:
                print(
                    f"{counts.total()} done in {time.monotonic() - start:.0f} s", file=sys.stderr, flush=True
                )
    print(f"{device.name}: {dict(counts)}")
    return int("FAILED" in counts)


if __name__ == "__main__":
    sys.exit(main())
