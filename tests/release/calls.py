"""One call of each kind. The tuning entries are for these calls, and so are the recorded problems."""

import numpy as np

import tilewright as tw

IMAGES = np.random.default_rng(0).random((2, 8, 12, 12), np.float32)
_HALVED = np.zeros((2, 8, 6, 6), np.float32)

# name: (function, positional arguments, keyword arguments)
CALLS = {
    "max_pool": (tw.max_pool, (IMAGES, 2), {}),
    "max_pool with indices": (tw.max_pool, (IMAGES, 3, 2, 1), {"return_indices": True}),
    "avg_pool": (tw.avg_pool, (IMAGES, 3, 1, "same"), {"layout": "NHWC", "count_include_pad": False}),
    "adaptive_avg_pool": (tw.adaptive_avg_pool, (IMAGES, 5), {}),
    "pool_backward": (tw.pool_backward, (_HALVED, "avg", (12, 12), 2), {}),
    "max_unpool": (tw.max_unpool, (_HALVED, _HALVED.astype(np.int64), (12, 12)), {}),
    "transpose": (tw.transpose, (IMAGES, (0, 2, 3, 1)), {}),
    "reduce": (tw.reduce, (IMAGES, "sum", (0, 2, 3)), {}),
    "argmax": (tw.argmax, (IMAGES, 1), {}),
}


def explanations():
    return {name: tw.explain(function, *args, **kwargs) for name, (function, args, kwargs) in CALLS.items()}
