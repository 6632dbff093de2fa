"""The graph pass. It runs before autograd is traced, so one swap covers the forward and the backward.

It also runs before Inductor looks in its cache, whose key is the graph. So no setting or upgrade of ours can
leave a stale graph there.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import fx

from tilewright.backends import torch_private
from tilewright.runtime.native.plans import Declined
from tilewright.torch.inductor.calls import FUNCTIONS, read_call
from tilewright.torch.inductor.choice import why_inductor_wins
from tilewright.torch.inductor.operators import differentiable_pool
from tilewright.torch.inductor.setting import counts, setting

_KNOWN_VERSIONS = ("2.11.", "2.13.")


@cache
def _is_known(version: str) -> bool:
    if not version.startswith(_KNOWN_VERSIONS):
        warnings.warn(
            f"Tilewright has not been tested under the torch.compile of PyTorch {version}, "
            "so it leaves compiled graphs as they are",
            stacklevel=1,
        )
    return version.startswith(_KNOWN_VERSIONS)


def _swap(node: fx.Node, name: str) -> None:
    source, x, geometry = read_call(node, name)
    if not setting.force:
        shape = [torch_private.example_size(size) for size in x.shape]
        if None in shape:
            raise Declined("its sizes depend on the data")
        nbytes, has_gradient = math.prod(shape) * x.element_size(), node.meta["example_value"].requires_grad
        if reason := why_inductor_wins(
            geometry, shape[2:], nbytes, on_gpu=x.is_cuda, has_gradient=has_gradient
        ):
            raise Declined(reason)
    node.target, node.kwargs = differentiable_pool, {}
    node.args = (source, *(list(each) if isinstance(each, tuple) else each for each in geometry))


def swap_pooling(graph: fx.Graph) -> None:
    for node in graph.nodes:
        if node.op != "call_function" or not (name := FUNCTIONS.get(node.target)):
            continue
        is_accelerated = "in run_in_scope" in (node.stack_trace or "")
        if (setting.is_enabled or is_accelerated) and _is_known(torch.__version__):
            try:
                _swap(node, name)
                counts[name, None] += 1
            except Declined as error:
                counts[name, str(error)] += 1


@dataclass(frozen=True)
class _Pass:
    """Ours, after the passes that the user had set."""

    earlier: tuple[Callable[[fx.Graph], Any], ...]

    def __call__(self, graph: fx.Graph) -> None:
        for each in self.earlier:
            each(graph)
        if not (torch_private.is_compiling_ahead_of_time() or torch_private.has_forward_mode(graph)):
            swap_pooling(graph)


def install() -> None:
    """The pass then stays, and does nothing while neither `enable` nor `accelerate` applies."""
    passes = torch_private.pre_grad_passes()
    if not any(isinstance(each, _Pass) for each in passes):
        torch_private.set_pre_grad_pass(_Pass(passes))
