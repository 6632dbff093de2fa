"""DDP and DTensor on two ranks, over gloo on the loopback interface. usage: two_ranks.py WAY FILE"""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
from torch.testing import assert_close

import tilewright.torch as twt


def make_model():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(3, 8, 1, bias=False), nn.BatchNorm2d(8), nn.MaxPool2d(2), nn.AvgPool2d(3, 1, 1)
    )


def attempt(function, *arguments):
    try:
        return function(*arguments).full_tensor()
    except (NotImplementedError, RuntimeError) as error:  # some PyTorch versions cannot shard pooling
        return torch.tensor(len(type(error).__name__))


def work(rank, ours):
    x = torch.linspace(0, 9000, 4 * 3 * 128 * 128).sin().view(4, 3, 128, 128)
    model = nn.parallel.DistributedDataParallel(ours(make_model()))
    model(x + rank).square().mean().backward()
    sharded = distribute_tensor(x.repeat(2, 1, 1, 1), init_device_mesh("cpu", (2,)), [Shard(0)])
    pools = [
        attempt(ours(each), sharded) for each in (nn.MaxPool2d(2), nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(1))
    ]
    statistics = sharded.amax((2, 3)).full_tensor(), sharded.var((2, 3)).full_tensor()
    return [each.grad for each in model.parameters()], list(model.buffers()), pools, statistics


def main(rank, way, meeting):
    torch.set_default_dtype(torch.float64)  # the gradient before a batch norm cancels, and fp32's is noise
    dist.init_process_group("gloo", init_method=f"file://{meeting}", rank=rank, world_size=2)
    wanted = work(rank, lambda model: model)
    if way == "enable":
        twt.enable()
    assert_close(work(rank, twt.accelerate if way == "accelerate" else lambda model: model), wanted)
    assert {"aten::max_pool2d", "aten::avg_pool2d backward"} <= twt.report().taken.keys()
    assert ("aten::native_batch_norm" in twt.report().taken) == (way == "enable")
    os.write(1, b"agree\n")
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.multiprocessing.spawn(main, args=tuple(sys.argv[1:]), nprocs=2)
