"""Write the chart and the tables of the README and the docs from the records beside this file.

Each table stands between `<!-- table NAME -->` and `<!-- end -->`. With --check, only compare.
A record that is new or has changed is noted in record_commits.json as measured at the current commit.
"""

import hashlib
import json
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import model_tables
from chart import chart
from replay import replay
from surveyed import read_survey
from table_parts import RECORDS, record, table

from tilewright.backends.targets import target

ROOT = Path(__file__).parent.parent
COMMITS = ROOT / "benchmarks" / "record_commits.json"
PAGES = (ROOT / "README.md", ROOT / "docs/walkthrough.md", *sorted(ROOT.glob("docs/performance*.md")))
PEERS = {
    "pytorch": "PyTorch",
    "torch.compile": "torch.compile",
    "cudnn": "cuDNN",
    "jax": "JAX",
    "cupy": "CuPy",
    "numpy": "NumPy",
    "onnxruntime": "ONNX Runtime",
    "scipy": "SciPy",
    "opencv": "OpenCV",
    "bottleneck": "Bottleneck",
}
GROUPS = {
    "pool": "Pooling",
    "transpose": "Transposes",
    "reduce": "Reductions",
    "pool+gradient": "Pooling, forward and backward",
    "statistics": "Two statistics in one read",
    "norm": "Norms",
    "norm+gradient": "Batch norm, forward and backward",
}


def group_of(workload: Any) -> str:
    """A workload's family. Several reductions in one read stand apart, since peers are far slower at them."""
    if "+" in workload.get("op", ""):
        return "statistics"
    return f"{workload['family']}+gradient" if "gradient" in workload else workload["family"]


def results_of(name: str, group: str) -> list[Any]:
    return [result for result in record(name)["results"] if group_of(result["workload"]) == group]


def groups_of(name: str, keep: Callable[[Any], bool] = lambda result: True) -> dict[str, list[Any]]:
    """A record's results under each group's title. Empty groups are left out."""
    groups = {title: list(filter(keep, results_of(name, group))) for group, title in GROUPS.items()}
    return {title: results for title, results in groups.items() if results}


def share_cells(results: list[Any]) -> list[str]:
    shares = [each["share_of_copy"] for each in results]
    return [f"**{geometric_mean(shares):.2f}**", f"{min(shares):.2f}"]


def speedup_cells(results: list[Any]) -> list[str]:
    speedups = [each["speedup"] for each in results if each["speedup"]]
    return [f"{geometric_mean(speedups):.2f}x", f"{min(speedups):.2f}x"]


def means(groups: dict[str, list[Any]], corner: str = "") -> str:
    rows = ([title, len(each), *share_cells(each), *speedup_cells(each)] for title, each in groups.items())
    return table([corner, "workloads", "share of copy", "lowest", "vs fastest peer", "lowest"], rows)


def summary(name: str) -> str:
    def row(title: str, results: list[Any]) -> list[object]:
        pairs = ((result["peers"]["pytorch"].get("time_us"), result["time_us"]) for result in results)
        eager = geometric_mean(theirs / ours for theirs, ours in pairs if theirs)
        return [title, len(results), *share_cells(results), f"{eager:.1f}x", *speedup_cells(results)]

    titles = ["", "workloads", "share of copy", "lowest", "vs PyTorch", "vs fastest peer", "lowest"]
    return table(titles, (row(*item) for item in groups_of(name).items()))


def in_fp32(name: str) -> str:
    return means(groups_of(name, lambda result: result["workload"]["dtype"] == "fp32"), "fp32")


def in_own_types(name: str) -> str:
    """The workloads without their fp32 twins."""
    return means(groups_of(name, lambda result: not result["name"].endswith("/fp32")), "own types")


def filter_summary(*names: str) -> str:
    groups = {}
    for name in names:
        device, results = name.partition("-")[0].upper(), record(name)["results"]
        disks = [each for each in results if "radius" in each["workload"]]
        groups[f"{device}, boxes"] = [each for each in results if each not in disks]
        groups[f"{device}, a disk of radius 7"] = disks
    return means(groups, "Filters")


def norm_summary(name: str) -> str:
    rows = (
        [
            title.capitalize(),
            len(cases),
            f"**{geometric_mean(cases.values()):.2f}**",
            f"{min(cases.values()):.2f}",
            min(cases, key=cases.get).replace("torch.", ""),
        ]
        for title, cases in record(name)["figures"].items()
    )
    return table(["", "cases", "mean", "lowest", "lowest case"], rows)


