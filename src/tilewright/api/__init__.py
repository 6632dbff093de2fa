"""The public functions. Calls that autograd or a tracer must see go through `tilewright.torch`."""

from typing import Any

from tilewright.runtime.dispatch import torch_layer
from tilewright.runtime.plan import Request, Runner


def _runner(request: Request) -> Runner:
    from tilewright.torch.routing import runner_for

    return runner_for(request)


def _trace(*call: Any) -> Any:
    from tilewright.torch.compiling import trace

    return trace(*call)


torch_layer.runner, torch_layer.trace = _runner, _trace
