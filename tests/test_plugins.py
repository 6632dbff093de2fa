"""Variants and ops from other packages: registering them, loading them, and the engine on them."""

import dataclasses
import json
import os
import pickle
import shutil
import subprocess
import sys
import textwrap
import threading
from dataclasses import dataclass
from pathlib import Path

import many_operands
import own_variant
import pytest
from many_operands import MIX, OnCpu, OnGpu
from own_variant import Simple
from support import ROOT, assert_same, run_python, sample

import tilewright as tw
from tilewright import plugin
from tilewright.engine.tune import neighbours
from tilewright.ops import CATALOG, OPS
from tilewright.plugin import Instance, knob
from tilewright.runtime import plugins, store
from tilewright.runtime.cache import forget_plans

X = sample((6, 5))
NAME = "transpose_simple_s8_up"
QUICK = "-warmup=0 -repeat=1 -flush_cache=false"
MATRIX = {"dtype": "fp32", "shape": [6, 5], "perm": [1, 0]}


@pytest.fixture(autouse=True)
def _own_store(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path / "store"))
    yield
    forget_plans()


def python_path(*folders):
    return os.pathsep.join([*map(str, folders), *filter(None, [os.environ.get("PYTHONPATH")])])


def test_a_variant_by_each_form_of_config():
    own_variant.register()
    own_variant.register()
    assert [each for each in tw.instances("transpose") if isinstance(each, Simple)] == [Simple()]
    for config in ("transpose_simple_s8_down", {"order": "down"}, Simple(order="down")):
        assert tw.explain(tw.transpose, X, config=config).instance == Simple(8, "down")
        assert_same(tw.transpose(X, config=config), X.T)
    with pytest.raises(tw.UnsupportedError, match="only fp32 matrices"):
        tw.transpose(X[0], config=NAME)
    # Neither a plain call nor a config that meant a built-in variant changes.
    assert tw.explain(tw.transpose, X).instance.variant == "blocks"
    assert tw.instance("transpose", {"side": 8}).variant == "blocks"


def test_a_variant_that_is_not_registered():
    for config in (NAME, {"variant": "simple"}, Simple()):
        with pytest.raises(tw.ArgumentError, match="simple"):
            tw.transpose(X, config=config)


def test_the_tuner_reaches_every_kind_of_knob():
    assert set(neighbours(Simple())) == {Simple(50), Simple(8, "down"), Simple(50, "down")}
    assert list(neighbours(OnCpu())) == [OnCpu(True)]


def variant(decorate=True, **members):
    usual = {"variant": "new", "pattern": "new_{n}", "n": knob(1, (1, 2)), "lower": lambda *_: None}
    members = {name: value for name, value in (usual | members).items() if value is not None}
    made = type("New", (Instance,), {"__annotations__": {"n": int}, **members})
    return dataclass(frozen=True)(made) if decorate else made


@pytest.mark.parametrize(
    ("item", "op", "words"),
    [
        (variant(variant="blocks"), "transpose", "already has a variant 'blocks', which is .*Blocks"),
        (variant(pattern="transpose_blocks_s{n}"), "transpose", "would name instances of both"),
        (variant(pattern="new"), "transpose", "lacks {n}"),
        (variant(pattern="new/{n}"), "transpose", "letters, digits and underscores"),
        (variant(pattern=None), "transpose", "give it a pattern"),
        (variant(variant=None), "transpose", "New.variant is None"),
        (variant(backend="tpu"), "transpose", "'cpu' or 'gpu'"),
        (variant(lower=None), "transpose", "has no lower"),
        (variant(n=1), "transpose", "New.n is no knob"),
        (variant(decorate=False), "transpose", "@dataclass"),
        (variant(), "transpos", "did you mean 'transpose'"),
        (variant(), None, "needs the name of its op"),
        (Simple(), "transpose", "not a variant"),
        (MIX, "pool", "whole op"),
        (dataclasses.replace(MIX, name="pool"), None, "Tilewright already has an op named 'pool'"),
        (dataclasses.replace(MIX, name="my op"), None, "letters, digits and underscores"),
        (dataclasses.replace(MIX, inputs="abc"), None, "pass a tuple"),
        (dataclasses.replace(MIX, outputs=("a",)), None, "each name once"),
        (dataclasses.replace(MIX, outputs=("out",)), None, "cannot have the operand 'out'"),
        (dataclasses.replace(MIX, inputs=("scale",)), None, "rename the option"),
        (dataclasses.replace(MIX, variants=()), None, "no variants"),
        (dataclasses.replace(MIX, variants=(OnCpu, OnCpu)), None, "already has a variant 'rows'"),
    ],
)
def test_what_cannot_be_registered(item, op, words):
    with pytest.raises(tw.TilewrightError, match=words):
        tw.register(item, op=op)
    assert plugins.registrations == []


