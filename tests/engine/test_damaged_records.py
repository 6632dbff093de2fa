"""Every field of a manifest, a journal and a results file, spoiled in turn."""

import copy
import json
import math
from pathlib import Path

import pytest
from release.commands import SWEEP
from release.recorded import FILES
from support import ROOT, run_python

GONE = object()
TILE, CK_TILE = "transpose_blocks_s8", "pool2d_fp16_max_False_True_128x1_1x1_2x1"
# These hold the user's own JSON, which results only carry along.
FREE_FORM = {"workload", "toolchain"}

pytestmark = pytest.mark.usefixtures("release_files")


def fields(value, path=()):
    """Each (path, value) below a JSON value. A list's first item stands for the others."""
    children = (
        value.items() if isinstance(value, dict) else enumerate(value[:1]) if isinstance(value, list) else ()
    )
    for key, child in children:
        yield (*path, key), child
        yield from fields(child, (*path, key))


def spoiled(document, path, value):
    document = parent = copy.deepcopy(document)
    for key in path[:-1]:
        parent = parent[key]
    if value is GONE:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value
    return document


def wrong_values(path, value):
    """Values that the field can never have. A list's item or a dict's entry may well be absent."""
    yield [[None]] if isinstance(value, dict) else {"?": None}
    if isinstance(value, int | float):
        yield from ("1", -9, math.nan, math.inf)
    if isinstance(value, str):
        yield 1.5
    if isinstance(path[-1], str) and path[-2:-1] not in [("instances",), ("peers",), ("config",)]:
        yield GONE


def check_every_field(tilewright, line, file, document, spell=json.dumps):
    """The command names the file and the key, or does not need the field and prints the same.

    Gives the keys that it refused.
    """
    Path(file).write_text(spell(document))
    whole, refused = tilewright(line), set()
    assert whole.code == 0, whole.err
    for path, value in fields(document):
        keys = [key for key in path if isinstance(key, str)]
        for wrong in wrong_values(path, value):
            Path(file).write_text(text := spell(spoiled(document, path, wrong)))
            finished = tilewright(line)
            if finished.code == 0:
                assert finished == whole or FREE_FORM.intersection(path), (path, wrong)
                continue
            assert finished.code == 2, (path, wrong, finished)
            finished.assert_refused(file, keys[-1] if "method" not in keys else "method")
            assert Path(file).read_text() == text
            refused.add(keys[-1])
    return refused


def read(path):
    return json.loads(Path(path).read_text())


def journal_lines():
    return list(map(json.loads, Path("cpu_build/sweep.jsonl").read_text().splitlines()))


@pytest.mark.parametrize("line", [f"{SWEEP} --resume", "compare cpu_build cpu_build"])
def test_a_journal(tilewright, line):
    header, record, *others = journal_lines()

    def as_lines(*lines):
        return "".join(json.dumps(each) + "\n" for each in (*lines, *others))

    file = "cpu_build/sweep.jsonl"
    refused = check_every_field(tilewright, line, file, header, lambda each: as_lines(each, record))
    assert refused >= {*header, "device"}
    refused = check_every_field(tilewright, line, file, record, lambda each: as_lines(header, each))
    assert refused >= {*record, "side"}


def test_the_message_names_the_line_and_the_remedy(tilewright):
    journal = Path("cpu_build/sweep.jsonl")
    lines = journal.read_text().splitlines(keepends=True)
    journal.write_text("".join([*lines[:2], lines[2].replace("latency_ms", "latency_mt"), *lines[3:]]))
    tilewright(f"{SWEEP} --resume").assert_refused("sweep.jsonl, line 3", "latency_ms", "delete that line")


@pytest.mark.parametrize(
    ("source", "needed"),
    [
        (FILES / "bench.json", "results name instance workload verified time_us noise gb_s copy peers numpy"),
        (FILES / "sweep.json", "kernel_results name problem status latency_ms noise config side timestamp"),
        (ROOT / "benchmarks/records/h100-models.json", "results name before after time_ms noise"),
    ],
    ids=["bench", "sweep", "models"],
)
def test_results(tilewright, source, needed):
    document = read(source)
    document.pop("best_kernels_by_problem", None)  # it repeats the records
    refused = check_every_field(tilewright, "compare r.json r.json", "r.json", document)
    assert refused >= {"format", "format_version", "device", *needed.split()}


IN_EVERY_MANIFEST = "format format_version op target config_digest selections problems instances"
IN_EVERY_INSTANCE = "config variant kernels folder recipe dtype"


def test_a_manifest_that_is_swept(tilewright):
    manifest = read("cpu_build/manifest.json")
    # The journal is whole, so nothing runs.
    refused = check_every_field(tilewright, f"{SWEEP} --resume", "cpu_build/manifest.json", manifest)
    assert refused >= {*IN_EVERY_MANIFEST.split(), *IN_EVERY_INSTANCE.split(), "side", "shape", "perm"}


def test_a_manifest_that_is_launched(tilewright, monkeypatch):
    monkeypatch.setattr("tilewright.ops.pool.command.run_job", lambda job, flags, device: job.problem)
    monkeypatch.setattr("tilewright.ops.pool.command.report", lambda problem, flags: print(problem) or 0)
    monkeypatch.setattr("tilewright.engine.kernels.Compilers.ensure", lambda *_: {})
    line, file = f"launch sm_90_build {CK_TILE} --device interpret", "sm_90_build/manifest.json"
    refused = check_every_field(tilewright, line, file, read(file))
    assert refused >= {*IN_EVERY_MANIFEST.split(), *IN_EVERY_INSTANCE.split(), "block_m", "sha256", "window"}


@pytest.mark.parametrize(
    ("path", "value", "words"),
    [
        (["selections"], [], "selections"),
        (["selections", 0, 0], [], "selections[0][0]"),
        (["selections", 0, 0], ["fp17"], "selections: datatype='fp17'"),
        (["selections", 0, 1], ["mux"], "selections: reduce_op='mux'"),
        (["op"], "transpos", "op='transpos'"),
        (["target"], "gpu", "target='gpu'"),
        (["instances", "../x"], {}, "'../x' is not an instance's name"),
        (["instances", TILE, "problems"], [], f"instances.{TILE}.problems"),
        (["instances", TILE, "config", "side"], GONE, "the knobs of transpose_blocks_s64"),
    ],
)
def test_a_manifest_with_values_of_the_right_type(tilewright, path, value, words):
    file = Path("cpu_build/manifest.json")
    file.write_text(json.dumps(spoiled(read(file), path, value)))
    for line in (SWEEP, f"launch cpu_build {TILE}"):
        tilewright(line).assert_refused(str(file), words)


def test_a_build_leaves_a_damaged_folder_as_it_is(tilewright):
    file = Path("cpu_build/manifest.json")
    file.write_text(
        text := json.dumps(spoiled(read(file), ["instances", TILE, "kernels", 0, "folder"], GONE))
    )
    finished = tilewright("build transpose --config transpose_config.json --working_path cpu_build")
    finished.assert_refused(str(file), f"instances.{TILE}.kernels[0]", "folder")
    assert (file.read_text(), len(list(Path("cpu_build/bin").iterdir()))) == (text, 2)


def test_a_plain_call_does_not_import_msgspec():
    script = "import sys, numpy, tilewright as tw; tw.transpose(numpy.ones((2, 3)))"
    assert run_python("-c", f"{script}; print('msgspec' in sys.modules)") == "False\n"
