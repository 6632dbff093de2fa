from tilewright.ops.pool.cpu.lines import Lines
from tilewright.ops.pool.gpu.ck_tile import CkTile
def choose(problem, device):
    return Lines() if device.backend == "cpu" else CkTile(thread_tile_m=1)
