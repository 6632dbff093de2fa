"""The instance for a plain call."""
from tilewright.ops.reduce.cpu.slots import Slots
from tilewright.ops.reduce.gpu.strategies import Split
def choose(problem, device):
    return Slots() if device.backend == "cpu" else Split()
