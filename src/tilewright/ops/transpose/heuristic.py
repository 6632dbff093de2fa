"""The instance for a plain call."""
from tilewright.ops.transpose.cpu.blocks import Blocks
from tilewright.ops.transpose.gpu.direct import Direct
from tilewright.ops.transpose.gpu.tile import Tile
def choose(problem, device):
    return Blocks() if device.backend == "cpu" else Direct() if not problem.input.size or problem.moves.keeps_last_axis else Tile()
