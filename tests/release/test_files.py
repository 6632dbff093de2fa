"""The release's tuning entries, build folders, journals and results are still used."""

import csv
import hashlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from release import commands
from release.recorded import FILES, recorded, this_cpu
from support import ROOT, run_python

pytestmark = pytest.mark.usefixtures("release_files")

TILES = ["transpose_blocks_s8", "transpose_blocks_s32"]
CK_TILE = "pool2d_fp16_max_False_True_128x1_1x1_2x1"
USE_THE_STORE = """
import json, sys, warnings
sys.path.append(sys.argv[1])
import tilewright as tw
from release.calls import IMAGES, explanations
warnings.simplefilter("error", tw.TuningWarning)
assert (tw.max_pool(IMAGES, 2) == IMAGES.reshape(2, 8, 6, 2, 6, 2).max((3, 5))).all()
print(json.dumps({name: [each.source, each.instance.name] for name, each in explanations().items()}))
"""


def read(path):
    return json.loads(Path(path).read_text())


def keys_of(value, path=()):
    """Every path of keys in a JSON value."""
    if isinstance(value, list):
        return {key for each in value for key in keys_of(each, path)}
    if isinstance(value, dict):
        return {path} | {key for name, each in value.items() for key in keys_of(each, (*path, name))}
    return {path}


def place_of(entry):
    """Where the release put a tuning entry."""
    key = json.dumps({part: entry[part] for part in ("op", "device", "problem")}, sort_keys=True)
    folder = re.sub(r"[^A-Za-z0-9]+", "-", entry["device"]["name"])
    return Path("tuning", folder, f"{entry['op']}-{hashlib.sha256(key.encode()).hexdigest()[:20]}.json")


def launch(launcher, *flags):
    command = [launcher, *commands.QUICK.split(), "-json_output=true", *flags]
    done = subprocess.run(
        command, env=os.environ | {"TILEWRIGHT_PYTHON": sys.executable}, capture_output=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_calls_choose_the_tuned_instances(tmp_path):
    for path in FILES.glob("tuning/*/*.json"):
        entry = read(path)
        assert FILES / place_of(entry) == path
        entry["device"] |= {"name": this_cpu(), "cores": 1}
        place_of(entry).parent.mkdir(exist_ok=True)
        place_of(entry).write_text(json.dumps(entry))
    variables = {"TILEWRIGHT_CACHE_DIR": str(tmp_path), "OMP_NUM_THREADS": "1"}
    chosen = json.loads(run_python("-c", USE_THE_STORE, ROOT / "tests", **variables))
    assert chosen == {call: ["tuning store", name] for call, name in recorded("tuned").items()}


def test_a_cpu_launcher_runs():
    x = np.arange(9000, dtype=np.float32).reshape(100, 90)
    np.save("x.npy", x)
    printed = launch(f"cpu_build/bin/benchmark_{TILES[0]}", "--input=x.npy", "--output=y.npy")
    assert (printed["name"], printed["verified"]) == (TILES[0], True)
    np.testing.assert_array_equal(np.load("y.npy"), x.T)


def test_a_journal_is_resumed(tilewright):
    journal = Path("cpu_build/sweep.jsonl")
    *kept, lost = journal.read_text().splitlines(keepends=True)
    journal.write_text("".join(kept))
    finished = tilewright(f"{commands.SWEEP} --resume --json new.json --csv new.csv --best new.txt")
    assert (finished.code, finished.out.splitlines()[-1]) == (0, "4 passed, 0 failed, 0 unsupported")
    *earlier, added = journal.read_text().splitlines(keepends=True)
    assert (earlier, json.loads(added)["key"]) == (kept, json.loads(lost)["key"])
    records = read("new.json")["kernel_results"]
    assert [each["latency_ms"] for each in records[:3]] == [
        json.loads(each)["latency_ms"] for each in kept[1:]
    ]

    # Users' scripts read these files.
    assert keys_of(read("new.json")) >= keys_of(read("sweep.json"))
    old_rows, new_rows = (
        list(csv.DictReader(Path(name).read_text().splitlines())) for name in ("sweep.csv", "new.csv")
    )
    for row in (old_rows[0], new_rows[0]):
        del row["device"]
    assert new_rows[0].items() >= old_rows[0].items()
    assert Path("new.txt").read_text().splitlines()[:2] == Path("best.txt").read_text().splitlines()[:2]


def test_a_cpu_build_is_built_again_and_swept(tilewright):
    released, journal = read("cpu_build/manifest.json"), Path("cpu_build/sweep.jsonl").read_text()
    assert tilewright(f"{commands.BUILDS['cpu_build']} --kernel_name {TILES[1]}").code == 0
    manifest = read("cpu_build/manifest.json")
    assert keys_of(manifest) >= keys_of(released)
    assert sorted(manifest["instances"]) == sorted(TILES)
    assert tilewright(commands.SWEEP).out.splitlines()[-1] == "4 passed, 0 failed, 0 unsupported"
    assert Path("cpu_build/sweep.1.jsonl").read_text() == journal


def test_a_gpu_build_is_built_again(tilewright):
    released = read("sm_90_build/manifest.json")
    finished = tilewright("build pool --config ck_config.json --working_path sm_90_build")
    assert "1 instance(s) for sm_90" in finished.out
    manifest = read("sm_90_build/manifest.json")
    assert keys_of(manifest) >= keys_of(released)
    old, new = (each["instances"][CK_TILE] for each in (released, manifest))
    assert [new[key] for key in ("config", "launcher", "c_header", "c_library")] == [
        old[key] for key in ("config", "launcher", "c_header", "c_library")
    ]
    assert Path("sm_90_build", new["kernels"][0]["binary"]).read_bytes()[:4] == b"\x7fELF"


@pytest.mark.slow
def test_a_gpu_launcher_compiles_what_has_changed():
    printed = launch(f"sm_90_build/bin/benchmark_{CK_TILE}", "--device=interpret", "-N=1", "-H=4", "-W=4")
    assert (printed["name"], printed["verified"]) == (CK_TILE, True)


def test_results_are_reported(tilewright):
    finished = tilewright("report bench.json sweep.json cpu_build -o page.html")
    assert (finished.code, finished.err) == (0, "")
    page = Path("page.html").read_text()
    times = [each["time_us"] for each in read("bench.json")["results"]]
    times += [each["latency_ms"] * 1e3 for each in read("sweep.json")["kernel_results"]]
    assert [
        time for time in times if f"{time:,.1f} µs" not in page and f"{time / 1e3:,.1f} ms" not in page
    ] == []


def test_results_are_compared(tilewright):
    cases = tilewright("compare cpu_build/sweep.jsonl sweep.json --json").json["cases"]
    times = [each["latency_ms"] / 1e3 for each in read("sweep.json")["kernel_results"]]
    assert [each["before"] for each in cases] == [each["after"] for each in cases] == pytest.approx(times)

    released = read("bench.json")
    Path("new.json").write_text(json.dumps(released))  # bench replaces only its own kind of file
    assert tilewright(f"{commands.BENCH} --only matrix --json new.json").code == 0
    (new,), old = read("new.json")["results"], released["results"][1]
    assert keys_of(new) >= keys_of(old)
    cases = json.loads(tilewright("compare bench.json new.json --json").out)["cases"]
    assert [each["name"] for each in cases if each["verdict"] == "missing"] == ["stem", "rows"]
    assert cases[1]["ratio"] == pytest.approx(new["time_us"] / old["time_us"])
