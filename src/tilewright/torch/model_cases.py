"""The models that `tilewright bench --models` times, and the ways in which it runs them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tilewright.core.device import Device
from tilewright.torch.switch import is_enabled


class Model(NamedTuple):
    library: str
    batch: int
    sample: tuple[int, ...] = (3, 224, 224)
    smallest_batch: int = 1
    has_channels_last: bool = True


SURVEY = {
    "resnet50": Model("torchvision", 64),
    "densenet121": Model("torchvision", 64),
    "vgg16_bn": Model("torchvision", 64),
    "squeezenet1_1": Model("torchvision", 128),
    "shufflenet_v2_x1_0": Model("torchvision", 256),
    "swin_t": Model("torchvision", 64),
    "convnext_tiny": Model("torchvision", 64),
    "efficientnet_b0": Model("timm", 128),
    "seresnet50": Model("timm", 64),
    "resnest50d": Model("timm", 64, smallest_batch=2),  # it has a batch norm over one pixel
    "inception_v3": Model("timm", 64, (3, 299, 299)),
    "poolformer_s12": Model("timm", 64),
    "maxvit_tiny_rw_224": Model("timm", 32),
    "mixer_b16_224": Model("timm", 64),
    "s3d": Model("torchvision", 8, (3, 32, 224, 224)),
    "mvit_v2_s": Model("torchvision", 4, (3, 16, 224, 224), has_channels_last=False),
}
MODELS = {
    **SURVEY,
    "googlenet": Model("torchvision", 128),
    "resnet18": Model("timm", 128),
    "sppf": Model("here", 64, (256, 20, 20)),
}
POOLING_CNNS = ("inception_v3", "googlenet", "resnet18", "poolformer_s12")


@dataclass(frozen=True)
class Case:
    """One model's step. With `autocast` the weights are fp32, and without it they have the type `dtype`."""

    model: str
    mode: str
    setting: str
    batch: int
    channels_last: bool = True
    autocast: bool = False
    dtype: str = "bfloat16"
    runner: str = "eager"

    @property
    def name(self) -> str:
        return f"{self.model}/{self.mode}/{self.setting}"


def _cases(mode: str, device: Device) -> Iterator[Case]:
    orders = {False: "contiguous", True: "channels_last"}
    for name in POOLING_CNNS:
        yield Case(name, mode, "eager", 128)
        yield Case(name, mode, "single", 1)
        yield Case(name, mode, "compiled", 128, runner="compiled")
        if device.kind == "cpu":
            for channels_last, order in orders.items():
                yield Case(name, mode, f"fp32-{order}", 8, channels_last, dtype="float32")
    if device.kind == "gpu":
        for name in ("s3d", "sppf") if mode == "inference" else ("s3d",):
            yield Case(name, mode, "compiled", MODELS[name].batch, runner="compiled")
    for channels_last, order in orders.items() if (device.kind, mode) == ("gpu", "training") else ():
        yield Case("resnet50", mode, f"large-{order}", 256, channels_last, autocast=True)
    for name, model in SURVEY.items() if device.kind == "gpu" else ():
        for channels_last in (False, True) if model.has_channels_last else (False,):
            for size, batch in (("batched", model.batch), ("smallest", model.smallest_batch)):
                yield Case(name, mode, f"{size}-{orders[channels_last]}", batch, channels_last, autocast=True)


def cases_for(device: Device) -> list[Case]:
    cases = [*_cases("inference", device), *_cases("training", device)]
    return sorted(cases, key=lambda case: list(MODELS).index(case.model))


class Sppf(nn.Module):
    """YOLO's SPPF block without its convolutions."""

    def forward(self, x: Tensor) -> Tensor:
        levels = [x]
        for _ in range(3):
            levels.append(nn.functional.max_pool2d(levels[-1], 5, 1, 2))
        return torch.cat(levels, 1)


def build(case: Case, device: Device) -> tuple[nn.Module, Tensor]:
    """The model, with random weights, and its input."""
    import timm
    import torchvision

    torch.manual_seed(0)
    library, _, sample, *_ = MODELS[case.model]
    extras = {"aux_logits": False, "init_weights": False} if case.model == "googlenet" else {}
    makers = {
        "timm": timm.create_model,
        "torchvision": torchvision.models.get_model,
        "here": lambda _: Sppf(),
    }
    model = makers[library](case.model, **extras)
    where: dict[str, Any] = {"device": str(device)}
    if not case.autocast:
        where["dtype"] = getattr(torch, case.dtype)
    if case.channels_last:
        where["memory_format"] = torch.channels_last if len(sample) == 3 else torch.channels_last_3d
    return model.to(**where), torch.randn(case.batch, *sample, device=str(device)).to(**where)


def autocast(case: Case, x: Tensor) -> torch.autocast:
    return torch.autocast(x.device.type, getattr(torch, case.dtype), enabled=case.autocast)


def _compiled(model: nn.Module) -> Callable[[Tensor], Tensor]:
    """Dynamo keeps a graph with its function's code. So each setting of the switch gets its own function."""

    @torch.compile(fullgraph=True)
    def without_us(x: Tensor) -> Tensor:
        return model(x)

    @torch.compile(fullgraph=True)
    def with_us(x: Tensor) -> Tensor:
        return model(x)

    return lambda x: with_us(x) if is_enabled() else without_us(x)


def make_step(case: Case, device: Device) -> Callable[[], object]:
    """A training step is the forward pass, cross-entropy, the backward pass and SGD."""
    model, x = build(case, device)
    model.train(case.mode == "training")
    run = _compiled(model) if case.runner == "compiled" else model

    def forward() -> Tensor:
        if not case.autocast:
            return run(x)
        with autocast(case, x):
            return run(x)

    if not model.training:
        return torch.no_grad()(forward)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    labels = torch.zeros(case.batch, dtype=torch.int64, device=x.device)

    def train() -> None:
        nn.functional.cross_entropy(forward().float(), labels).backward()
        optimizer.step()
        optimizer.zero_grad()

    return train
