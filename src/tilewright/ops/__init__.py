"""One folder for each family of operations."""

from tilewright.ops.pool import POOL

OPS = {op.name: op for op in (POOL,)}
