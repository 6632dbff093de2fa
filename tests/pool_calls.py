"""Pooling's gradient as autograd calls it."""

from tilewright.core.op import Call
from tilewright.ops.pool.backward import POOL_BACKWARD
from tilewright.ops.pool.backward.problem import BackwardOptions
from tilewright.runtime.dispatch import operation


@operation(POOL_BACKWARD)
def backward_of_winners(
    dy, op, input_size, window, stride, padding, *, indices, layout="NCHW", index_mode, out=None, config=None
):
    geometry = {"input_size": input_size, "window": window, "stride": stride, "padding": padding}
    options = BackwardOptions(op=op, layout=layout, index_mode=index_mode, has_winners=True, **geometry)
    return Call(POOL_BACKWARD, {"dy": dy, "indices": indices}, options, out, config)
