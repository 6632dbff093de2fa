"""Open and blur a photograph, and check both results against SciPy.

python examples/filters.py [FOLDER]    # with a folder, it saves the two images there
"""

import sys
from pathlib import Path

import numpy as np
import scipy.ndimage
from skimage import data, io, morphology

from tilewright import ndimage


def main(folder: str | None = None) -> int:
    photograph = data.astronaut()  # uint8, with the colours last
    pixels = (0, 1)
    disk = morphology.disk(5)

    opened = ndimage.grey_opening(photograph, footprint=disk, axes=pixels)
    blurred = ndimage.uniform_filter(photograph, 9, axes=pixels)

    # SciPy cuts off an integer mean's fraction, so its mean of floats is the one to round.
    exact_blur = scipy.ndimage.uniform_filter(photograph, 9, output=float, axes=pixels)
    results = {
        "opened": (opened, scipy.ndimage.grey_opening(photograph, footprint=disk, axes=pixels)),
        "blurred": (blurred, np.rint(exact_blur)),
    }
    for name, (ours, theirs) in results.items():
        if not np.array_equal(ours, theirs):
            print(f"{name}: DIFFERS from SciPy")
            return 1
        print(f"{name}: {ours.shape} {ours.dtype} agrees with SciPy")
        if folder:
            io.imsave(Path(folder, f"{name}.png"), ours)
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
