"""The tables of what `enable` gains on whole models, and of what it costs."""

from collections.abc import Callable
from statistics import geometric_mean
from typing import Any

from table_parts import record, table

MODES = ("inference", "training")


def _results(name: str, *settings: str) -> list[Any]:
    return [each for each in record(name)["results"] if each["setting"].startswith(settings or "")]


def _kernel_gain(result: Any) -> float:
    return result["before"]["kernels_ms"] / result["after"]["kernels_ms"]


def _wall_gain(result: Any) -> str:
    return f"{result['speedup']:.2f}x ± {result['speedup_error']:.2f}"


def _order(result: Any) -> str:
    return "cl" if result["channels_last"] else "cf"


def _grid(results: list[Any], cell: Callable[[Any], str]) -> str:
    """A row for each model, and a column for each mode and memory order."""
    cells: dict[str, dict[str, str]] = {}
    for each in results:
        cells.setdefault(each["model"], {})[f"{each['mode']}, {_order(each)}"] = cell(each)
    columns = sorted({column for row in cells.values() for column in row})
    rows = ([model, *(row.get(column, "") for column in columns)] for model, row in cells.items())
    return table(["model", *columns], rows)


def model_summary(eager: str, compiled: str) -> str:
    def row(title: str, results: list[Any]) -> list[object]:
        walls, kernels = [each["speedup"] for each in results], geometric_mean(map(_kernel_gain, results))
        figures = (f"{each:.2f}x" for each in (geometric_mean(walls), min(walls), max(walls)))
        return [title, len({each["model"] for each in results}), f"**{kernels:.2f}x**", *figures]

    def of_mode(results: list[Any], mode: str) -> list[Any]:
        return [each for each in results if each["mode"] == mode and each["model"] != "sppf"]

    rows = [row(f"Eager {mode}", of_mode(_results(eager, "batched"), mode)) for mode in MODES]
    rows.append(row("Eager, batch 1", _results(eager, "smallest")))
    rows += [row(f"Compiled {mode}", of_mode(_results(compiled), mode)) for mode in MODES]
    return table(["", "models", "GPU time", "wall clock", "lowest", "highest"], rows)


def model_gains(name: str, setting: str) -> str:
    return _grid(_results(name, setting), lambda each: f"{_kernel_gain(each):.2f}x / {each['speedup']:.2f}x")


def model_speedups(name: str) -> str:
    return _grid(_results(name), _wall_gain)


def model_times(name: str, *settings: str) -> str:
    def row(result: Any) -> list[str]:
        sides = result["before"], result["after"]
        return [
            f"{result['model']}, {result['mode']}, {_order(result)}",
            " / ".join(f"{each['time_ms']:.1f}" for each in sides),
            _wall_gain(result),
            f"{_kernel_gain(result):.2f}x",
            " / ".join(f"{each['peak_bytes'] / 2**20:,.0f}" for each in sides),
        ]

    titles = ["model", "before / after, ms", "wall clock", "GPU time", "peak before / after, MiB"]
    return table(titles, map(row, _results(name, *settings)))


def graphs(name: str) -> str:
    def row(result: Any) -> list[str]:
        keys = ("eager_ms", "kernels_ms", "graph_ms")
        pairs = ((result["before"][key], result["after"][key]) for key in keys)
        cells = (f"{before:.1f} / {after:.1f} = {before / after:.2f}x" for before, after in pairs)
        return [f"{result['model']}, {result['mode']}", *cells]

    titles = ["before / after, ms", "eager", "kernels alone", "as a CUDA graph"]
    return table(titles, map(row, record(name)["results"]))


def host_times(name: str) -> str:
    def row(label: str, call: Any) -> list[str]:
        theirs, ours = call["pytorch_us"], call["pytorch_us"] + call["extra_us"]
        return [label, f"{theirs:.2f}", f"{ours:.2f}", f"{ours / theirs:.2f}"]

    titles = ["call", "PyTorch, µs", "with `enable`, µs", "ratio"]
    return table(titles, (row(*item) for item in record(name)["host"].items()))


def first_steps(name: str) -> str:
    def row(title: str, key: str) -> list[str]:
        seconds = {model: each[key] for model, each in record(name)["first-steps"].items()}
        slowest = max(seconds, key=seconds.__getitem__)
        return [title, f"{min(seconds.values()):.1f}", f"{seconds[slowest]:.1f}", slowest]

    rows = [row("empty", "cold_s"), row("warm", "warm_s")]
    return table(["kernel cache", "least, s", "most, s", "slowest model"], rows)


def compile_times(name: str) -> str:
    seconds = record(name)["compiling"]
    cases = dict.fromkeys(key.rpartition("/")[0] for key in seconds)
    rows = (
        [case.replace("/", ", "), *(f"{seconds[f'{case}/{side}']:.1f}" for side in ("before", "after"))]
        for case in cases
    )
    return table(["model", "before, s", "after, s"], rows)


TABLES = (
    model_summary,
    model_gains,
    model_speedups,
    model_times,
    graphs,
    host_times,
    first_steps,
    compile_times,
)
