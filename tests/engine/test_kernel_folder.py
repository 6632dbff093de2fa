"""A build's kernels: each is there and whole, or the build fails and the next one makes it."""

import json
import shutil
from importlib import metadata
from pathlib import Path

import pytest
import triton

from tilewright.engine.kernels import recipe_of

BUILD = "build transpose --config c.json --working_path b --gpu_target {}".format


def write_config(variant, **knobs):
    problems = [{"shape": [40, 6], "perm": [1, 0], "dtype": "uint8"}]
    Path("c.json").write_text(json.dumps({"variant": variant, "problems": problems, **knobs}))


@pytest.mark.slow
@pytest.mark.new_workers
def test_a_cpu_build_fails_without_room_for_its_binary(tilewright, monkeypatch, tmp_path):
    """Only the workers' files are limited, so the manifest and each info.json still fit."""
    write_config("blocks")
    Path("limit").mkdir()
    Path("limit/sitecustomize.py").write_text(
        "import resource, sys\n"
        "sys.dont_write_bytecode = True\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))\n"
    )
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path / "limit")
        failed = tilewright(BUILD("cpu"))
    assert (failed.code, "File too large" in failed.err, "0 kernel(s)" in failed.out) == (1, True, True), (
        failed
    )
    assert json.loads(Path("b/manifest.json").read_text())["instances"] == {}
    assert "1 kernel(s) compiled" in tilewright(BUILD("cpu")).out
    assert len(list(Path("b").rglob("*.nbc"))) == 1


def zero_the_middle(path):
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(bytes(16))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "variant", "patterns"),
    [("cpu", "blocks", ["*.nbc"]), ("sm_90", "direct", ["*.cubin", "*.ptx", "kernel.json"])],
)
def test_a_missing_or_damaged_file_is_built_again(tilewright, target, variant, patterns):
    write_config(variant)
    tilewright(BUILD(target))
    for pattern in patterns:
        (path,) = Path("b").rglob(pattern)
        for spoil in (zero_the_middle, Path.unlink):
            spoil(path)
            assert "1 kernel(s) compiled" in tilewright(BUILD(target)).out
            assert "0 kernel(s) compiled" in tilewright(BUILD(target)).out
    shutil.move("b", "moved")
    assert "0 kernel(s) compiled" in tilewright(BUILD(target).replace(" b ", " moved ")).out


def test_triton_under_another_distributions_name(tilewright, monkeypatch):
    version = metadata.version

    def without_triton(name):
        return version("not-installed" if name == "triton" else name)

    monkeypatch.setattr(metadata, "version", without_triton)
    recipe = recipe_of.__wrapped__("tilewright.ops.transpose.gpu.direct_kernel:any", "gpu")
    assert recipe.split()[:2] == ["triton", triton.__version__]
    assert tilewright("info --json").json["versions"]["triton"] == triton.__version__
