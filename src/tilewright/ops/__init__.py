"""One folder for each family of operations."""

from tilewright.ops.filter import FILTER
from tilewright.ops.norm import NORM, NORM_BACKWARD
from tilewright.ops.pool import POOL
from tilewright.ops.pool.backward import POOL_BACKWARD
from tilewright.ops.pool.unpool import UNPOOL
from tilewright.ops.reduce import REDUCE
from tilewright.ops.transpose import TRANSPOSE
from tilewright.runtime.plugins import Catalog

# The ops that come with Tilewright, by name.
OPS = {op.name: op for op in (POOL, TRANSPOSE, REDUCE, POOL_BACKWARD, UNPOOL, NORM, NORM_BACKWARD, FILTER)}
# Those, and the ops of plug-ins.
CATALOG = Catalog(OPS)
