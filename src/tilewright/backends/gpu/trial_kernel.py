"""A script that compiles a tiny kernel, or fails: `trial_kernel.py BACKEND ARCH WARP_SIZE`."""

import sys

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def trial(x: tl.tensor) -> None:
    tl.store(x, tl.sum(tl.load(x + tl.arange(0, 64))))


if __name__ == "__main__":
    backend, arch, warp_size = sys.argv[1:]
    target = GPUTarget(backend, int(arch) if backend == "cuda" else arch, int(warp_size))
    triton.compile(ASTSource(trial, {"x": "*fp32"}), target)