def test_a_clash_between_plugins_names_the_first():
    many_operands.register()
    with pytest.raises(tw.ArgumentError, match="many_operands already has an op named 'mix'"):
        tw.register(dataclasses.replace(MIX))


def test_an_op_with_one_back_end():
    call = plugin.Call(dataclasses.replace(MIX, variants=(OnGpu,)), {"a": X, "b": X}, MIX.options_type())
    with pytest.raises(tw.UnsupportedError, match="mix has no CPU kernel"):
        plugin.operation(call.op)(_returning(call))(X, X, None)


def _returning(call):
    def function(a, b, c):
        return call

    return function


def test_ops_pickle_by_name():
    for op in (*OPS.values(), MIX):
        assert pickle.loads(pickle.dumps(op)) is op
    assert (OPS["pool_backward"].import_path, MIX.import_path) == (
        "tilewright.ops.pool.backward:POOL_BACKWARD",
        "many_operands:MIX",
    )
    with pytest.raises(tw.ArgumentError, match="top level of a module"):
        pickle.dumps(dataclasses.replace(MIX))


def test_tuning_refuses_a_variant_that_workers_cannot_import():
    @dataclass(frozen=True)
    class Local(Simple):
        pass

    tw.register(Local, op="transpose")
    with pytest.raises(tw.ArgumentError, match=r"cannot import .*Local"):
        tw.tune(tw.transpose, X)


def test_a_stored_result_whose_plugin_is_gone():
    own_variant.register()
    explanation = tw.explain(tw.transpose, X)
    store.save(OPS["transpose"], explanation.problem, explanation.device, Simple(), {})
    assert tw.explain(tw.transpose, X).instance == Simple()
    plugins.registrations.clear()
    forget_plans()
    with pytest.warns(tw.TuningWarning, match="needs the plug-in own_variant"):
        assert_same(tw.transpose(X), X.T)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Makes a module and its entry point, as pip would."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(plugins, "_loaded", threading.Event())
    modules = []

    def write(module, source, target=None):
        (tmp_path / f"{module}.py").write_text(textwrap.dedent(source))
        info = tmp_path / f"{module}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[tilewright.plugins]\n{module} = {target or module}\n")
        modules.append(module)

    yield write
    for module in modules:
        sys.modules.pop(module, None)


GOOD = "import own_variant, tilewright as tw; tw.register(own_variant.Simple, op='transpose')"


@pytest.mark.parametrize(
    ("source", "target", "cause"),
    [
        ("import no_such_module", None, "ModuleNotFoundError"),
        ("def (", None, "SyntaxError"),
        ("raise SystemExit(3)", None, "SystemExit"),
        (
            "import many_operands, tilewright as tw; tw.register(many_operands.MIX); 1 / 0",
            None,
            "ZeroDivision",
        ),
        (
            "import tilewright as tw; tw.register(type(tw.instances('unpool')[0]), op='nothing')",
            None,
            "'nothing'",
        ),
        ("", "a_bad_one:setup", "must name a module"),
    ],
)
def test_a_plugin_that_fails_is_named_once_and_skipped(install, source, target, cause):
    install("a_bad_one", source, target)
    install("good_one", GOOD)
    with pytest.warns(tw.PluginWarning, match=f"a_bad_one.*{cause}") as caught:
        found = [Simple() in tw.instances("transpose") for _ in range(2)]
    assert (found, len(caught), list(CATALOG)) == ([True, True], 1, list(OPS))


