"""Every private name of PyTorch's that Tilewright uses. Check this file against each new version."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.autograd import forward_ad

is_jit_tracing = torch._C._is_tracing
are_transforms_active = torch._C._are_functorch_transforms_active
dispatch_mode_count = torch._C._len_torch_dispatch_stack

# What torch.compile checks its inputs with. One call compares a tensor's type, device, shape, strides and
# lazy flags, and most of the thread's modes, in a third of the time that reading them takes.
TensorGuards = getattr(torch._C._dynamo.guards, "TensorGuards", None)
# What torch.compile allocates with. They take half the usual time. The GPU is always the current one.
empty_strided_cpu = getattr(torch._C._dynamo.guards, "_empty_strided_cpu", None)
empty_strided_cuda = getattr(torch._C._dynamo.guards, "_empty_strided_cuda", None)
# A GPU's stream as an int. `torch.cuda.current_stream` builds an object, which costs microseconds.
current_raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)


def is_forward_mode_on() -> bool:
    return forward_ad._current_level >= 0


def bare_apply(function: Any) -> Callable[..., Any]:
    """An autograd function's `apply`, without the public one's search for torch.func transforms."""
    return super(torch.autograd.Function, function).apply


def children_by_name(module: nn.Module) -> dict[str, nn.Module | None]:
    """The module's own table. `named_children` skips a child that has two names."""
    return module._modules


def remove_hooks(module: nn.Module, key: str) -> None:
    """Remove the forward hooks that have this key."""
    for hooks in (module._forward_pre_hooks, module._forward_hooks, module._forward_hooks_always_called):
        hooks.pop(key, None)


def profiler_events(profiler: torch.profiler.profile) -> list[Any]:
    """A finished profile's raw events, which are quicker to read than `events()`."""
    return profiler.profiler.kineto_results.events()


def has_saved_tensor_hooks() -> bool:
    """Whether a checkpoint, or something like it, packs what autograd saves."""
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


INDUCTOR_CONFIG = "torch._inductor.config"


def pre_grad_passes() -> tuple[Callable[[torch.fx.Graph], Any], ...]:
    """The custom passes that Inductor runs on Dynamo's graph. PyTorch 2.13 also takes a list of them."""
    passes = sys.modules[INDUCTOR_CONFIG].pre_grad_custom_pass or ()
    return tuple(passes) if isinstance(passes, tuple | list) else (passes,)


def set_pre_grad_pass(graph_pass: Callable[[torch.fx.Graph], Any]) -> None:
    """It runs before the lookup in Inductor's cache, as every such pass does in PyTorch 2.11."""
    config: Any = sys.modules[INDUCTOR_CONFIG]
    config.pre_grad_custom_pass = graph_pass
    if hasattr(config, "pre_grad_pass_timing"):
        config.pre_grad_pass_timing = "early"


def is_compiling_ahead_of_time() -> bool:
    from torch._inductor.virtualized import V

    return V.aot_compilation is True


def has_forward_mode(graph: torch.fx.Graph) -> bool:
    return any(node.target is torch._C._enter_dual_level for node in graph.nodes)


def is_plain_fake(x: Any) -> bool:
    """Whether Dynamo's example stands for a dense tensor that no subclass or torch.func transform wraps."""
    return type(x) is torch._subclasses.FakeTensor and x.layout is torch.strided and not x.is_nested


def example_size(size: int | torch.SymInt) -> Any:
    """A size's value in the call being compiled, read without a guard. None if the data decides it."""
    return size.node.hint if isinstance(size, torch.SymInt) else size
