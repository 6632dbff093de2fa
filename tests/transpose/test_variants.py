"""Every variant, forced, on seeded random permutations. Results are compared bit for bit."""

import math
import random

import numpy as np
import pytest
from support import DISGUISES, disguise

import tilewright as tw
from tilewright.backends.gpu import limits
from tilewright.runtime.cache import forget_plans

TYPES = ["uint8", "float16", "float32", "float64", "complex128"]
VARIANTS = ["lds", "universal", "direct", "thin", "packed", None]


def random_bits(shape, dtype, seed=0):
    """Any bit pattern, so signalling NaNs too."""
    nbytes = math.prod(shape) * np.dtype(dtype).itemsize
    return np.random.default_rng(seed).integers(0, 256, nbytes, np.uint8).view(dtype).reshape(shape)


def draw_config(pick, variant):
    if variant in ("lds", "universal"):
        blocks = {
            "block_m": pick([4, 16, 64]),
            "block_n": pick([8, 32, 64]),
            "warp_m": pick([1, 2]),
            "warp_n": 1,
        }
        return {"pipeline": variant, **blocks, "pad_m": pick([1, 1, 0]) == 1, "pad_n": pick([1, 1, 0]) == 1}
    knobs = {
        "direct": {"loads": pick([1, 4])},
        "thin": {"vector": pick([2, 16]), "lanes": pick([1, 2])},
        "packed": {"words": pick([128, 512, 2048]), "boxes": pick([1, 3]), "warps": pick([2, 4])},
        "blocks": {"side": pick([2, 8, 64])},
    }
    return variant and {"variant": variant, **knobs[variant]}


def check_random_call(machine, variant, dtype, seed):
    """Odd seeds draw extents that allow vectors."""
    generator = random.Random(f"{variant}{dtype}{seed}")
    pick = generator.choice
    for _ in range(20_000):
        rank = pick([1, 2, 2, 3, 3, 4, 5, 9])
        extents = [2, 3, 16, 32, 48, 80] if seed % 2 else [1, 2, 3, 4, 5, 7, 12, 37, 70]
        shape = [pick(extents[: 3 if rank > 5 else None]) for _ in range(rank)]
        perm, config = generator.sample(range(rank), rank), draw_config(pick, variant)
        if not 30 < math.prod(shape) < 10_000 or (perm == sorted(perm) and pick(range(10))):
            continue
        x = disguise(
            random_bits(shape, dtype, seed), "dense" if seed % 2 else pick(("dense",) * 3 + DISGUISES)
        )
        try:
            machine.explain(tw.transpose, x, perm, config=config)
        except tw.UnsupportedError:
            continue
        if machine.is_quick(tw.transpose, x, perm, config=config):
            return machine.check(tw.transpose, x, perm, config=config)
    pytest.fail(f"{variant} took none of the problems")


@pytest.mark.slow_except(seed=[0, 1])
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("seed", range(6))
def test_gpu_variant(gpu, variant, dtype, seed):
    if (variant, dtype) == ("thin", "complex128"):  # each element is two words, so the last axis stays
        dtype = "complex64"
    check_random_call(gpu, variant, dtype, seed)


@pytest.mark.slow_except(dtype=["float32"])
@pytest.mark.parametrize("dtype", TYPES)
def test_cpu_variant(cpu, dtype):
    for seed in range(200):
        check_random_call(cpu, "blocks", dtype, seed)


@pytest.mark.parametrize("variant", VARIANTS)
def test_64_bit_offsets(gpu, variant, monkeypatch):
    monkeypatch.setattr(limits, "MAX_32BIT_OFFSET", 0)
    forget_plans()
    check_random_call(gpu, variant, "float16", 7)
    forget_plans()


@pytest.mark.parametrize("channels", [2, 3, 4])
@pytest.mark.parametrize("layouts", [("NCHW", "NHWC"), ("NHWC", "NCHW")])
@pytest.mark.parametrize("dtype", ["uint8", "float16"])
def test_thin_axes(machine, channels, layouts, dtype):
    shape = [{"N": 2, "C": channels, "H": 6, "W": 8}[letter] for letter in layouts[0]]
    machine.check(tw.convert_layout, random_bits(shape, dtype), *layouts)


@pytest.mark.parametrize("shape", [(), (1,), (1, 1, 1), (0, 3), (3, 0, 2), (2,) * 12])
def test_degenerate_shapes(machine, shape):
    x = random_bits(shape, "float32")
    result = machine.run(tw.transpose, x)
    assert (result.shape, result.flags.c_contiguous, result.tobytes()) == (x.T.shape, True, x.T.tobytes())


def test_broadcast_input(machine):
    machine.check(tw.transpose, np.broadcast_to(random_bits((5, 1, 1), "int16"), (5, 6, 8)), (2, 0, 1))


@pytest.mark.parametrize("dtype", ["S2", "datetime64[s]", "uint16", "i1,i1,i2", ">f4", "bool"])
def test_any_type_of_a_fitting_size(dtype):
    x = np.arange(12).reshape(3, 4).astype(dtype)
    assert tw.transpose(x).tolist() == x.T.tolist()


def test_the_identity_makes_a_new_array():
    x = np.arange(6).reshape(2, 3)
    assert not np.shares_memory(tw.transpose(x, (0, 1)), x)


@pytest.mark.parametrize(
    ("fn", "arguments", "words"),
    [
        (tw.transpose, [(0, 1)], "2 entries"),
        (tw.transpose, [(0, 1, -2)], "repeats axis 1"),
        (tw.transpose, [(0, 1, 3)], "use -3 to 2"),
        (tw.transpose, [(0, 1, 2.0)], "not an integer"),
        (tw.convert_layout, ["NCHW", "NHWC"], "names 4 axes"),
        (tw.convert_layout, ["CHW", "HWN"], "different letters"),
        (tw.convert_layout, ["CHH", "HHC"], "its own letter"),
        (tw.convert_layout, ["CHW", None], "dst=None"),
    ],
)
def test_bad_arguments(fn, arguments, words):
    with pytest.raises(tw.TilewrightError, match=words):
        fn(np.zeros((2, 3, 4)), *arguments)


def test_a_type_of_another_size():
    with pytest.raises(tw.ArgumentTypeError, match="3 bytes"):
        tw.transpose(np.zeros((2, 2), "S3"))


@pytest.mark.parametrize("shape", [(2, 65, 5), (1, 112, 3), (1, 113, 9), (1, 164, 8), (2, 136, 3)])
@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_tiles_that_overlap_write_every_word(gpu, shape, dtype):
    gpu.check(tw.transpose, random_bits(shape, dtype), (0, 2, 1), config="transpose_lds_64x16_1x1_pad")
