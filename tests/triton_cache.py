"""Compiles through the cache in TRITON_CACHE_DIR, as new processes would, and prints what happened as JSON.

python tests/triton_cache.py SCENARIO
"""

import json
import os
import shutil
import sys
import warnings
from pathlib import Path

import numpy as np
import triton

import tilewright as tw
from tilewright.backends.gpu.compile import _compile
from tilewright.backends.targets import target
from tilewright.runtime.dispatch import call_of
from tilewright.runtime.plan import make_plan

DEVICE, CACHE = target("sm_90"), Path(os.environ["TRITON_CACHE_DIR"])


def compile_call(fn, *arguments, **options):
    plan = make_plan(call_of(fn, *arguments, **options))
    (launch,) = plan.op.heuristic(plan.problem, DEVICE).lower(plan.problem, DEVICE).launches
    return _compile(launch, DEVICE)


def small_kernel():
    return compile_call(tw.transpose, np.ones((2, 3, 4), np.float32), (1, 0, 2))


def propagates_nan():
    images = np.ones((2, 16, 16, 64), np.float16)
    return "max.NaN.f16x2" in compile_call(tw.max_pool, images, 2, layout="NHWC").asm["ptx"]


def zero_some_bytes(path):
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(bytes(16))


def ask_for_more_shared_memory(path):
    path.write_text(json.dumps(json.loads(path.read_text()) | {"shared": 12345}))


def damage():
    hits, outcomes = [], []
    triton.knobs.compilation.listener = lambda cache_hit, **_: hits.append(cache_hit)
    wanted = small_kernel()
    intact = shutil.copytree(CACHE, CACHE.with_name(CACHE.name + "-intact"))
    for pattern, spoil in (
        ("*.cubin", zero_some_bytes),
        ("*.cubin", Path.unlink),
        ("*.ptx", lambda path: path.write_bytes(b"\xff")),
        ("[!_]*.json", zero_some_bytes),
        ("[!_]*.json", ask_for_more_shared_memory),
        ("__grp__*", zero_some_bytes),
        ("*.sha256", Path.unlink),
    ):
        shutil.rmtree(CACHE)
        shutil.copytree(intact, CACHE)
        (path,) = CACHE.rglob(pattern)
        spoil(path)
        same, compilations = True, []
        for _ in range(2):
            hits.clear()
            found = small_kernel()
            same &= (found.asm["cubin"], found.metadata.shared) == (
                wanted.asm["cubin"],
                wanted.metadata.shared,
            )
            compilations.append(hits.count(False))
        outcomes.append({"same_kernel": same, "compilations": compilations})
    return outcomes


def caught_warnings():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            assert small_kernel().asm["cubin"].startswith(b"\x7fELF")
    assert triton.knobs.cache.dir == os.environ["TRITON_CACHE_DIR"] == str(CACHE)
    return [f"{each.category.__name__}: {each.message}" for each in caught]


if __name__ == "__main__":
    scenarios = {"propagates_nan": propagates_nan, "damage": damage, "warnings": caught_warnings}
    print(json.dumps(scenarios[sys.argv[1]]()))