def test_plugins_load_only_when_a_name_is_unknown(install):
    install("good_one", GOOD)
    explanation = tw.explain(tw.transpose, X)
    store.save(OPS["transpose"], explanation.problem, explanation.device, explanation.instance, {})
    for config in (None, explanation.instance.name, {"side": 8}):
        tw.explain(tw.transpose, X, config=config)
    assert "good_one" not in sys.modules
    store.save(OPS["transpose"], explanation.problem, explanation.device, Simple(), {})
    assert tw.explain(tw.transpose, X).instance == Simple()


def test_the_command_line_names_a_broken_plugin(install, tilewright, monkeypatch):
    install("a_bad_one", "raise OSError('no licence')")
    Path("by_variable.py").write_text(GOOD)
    monkeypatch.setenv("TILEWRIGHT_PLUGINS", "by_variable")
    finished = tilewright("list transpose --gpu_target cpu --datatype fp32 --pattern simple --rejected")
    del sys.modules["by_variable"]
    assert (finished.code, finished.err.count("\n")) == (0, 1)
    assert "warning: skipping the plug-in a_bad_one, from the entry point 'a_bad_one'" in finished.err
    assert tilewright("info --json").json["plugins"] == {"by_variable": "transpose's variant simple"}


def test_the_default_space_has_a_plugins_instances(tilewright):
    own_variant.register()
    many_operands.register()
    assert (
        f"{NAME}: it takes only fp32 matrices" in tilewright("list transpose --gpu_target cpu --rejected").out
    )
    assert tilewright("list mix --gpu_target sm_90").out.split() == ["mix_flat_b64"]
    assert "simple" in tilewright("list transpose --schema").json["properties"]["variant"]["enum"]
    tilewright("build mix --gpu_target cpu").assert_refused("no problem for mix_rows_False")
    tilewright("mix").assert_refused("tilewright run")


def test_importing_the_pieces_loads_no_compiler():
    code = """
import sys, tilewright.plugin as plugin
print(sorted({"torch", "triton", "numba", "importlib.metadata"} & set(sys.modules)))
"""
    assert run_python("-c", code) == "[]\n"
    assert [getattr(plugin, name).__name__ for name in plugin.__all__] == plugin.__all__


@pytest.mark.slow
def test_a_plain_register_call_reaches_launchers_and_workers(tilewright):
    own_variant.register()
    config = {"variant": "simple", "tile_config": {"order": {"values": ["up", "down"]}}, "problems": [MATRIX]}
    Path("c.json").write_text(json.dumps(config))
    assert tilewright("build transpose --config c.json --gpu_target cpu --working_path b").code == 0
    assert "2 passed, 0 failed" in tilewright(f"sweep b {QUICK}").out

    def launch(*folders):
        variables = os.environ | {"PYTHONPATH": python_path(*folders)}
        command = [f"b/bin/benchmark_{NAME}", *QUICK.split()]
        return subprocess.run(command, env=variables, capture_output=True, text=True)

    assert "Verification: passed" in launch(ROOT / "tests").stdout
    without = launch()
    assert (without.returncode, "needs the plug-in own_variant" in without.stderr) == (2, True)


@pytest.mark.slow
def test_tuning_tries_a_plugins_variant():
    """Every instance of the built-in variant does this small problem in one tile, so they count as one."""
    alone = tw.tune(tw.transpose, X[:2, :2], seconds=600)  # it ends when no candidate is left
    own_variant.register()
    tuning = tw.tune(tw.transpose, X[:2, :2], seconds=600)
    assert (tuning.tried - alone.tried, tuning.failures) == (2, {})


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """The folder into which pip has installed the example. It uses no network."""
    root = tmp_path_factory.mktemp("example")
    shutil.copytree(ROOT / "examples/own_kernel", root / "source")  # a build leaves files beside its source
    offline = "--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"
    run_python("-m", "pip", "install", *offline, "--target", root / "site", root / "source")
    return root / "site"


