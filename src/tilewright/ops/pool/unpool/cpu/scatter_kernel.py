"""The kernel of the `scatter` variant."""

from __future__ import annotations

from tilewright.backends.cpu.kernel import KernelBuilder
from tilewright.backends.cpu.runs import RunWalker
from tilewright.ops.pool.unpool.cpu.scatter import Groups


def unpool_scatter(k: KernelBuilder, word: str, index: str) -> None:
    groups = k.read(Groups)
    value_runs, result_runs, index_runs = RunWalker(k), RunWalker(k), RunWalker(k)
    for item in k.loop(k.first, k.last):
        n, chunk = divmod(item, (groups.channels + groups.inner - 1) // groups.inner)
        c0 = chunk * groups.inner
        inner = groups.inner.minimum(groups.channels - c0)
        values = k.buffer("values", word) + n * groups.value_n + c0 * groups.value_c
        result = k.buffer("y", word) + n * groups.result_n + c0 * groups.result_c
        indices = k.buffer("indices", index) + n * groups.index_n + c0 * groups.index_c
        dense = groups.place_step == inner
        for place in k.loop(0, dense.where(1, groups.places)):
            for span in k.spans(dense.where(groups.places * inner, inner), k.lanes(word)):
                (result + place * groups.place_step).store(span, k.constant(0, word))
        for member in k.loop(0, groups.sources):
            value, key = values + value_runs.offsets(member)[0], indices + index_runs.offsets(member)[0]
            for c in k.loop(0, inner):
                place = key[c * groups.index_c].to("int64")
                k.refuse_if((place < -1) | (place >= groups.places))
                with k.when(place >= 0):
                    result[c + result_runs.offsets(place)[0]] = value[c * groups.value_c]
