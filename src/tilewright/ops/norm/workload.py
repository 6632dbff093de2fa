"""Norm entries of a workloads file."""

from typing import Any

from tilewright.core.arguments import as_choice, as_flag, as_int, as_shape, is_sequence
from tilewright.core.dtypes import as_dtype
from tilewright.core.errors import ArgumentError
from tilewright.core.files import check_keys
from tilewright.core.operands import Operands
from tilewright.core.views import View
from tilewright.ops.norm.problem import NormBackwardOptions, NormOptions, describe, for_training

NORM_NAMES = ("batch", "group")


def read_workload(entry: Any) -> tuple[Operands, NormOptions]:
    """The dense inputs and the options that an entry describes. It has a weight and a bias."""
    check_keys(
        entry,
        ("op", "dtype", "layout", "batch", "channels", "spatial"),
        ("groups", "training", "activation", "parameter_dtype"),
    )
    is_batch_norm = as_choice("op", entry["op"], NORM_NAMES) == "batch"
    if is_batch_norm != (entry.get("groups") is None):
        raise ArgumentError("'groups' belongs to a group norm; give it if op is 'group', and only then")
    layout = as_choice("layout", entry["layout"], ("channels_first", "channels_last"))
    batch, channels = (as_int(key, entry[key], 1) for key in ("batch", "channels"))
    spatial = entry["spatial"]
    if not is_sequence(spatial) or len(spatial) > 0:
        spatial = as_shape("spatial", spatial)
    shape = (batch, channels, *spatial) if layout == "channels_first" else (batch, *spatial, channels)
    dtype = as_dtype("dtype", entry["dtype"])
    parameter = View.dense((channels,), as_dtype("parameter_dtype", entry.get("parameter_dtype", dtype.name)))
    running = parameter if is_batch_norm else None
    inputs = Operands(
        x=View.dense(shape, dtype),
        weight=parameter,
        bias=parameter,
        running_mean=running,
        running_var=running,
    )
    return inputs, NormOptions(
        groups=entry.get("groups"),
        training=as_flag("training", entry.get("training", True)),
        activation=entry.get("activation"),
        layout=layout,
    )


def read_backward_workload(entry: Any) -> tuple[Operands, NormBackwardOptions]:
    """The backward pass of the norm that an entry describes, with all three gradients."""
    inputs, options = read_workload(entry)
    outputs = describe(inputs, for_training(describe(inputs, options), options)).outputs
    saved = Operands(
        dy=outputs["y"],
        x=inputs["x"],
        weight=inputs["weight"],
        bias=inputs["bias"],
        mean=outputs["mean"],
        rstd=outputs["rstd"],
    )
    return saved, NormBackwardOptions(
        groups=options.groups,
        training=options.training,
        activation=options.activation,
        layout=options.layout,
        weight_gradient=True,
        bias_gradient=True,
    )
