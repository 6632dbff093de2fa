"""SciPy's flat filters and grey morphology, for NumPy, CuPy, torch and Dask arrays.

The names, signatures and defaults are those of `scipy.ndimage`. Nothing here calls SciPy.
"""

from typing import NoReturn

from tilewright.ndimage.filters import (
    maximum_filter,
    maximum_filter1d,
    minimum_filter,
    minimum_filter1d,
    uniform_filter,
    uniform_filter1d,
)
from tilewright.ndimage.morphology import grey_closing, grey_dilation, grey_erosion, grey_opening

__all__ = [
    "grey_closing",
    "grey_dilation",
    "grey_erosion",
    "grey_opening",
    "maximum_filter",
    "maximum_filter1d",
    "minimum_filter",
    "minimum_filter1d",
    "uniform_filter",
    "uniform_filter1d",
]


def __getattr__(name: str) -> NoReturn:
    raise AttributeError(
        f"tilewright.ndimage has no {name!r}; take it from scipy.ndimage or cupyx.scipy.ndimage. "
        f"It has {', '.join(__all__)}"
    )
