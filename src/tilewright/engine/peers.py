"""The libraries that benchmarks compare with. An op supplies the formula; this runs it."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from typing import Any

import numpy as np

from tilewright.backends.cpu.threads import get_num_threads
from tilewright.backends.devices import to_numpy
from tilewright.core.device import Device
from tilewright.core.op import NoFormula
from tilewright.core.problem import Problem

Function = Callable[..., Any]
Builder = Callable[[Any, Problem, Device], Function]


def as_tensor(array: Any) -> Any:
    from tilewright.backends.tensors import from_numpy

    return from_numpy(array, "cpu") if isinstance(array, np.ndarray) else array


def _eager(function: Function, problem: Problem, device: Device) -> Function:
    import torch

    if device.kind == "cpu":
        torch.set_num_threads(get_num_threads())
    return function


def _compiled(function: Function, problem: Problem, device: Device) -> Function:
    import torch

    torch.compiler.reset()  # past its limit of recompiles it would silently run eagerly
    return torch.compile(_eager(function, problem, device), dynamic=False, fullgraph=True)


def _as_jax(array: Any) -> Any:
    import jax

    if isinstance(array, np.ndarray):
        return jax.device_put(array, jax.devices("cpu")[0])
    return jax.dlpack.from_dlpack(array)


def _jitted(function: Function, problem: Problem, device: Device) -> Function:
    import jax

    if problem.input.dtype.itemsize == 8 and not jax.config.jax_enable_x64:
        raise NoFormula("its 64-bit types are switched off")
    compiled = jax.jit(function)
    return lambda *inputs: jax.block_until_ready(compiled(*inputs))


def _as_cupy(array: Any) -> Any:
    import cupy

    return cupy.from_dlpack(array)


def _onnx_session(node: Any, problem: Problem, device: Device) -> Function:
    import onnxruntime
    from onnx import helper, numpy_helper

    operator, attributes, constants = node
    outputs = [f"y{number}" for number in range(len(problem.outputs))]
    initializers = [numpy_helper.from_array(value, f"c{number}") for number, value in enumerate(constants)]
    names = [f"x{number}" for number in range(len(problem.inputs))]
    graph = helper.make_graph(
        [helper.make_node(operator, [*names, *(each.name for each in initializers)], outputs, **attributes)],
        "peer",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(view.dtype.numpy), view.shape)
            for name, view in zip(names, problem.inputs, strict=True)
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        initializers,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = get_num_threads()
    options.log_severity_level = 4  # fatal errors only
    # Spinning threads would take cores from whatever is timed next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    return lambda *inputs: tuple(session.run(None, dict(zip(names, inputs, strict=True))))


def with_autograd(function: Function) -> Function:
    """A function of dy and the inputs. It returns the first output and the first input's gradient."""
    import torch

    def step(dy: Any, x: Any, *others: Any) -> tuple[Any, Any]:
        x = x.detach().requires_grad_()
        result = function(x, *others)
        y = result[0] if isinstance(result, tuple) else result
        return y.detach(), torch.autograd.grad(y, x, dy)[0]

    return step


def _torch_step(build: Builder) -> Builder:
    return lambda function, problem, device: with_autograd(build(function, problem, device))


def _jax_step(function: Function, problem: Problem, device: Device) -> Function:
    import jax

    def step(dy: Any, x: Any, *others: Any) -> tuple[Any, Any]:
        y, backward = jax.vjp(lambda x: function(x, *others), x)
        return y, backward(dy)[0]

    return _jitted(step, problem, device)


@dataclass(frozen=True)
class Peer:
    """A library that benchmarks compare with."""

    name: str
    formula: str  # its key in an op's `peers`
    modules: tuple[str, ...]
    devices: tuple[str, ...]
    adopt: Function = lambda array: array  # turns one of our arrays into the library's
    build: Builder = lambda function, problem, device: function  # turns a formula into what is timed
    export: Callable[[Any], np.ndarray] = np.asarray
    build_step: Builder | None = None  # like `build`, for the forward and the backward pass together

    def why_absent(self, device: Device) -> str | None:
        if device.kind not in self.devices:
            return f"it is timed on the {self.devices[0].upper()} only"
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes most of the GPU
        for module in self.modules:
            try:
                importlib.import_module(module)
            except ModuleNotFoundError:
                return f"{module} is not installed"
            except Exception as error:
                return f"{module} does not import: {error}"
        return None

    def version(self) -> str:
        module = importlib.import_module(self.modules[0])
        if hasattr(module, "__version__"):
            return str(module.__version__)
        wheels = (
            each for each in metadata.distributions() if (each.name or "").startswith("nvidia-cudnn-cu")
        )
        return next((wheel.version for wheel in wheels), "unknown")


PEERS = {
    peer.name: peer
    for peer in (
        Peer(
            "pytorch", "torch", ("torch",), ("cpu", "gpu"), as_tensor, _eager, to_numpy, _torch_step(_eager)
        ),
        Peer(
            "torch.compile",
            "torch",
            ("torch",),
            ("cpu", "gpu"),
            as_tensor,
            _compiled,
            to_numpy,
            _torch_step(_compiled),
        ),
        Peer("cudnn", "cudnn", ("nvidia.cudnn",), ("gpu",), export=to_numpy),
        Peer("jax", "jax", ("jax", "jax.dlpack"), ("cpu", "gpu"), _as_jax, _jitted, build_step=_jax_step),
        Peer("cupy", "cupy", ("cupy",), ("gpu",), _as_cupy, export=lambda array: array.get()),
        Peer("numpy", "numpy", ("numpy",), ("cpu",)),
        Peer("onnxruntime", "onnx", ("onnxruntime", "onnx"), ("cpu",), build=_onnx_session),
        Peer("scipy", "scipy", ("scipy", "scipy.ndimage"), ("cpu",)),
        Peer("opencv", "opencv", ("cv2",), ("cpu",)),
        Peer("bottleneck", "bottleneck", ("bottleneck",), ("cpu",)),
    )
}
