"""What only a real GPU can show."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import run_python
from torch.nn import functional

import tilewright as tw
from tilewright.runtime.cache import forget_plans

pytestmark = pytest.mark.gpu


def images():
    return torch.randn(8, 16, 32, 32, device="cuda")


def test_runs_on_the_current_stream():
    x = images()
    wanted = functional.max_pool2d(x + 1, 2)
    tw.max_pool(x, 2)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)  # a kernel on any other stream would run before the addition
        result = tw.max_pool(x.add_(1), 2)
    torch.cuda.synchronize()
    assert torch.equal(result, wanted)


def test_cuda_graph_capture():
    x, graph = images(), torch.cuda.CUDAGraph()
    tw.max_pool(x, 2)
    with torch.cuda.graph(graph):
        result = tw.max_pool(x, 2)
    x.copy_(images())
    graph.replay()
    assert torch.equal(result, functional.max_pool2d(x, 2))


def test_several_threads():
    inputs = [images() for _ in range(200)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda x: tw.max_pool(x, 2), inputs))
    assert all(torch.equal(y, functional.max_pool2d(x, 2)) for x, y in zip(inputs, results, strict=True))


def test_tritons_own_launcher(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_LAUNCHER", "triton")
    forget_plans()
    x = images()
    assert torch.equal(tw.max_pool(x, 2), functional.max_pool2d(x, 2))
    forget_plans()


def test_a_warm_call_allocates_only_its_outputs():
    x = images()
    tw.max_pool(x, 3, 2, 1, return_indices=True)
    before = torch.cuda.memory_stats()["allocation.all.allocated"]
    tw.max_pool(x, 3, 2, 1, return_indices=True)
    assert torch.cuda.memory_stats()["allocation.all.allocated"] - before == 2


def test_out_on_another_device():
    with pytest.raises(tw.ArgumentError, match="device"):
        tw.max_pool(images(), 2, out=torch.empty(8, 16, 16, 16))


@pytest.mark.parametrize(
    ("shape", "window", "stride", "layout"),
    [
        ((8, 128, 128, 128, 128), 2, 2, "channels_last"),  # these two are CK's largest
        ((8, 128, 128, 128, 128), 3, 2, "channels_last"),
        ((9, 128, 128, 128, 128), 3, 2, "channels_first"),
        ((9, 128, 128, 128, 128), 3, (1, 2, 2), "channels_first"),  # marches
        ((9, 256, 1024, 1024), 9, 4, "channels_first"),
        ((9, 256, 1024, 1024), 100, 90, "channels_first"),
        ((9, 256, 1024, 1024), 1024, 1, "channels_first"),
    ],
)
def test_pooling_past_2_to_the_31(shape, window, stride, layout):
    x = torch.empty(shape, dtype=torch.int8, device="cuda").random_(-128, 128)
    options = {"layout": layout, "return_indices": True}
    values, indices = tw.max_pool(x, window, stride, **options, index_mode="flat")
    for image in (0, shape[0] - 1):
        alone = tw.max_pool(x[image : image + 1], window, stride, **options, index_mode="flat")
        assert torch.equal(values[image], alone[0][0])
        assert torch.equal(indices[image], alone[1][0] + image * x[0].numel())
        assert torch.equal(x.view(-1)[indices[image]], values[image])
    del x, values, indices, alone
    torch.cuda.empty_cache()


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_gradient_past_2_to_the_31(memory_format):
    x = torch.empty((9, 256, 1024, 1024), dtype=torch.float16, device="cuda", memory_format=memory_format)

    def gradient(x):
        y = tw.max_pool(x.requires_grad_(), 3, 4)
        return torch.autograd.grad(y, x, y.detach())[0]

    assert torch.equal(gradient(x.normal_())[-1:], gradient(x.detach()[-1:]))
    del x
    torch.cuda.empty_cache()


@pytest.mark.parametrize(
    ("shape", "perm"), [((3, 32768, 32768), (0, 2, 1)), ((3, 32768, 32768), (1, 0, 2)), ((3, 2**30), (1, 0))]
)
def test_transpose_past_2_to_the_31(shape, perm):
    x = torch.empty(shape, dtype=torch.int8, device="cuda").random_(-128, 128)
    assert torch.equal(
        tw.transpose(x, perm).movedim(perm.index(0), 0)[-1], x.permute(perm).movedim(perm.index(0), 0)[-1]
    )
    del x
    torch.cuda.empty_cache()


def test_unpooling_past_2_to_the_31():
    values = torch.arange(1, 10, dtype=torch.int8, device="cuda").view(9, 1, 1)
    last = torch.full(values.shape, 2**28 - 1, device="cuda")
    result = tw.max_unpool(values, last, 2**28)
    assert torch.equal(result[..., -1:], values)
    assert not result[-1, 0, :-1].any()
    del result
    torch.cuda.empty_cache()


def test_reduce_past_2_to_the_31():
    x = torch.ones((49, 2**26), dtype=torch.int8, device="cuda")
    x[-1, -5] = 3
    assert tw.argmax(x).item() == x.numel() - 5
    assert tw.reduce(x, "sum").item() == x.numel() + 2
    assert tw.reduce(x, "sum", 1).tolist() == [2**26] * 48 + [2**26 + 2]
    assert tw.argmax(x, 0)[-6:-3].tolist() == [0, 48, 0]
    assert tw.reduce(x.view(-1, 49), "sum", 1)[-2:].tolist() == [49, 51]
    del x
    torch.cuda.empty_cache()


@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "initcheck"])
def test_compute_sanitizer(tool):
    search = os.pathsep.join([os.environ["PATH"], "/usr/local/cuda/bin"])
    if not (sanitizer := shutil.which("compute-sanitizer", path=search)):
        pytest.skip("compute-sanitizer is not installed")
    prefix = (sanitizer, "--tool", tool, "--error-exitcode", "9")
    # Without the caching allocator every tensor is an allocation of its own, so overruns show.
    output = run_python("tests/every_variant.py", prefix=prefix, PYTORCH_NO_CUDA_MEMORY_CACHING="1")
    assert "ran every variant" in output