def command(site, line):
    """The command line in a new process, which can know the example only through its entry point."""
    variables = {key: value for key, value in os.environ.items() if key != "TRITON_INTERPRET"}
    words = [sys.executable, "-m", "tilewright", *line] if isinstance(line, list) else line.split()
    done = subprocess.run(
        words, env=variables | {"PYTHONPATH": python_path(site)}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


SWIGLU = {"family": "swiglu", "dtype": "fp16", "gate": [7, 300], "up": [7, 300]}


@pytest.mark.slow
@pytest.mark.usefixtures("tilewright")
def test_the_example_is_tuned_benched_and_reported(example, device):
    Path("w.json").write_text(json.dumps([{"name": "mlp", **SWIGLU}]))
    tuning = json.loads(command(example, f"tune w.json --device {device} --seconds 600 --json".split()))
    assert (tuning["tried"] >= 3, tuning["failures"]) == (True, {})
    code = f"""
import torch, tilewright as tw
from own_kernel import swiglu
gate, up = torch.randn(2, 300, 7, dtype=torch.half, device="{device}").mT
torch.testing.assert_close(swiglu(gate, up), (torch.nn.functional.silu(gate.float()) * up).half())
explanation = tw.explain(swiglu, gate, up)
print(explanation.instance, explanation.source)
"""
    assert run_python("-c", code, PYTHONPATH=python_path(example)) == f"{tuning['instance']} tuning store\n"
    command(example, f"bench w.json --device {device} --peers none --repeat 2 --json r.json".split())
    (result,) = json.loads(Path("r.json").read_text())["results"]
    assert (result["verified"], result["chosen_by"]) == (True, "tuning store")
    command(example, ["report", "r.json"])
    assert tuning["instance"] in Path("report.html").read_text()


@pytest.mark.slow
@pytest.mark.usefixtures("tilewright")
def test_the_example_is_built_launched_and_swept(example, machine):
    device = machine.device
    target = "sm_90" if device.kind == "interpret" else device.arch
    config = {"variant": "vectors" if device.kind == "cpu" else "blocks", "problems": [SWIGLU]}
    Path("c.json").write_text(json.dumps(config))
    (name,) = command(example, f"list swiglu --gpu_target {target}".split()).split()
    build = f"build swiglu --config c.json --gpu_target {target} --working_path b".split()
    assert "1 kernel(s) compiled" in command(example, build)
    assert "Verification: passed" in command(example, f"b/bin/benchmark_{name} --device {device} {QUICK}")
    assert "1 passed, 0 failed" in command(example, f"sweep b --device {device} {QUICK}".split())


@pytest.mark.slow
@pytest.mark.usefixtures("tilewright")
def test_an_edit_to_the_example_reaches_its_cached_kernel(example):
    shutil.copytree(example, "site")
    code = "import numpy as np, own_kernel; x = np.full(1, 32, 'f4'); print(*own_kernel.swiglu(x, x))"
    variables = {
        "PYTHONPATH": python_path(Path("site").resolve()),
        "NUMBA_CACHE_DIR": os.path.abspath("cache"),
    }
    assert run_python("-c", code, **variables) == "1024.0\n"
    kernel = Path("site/own_kernel/cpu.py")
    kernel.write_text(kernel.read_text().replace("g / (1 +", "g / (4.0 +"))
    assert run_python("-c", code, **variables) == "256.0\n"


@pytest.mark.slow
@pytest.mark.sampled(0)
def test_an_exported_model_finds_the_operator_of_a_plugin(example, tmp_path):
    save = f"""
import torch, own_kernel
class Model(torch.nn.Module):
    def forward(self, x):
        return own_kernel.swiglu(x, 2 * x)
torch.export.save(torch.export.export(Model(), (torch.ones(4),)), "{tmp_path}/m.pt2")
"""
    load = f"""
import torch, tilewright.torch
print(torch.export.load("{tmp_path}/m.pt2").module()(torch.full((4,), 32.0)).tolist())
import many_operands  # this one registers later
print(torch.ops.tilewright.mix)
"""
    run_python("-c", save, PYTHONPATH=python_path(example))
    printed = run_python("-c", load, PYTHONPATH=python_path(example, ROOT / "tests"))
    assert printed == f"{[2048.0] * 4}\ntilewright.mix\n"