def drawn(name: str) -> str:
    def row(title: str, results: list[Any]) -> list[object]:
        behind = sum(1 / result["speedup"] > 1.05 for result in results if result["speedup"])
        return [title, len(results), *share_cells(results), *speedup_cells(results), behind]

    titles = ["", "problems", "share of copy", "lowest", "vs fastest peer", "lowest", "more than 5% behind"]
    return table(titles, (row(*item) for item in groups_of(name).items()))


def headroom(name: str, arch: str) -> str:
    """Today's choices against the fastest candidates of a survey."""
    titles = GROUPS | {"pool_backward": "Pooling's gradient"}
    rows = (
        [titles[op], found.problems - found.untimed, f"{found.mean_regret:.2f}x", f"{found.max_regret:.2f}x"]
        for op, found in replay(read_survey(RECORDS / f"{name}.jsonl"), target(arch)).items()
    )
    return table(["", "problems", "plain call's time over the best's", "highest"], rows)


def windows(name: str, short: str, long: str) -> str:
    """Each workload with the long window, beside the one whose name has the short window in its place."""
    times = {tuple(each["name"].split("/")): each["time_us"] for each in record(name)["results"]}

    def row(case: tuple[str, ...]) -> list[str]:
        small, large = times[tuple(short if part == long else part for part in case)], times[case]
        label = "/".join(part for part in case if part not in (long, "filter"))
        return [label, f"{small:,.1f}", f"{large:,.1f}", f"{large / small:.2f}x"]

    titles = ["", f"window {short}", f"window {long}", "ratio"]
    return table(titles, (row(case) for case in times if long in case))


def workloads(name: str, group: str) -> str:
    results = results_of(name, group)
    peers = [peer for peer in PEERS if any("time_us" in result["peers"].get(peer, {}) for result in results)]

    def row(result: Any) -> list[str]:
        theirs = [result["peers"][peer].get("time_us") for peer in peers]
        ours = f"**{result['time_us']:,.1f}**", f"{result['copy']['time_us']:,.1f}"
        ratios = f"{result['share_of_copy']:.2f}", f"{result['speedup']:.2f}x" if result["speedup"] else ""
        label = result["name"].partition("/")[2]
        return [label, *ours, *ratios, *(f"{time:,.1f}" if time else "" for time in theirs)]

    titles = ["workload", "Tilewright", "copy", "share of copy", "vs fastest peer", *map(PEERS.get, peers)]
    return table([str(title) for title in titles], map(row, results))


def contenders(name: str, workload: str) -> str:
    (result,) = (each for each in record(name)["results"] if each["name"] == workload)
    times = {"copy": result["copy"]["time_us"], f"`{result['instance']}`": result["time_us"]}
    times |= {PEERS[peer]: each["time_us"] for peer, each in result["peers"].items() if "time_us" in each}
    rows = (
        [label, f"{time:.1f}", f"{result['bytes'] / time / 1e3:,.0f}", f"{times['copy'] / time:.2f}"]
        for label, time in sorted(times.items(), key=lambda item: item[1])
    )
    return table(["", "µs", "GB/s", "share of copy"], rows)


def record_commits() -> dict[str, dict[str, str]]:
    """The commit at which each record was measured, with the hash that tells when it is replaced."""
    known, current = json.loads(COMMITS.read_text()), {}
    for path in sorted(RECORDS.glob("*.json*")):
        digest = hashlib.sha256(path.read_bytes()).hexdigest()[:16]
        if known.get(path.name, {}).get("sha256") == digest:
            current[path.name] = known[path.name]
        else:
            head = subprocess.check_output(["git", "rev-parse", "--short", "HEAD"], cwd=ROOT, text=True)
            current[path.name] = {"commit": head.strip(), "sha256": digest}
    return current


def commits(prefix: str) -> str:
    def row(name: str, entry: dict[str, str]) -> list[str]:
        exceptions = f", except {entry['except']}" if "except" in entry else ""
        return [f"`{name}`", f"`{entry['commit']}`{exceptions}"]

    rows = (row(name, entry) for name, entry in record_commits().items() if name.startswith(prefix))
    return table(["record", "measured at commit"], rows)


