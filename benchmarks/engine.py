"""How long the engine takes, and how near tuning comes to an exhaustive sweep. Prints a JSON record.

usage: engine.py build | tuning [WORKLOAD ...]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import tilewright as tw
from tilewright.backends.devices import find_device, toolchain
from tilewright.engine.workloads import SUITES
from tilewright.ops import OPS

CK_DEFAULT = {
    "block_config": {
        "block_m": {"values": [64, 128, 256]},
        "warp_m": {"values": [1, 2]},
        "thread_tile_m": {"values": [1, 2, 4]},
    },
    "trait_config": {"output_index": {"values": [True, False]}, "pool_dim": {"values": [2, 3]}},
}
# workload: (the config to sweep, the names to take from it)
TUNED = {
    "pool/inception-avg/cl": ("fast_config.json", "pixels"),
    "pool/yolo-sppf/cf": ("fast_config.json", "rows"),
    "transpose/ck-odd": ("default_config.json", ""),
    "transpose/matrix-odd": ("default_config.json", ""),
    "reduce/ck-default-fp16": ("default_config.json", "_p4_"),
    "reduce/vocab-argmax": ("default_config.json", "_p2_"),
}


def tilewright(*words: str) -> tuple[float, str]:
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", "tilewright", *words], stdout=subprocess.PIPE, text=True, check=True
    )
    return round(time.perf_counter() - start, 1), done.stdout


def building() -> dict[str, Any]:
    Path("ck.json").write_text(json.dumps(CK_DEFAULT))
    build = (
        "build",
        "pool",
        "--config=ck.json",
        "--datatype=fp16;fp32",
        "--reduce_op=max;avg",
        "--working_path=b",
    )
    first, again = tilewright(*build)[0], tilewright(*build)[0]
    sizes = ("--problem-sizes", "2,30,30,30,32", "4,64,64,64,64", "--window-sizes", "2", "3")
    sweep = tilewright("sweep", "b", "--datatype=fp16", "--reduce_op=max", *sizes, "--json=r.json")[0]
    instances = len(json.loads(Path("b/manifest.json").read_text())["instances"])
    runs = json.loads(Path("r.json").read_text())["benchmark_metadata"]["successful_runs"]
    return {"instances": instances, "build_s": first, "rebuild_s": again, "runs": runs, "sweep_s": sweep}


def tuning(entry: dict[str, Any], config: str, pattern: str) -> dict[str, Any]:
    """The tuned instance joins the sweep, so that one method times it and its rivals."""
    Path("w.json").write_text(json.dumps([entry]))
    seconds, printed = tilewright("tune", "w.json", "--json")
    tuned, family = json.loads(printed), entry["family"]
    space = json.loads((OPS[family].configs / config).read_text()) | {"problems": [entry]}
    for name in (tuned["instance"], tuned["default"]):
        instance = tw.instance(family, name)
        knobs = {knob: {"values": [value]} for knob, value in instance.config.items() if knob != "variant"}
        space["variants"].append({"variant": instance.variant, "tile_config": knobs})
    Path("c.json").write_text(json.dumps(space))
    patterns = [f"--pattern={each}" for each in (pattern, tuned["instance"], tuned["default"])]
    tilewright("build", family, "--config=c.json", f"--working_path={family}.d", *patterns)
    tilewright("sweep", f"{family}.d", "--json=r.json")
    built = json.loads(Path(f"{family}.d/manifest.json").read_text())["instances"]
    records = json.loads(Path("r.json").read_text())["kernel_results"]
    times = {each["name"]: round(each["latency_ms"] * 1e3, 2) for each in records if each["status"] == "ok"}
    return {
        "name": entry["name"],
        "tuning_s": seconds,
        "tried": tuned["tried"],
        "binaries": sum(not built[name]["same_binary_as"] for name in times),
        **{
            role: [name, times[name]]
            for role, name in (("tuned", tuned["instance"]), ("default", tuned["default"]))
        },
        "best": min(times.items(), key=lambda pair: pair[1]),
    }


def main(part: str, *names: str) -> dict[str, Any]:
    device = find_device("cuda")
    record = {
        "format": "tilewright-engine",
        "format_version": 1,
        "device": device.name,
        "toolchain": toolchain(device),
    }
    os.environ["PYTHONPATH"] = str(Path(tw.__file__).resolve().parents[1])
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ.update(TRITON_CACHE_DIR=f"{scratch}/triton", TILEWRIGHT_CACHE_DIR=scratch)
        if part == "build":
            return record | building()
        results = []
        for entry in json.loads((SUITES / "gpu.json").read_text())["workloads"]:
            if entry["name"] in (names or TUNED):
                results.append(tuning(entry, *TUNED[entry["name"]]))
                print(results[-1], file=sys.stderr)
        return record | {"results": results}


if __name__ == "__main__":
    if sys.argv[1:2] not in (["build"], ["tuning"]) or not set(sys.argv[2:]) <= set(TUNED):
        sys.exit(__doc__)
    print(json.dumps(main(*sys.argv[1:]), indent=1))
