"""The kernel of the `scatter` variant."""

from __future__ import annotations

from tilewright.backends.cpu.kernel import KernelBuilder
from tilewright.backends.cpu.runs import RunWalker
from tilewright.ops.pool.unpool.cpu.scatter import GroupScalars


def unpool_scatter(k: KernelBuilder, word: str, index: str) -> None:
    """Emit the kernel. A task clears its groups, and then writes their values in order."""
    groups = k.read(GroupScalars)
    value_runs, result_runs, index_runs = RunWalker(k), RunWalker(k), RunWalker(k)
    for item in k.loop(k.first, k.last):
        n, chunk = divmod(item, (groups.channels + groups.task_channels - 1) // groups.task_channels)
        c0 = chunk * groups.task_channels
        task_channels = groups.task_channels.minimum(groups.channels - c0)
        values = k.buffer("values", word) + n * groups.value_n + c0 * groups.value_c
        result = k.buffer("y", word) + n * groups.result_n + c0 * groups.result_c
        indices = k.buffer("indices", index) + n * groups.index_n + c0 * groups.index_c
        dense = groups.place_stride == task_channels
        for place in k.loop(0, dense.where(1, groups.group_places)):
            for span in k.spans(
                dense.where(groups.group_places * task_channels, task_channels), k.lanes(word)
            ):
                (result + place * groups.place_stride).store(span, k.constant(0, word))
        for member in k.loop(0, groups.group_values):
            value = values + value_runs.offsets(member)[0]
            named = indices + index_runs.offsets(member)[0]
            for c in k.loop(0, task_channels):
                place = named[c * groups.index_c].to("int64")
                k.refuse_if((place < -1) | (place >= groups.group_places))
                with k.when(place >= 0):
                    result[c + result_runs.offsets(place)[0]] = value[c * groups.value_c]