def unpooling(name: str) -> str:
    def row(index: str) -> list[str]:
        pairs = [(each, each[index]) for each in record(name)["results"]]
        shares = [ours["copy_us"] / ours["time_us"] for _, ours in pairs]
        of_images = geometric_mean(each["image_copy_us"] / ours["time_us"] for each, ours in pairs)
        gains = [each["pytorch_us"] / ours["time_us"] for each, ours in pairs]
        speedups = f"{geometric_mean(gains):.2f}x", f"{min(gains):.2f}x"
        return [
            index,
            f"**{geometric_mean(shares):.2f}**",
            f"{min(shares):.2f}",
            f"{of_images:.2f}",
            *speedups,
        ]

    titles = ["indices", "share of copy", "lowest", "of the image's copy", "vs PyTorch", "lowest"]
    return table(titles, map(row, ("int32", "int64")))


def overheads(name: str) -> str:
    def row(label: str, call: Any) -> list[object]:
        orders = call["channels_first"], call["channels_last"]
        host = f"{call['host_us']:.1f}", f"{call['pytorch_host_us']:.1f}"
        first_call, kernels = (max(order[key] for order in orders) for key in ("first_call_s", "kernels"))
        return [
            label,
            *host,
            f"{call['host_us'] / call['pytorch_host_us']:.2f}",
            f"{first_call:.1f}",
            kernels,
        ]

    titles = ["call", "host µs", "PyTorch's", "ratio", "first call, s", "kernels for 100 sizes"]
    return table(titles, (row(*item) for item in record(name)["calls"].items()))


def cpu_overheads(name: str) -> str:
    def row(label: str, call: Any) -> list[str]:
        empty, cached, small, large = (call[key] for key in ("empty_cache", "cached", "small", "large"))
        starts = (f"{seconds:.2f}" for seconds in (cached["import_s"], empty["first_s"], cached["first_s"]))
        growth = f"{large['seconds'] / small['seconds']:.1f}x", f"{large['extra_bytes'] / 2**20:.1f}"
        return [label, *starts, f"{cached['warm_us']:.1f}", *growth]

    titles = ["call", "import, s", "first call, s", "from the disk cache, s", "warm, µs"]
    titles += ["time at 10x the size", "extra MiB there"]
    return table(titles, (row(*item) for item in record(name)["calls"].items()))


def cache(name: str) -> str:
    times = record(name)["cache"]
    rows = [
        [f"{times['input_bytes'] >> 20} MiB", *(times[f"{key}_us"] for key in ("rotated", "flushed", "warm"))]
    ]
    return table(["input", "rotated, µs", "flushed, µs", "warm, µs"], rows)


def build(name: str) -> str:
    found = record(name)
    rows = [
        [f"build {found['instances']} instances", found["build_s"]],
        ["build them again", found["rebuild_s"]],
        [f"sweep, {found['runs']} verified runs", found["sweep_s"]],
    ]
    return table(["step", "seconds"], rows)


def tuning(name: str) -> str:
    def row(result: Any) -> list[object]:
        times = (f"{result[role][1]:.1f}" for role in ("default", "tuned", "best"))
        return [result["name"], result["tuning_s"], result["tried"], *times, result["binaries"]]

    titles = ["workload", "tuning, s", "tried", "default, µs", "tuned, µs", "sweep's best, µs", "binaries"]
    return table(titles, map(row, record(name)["results"]))


TABLES: dict[str, Callable[..., str]] = {
    each.__name__: each
    for each in (
        summary,
        workloads,
        contenders,
        commits,
        in_fp32,
        in_own_types,
        filter_summary,
        norm_summary,
        drawn,
        headroom,
        windows,
        unpooling,
        *model_tables.TABLES,
        overheads,
        cpu_overheads,
        cache,
        build,
        tuning,
    )
}


def filled(text: str) -> str:
    def fill(match: re.Match[str]) -> str:
        kind, *arguments = match[1].split()
        return f"<!-- table {match[1]} -->\n{TABLES[kind](*arguments)}<!-- end -->"

    return re.sub(r"<!-- table (.+?) -->\n.*?<!-- end -->", fill, text, flags=re.DOTALL)


if __name__ == "__main__":
    texts = {page: filled(page.read_text()) for page in PAGES} | {
        ROOT / "docs/h100.svg": chart(record("h100")),
        COMMITS: json.dumps(record_commits(), indent=1) + "\n",
    }
    stale = [page for page in texts if not page.exists() or texts[page] != page.read_text()]
    if "--check" in sys.argv and stale:
        sys.exit(f"{stale[0]} differs from the records; run python benchmarks/tables.py")
    for page in stale:
        page.write_text(texts[page])
