"""Planners for PyTorch's operators. Each turns one call's arguments into a chain of our kernels.

A planner runs once for each kind of call, after PyTorch has run that call. So the arguments are valid, and
the results' types and strides are known. One that raises `Declined` leaves the call to PyTorch.
"""

from tilewright.torch.aten import copy, norm, pool, reduce

# What `enable` calls a group of operators: {operator: planner}
FAMILIES = {"pool": pool.PLANNERS, "copy": copy.PLANNERS, "reduce": reduce.PLANNERS, "norm": norm.PLANNERS}
