"""Seeded filter arguments, which the comparisons with SciPy and with the reference share."""

import numpy as np

from tilewright.ops.filter.problem import MODES


def disk(radius):
    rows, columns = np.ogrid[-radius : radius + 1, -radius : radius + 1]
    return rows**2 + columns**2 <= radius**2


def draw_window(draw, shape, *, gaps, longest=40):
    """SciPy's keyword arguments for an array of this shape. `draw` is a `random.Random`."""
    rank = len(shape)
    axes = None if draw.random() < 0.6 else tuple(draw.sample(range(-rank, 0), draw.randint(1, rank)))
    count = rank if axes is None else len(axes)
    lengths = [1, 2, 3, 3, 4, 5, 7, *([] if gaps or count > 2 else [9, 16, longest])]
    sizes = [draw.choice(lengths if count < 4 else lengths[:3]) for _ in range(count)]
    options = {"axes": axes, "mode": draw.choice(MODES), "cval": draw.choice([0, 1, 7])}
    if gaps:
        footprint = np.random.default_rng(draw.randrange(1 << 30)).random(sizes) < draw.choice([0.3, 0.8])
        footprint.flat[draw.randrange(footprint.size)] = True
        options["footprint"] = footprint.tolist()
        options["axes"] = axes and tuple(sorted(axes))  # SciPy takes such a footprint's axes in this order
    else:
        options["size"] = sizes
        if draw.random() < 0.3:
            options["mode"] = [draw.choice(MODES) for _ in sizes]
    if draw.random() < 0.5:
        options["origin"] = [draw.randint(-(size // 2), (size - 1) // 2) for size in sizes]
    return options
