"""The disk caches serve no stale, damaged or foreign kernel, and calls work without them."""

import ctypes
import json
import os
import shutil
import warnings
from pathlib import Path

import llvmlite
import numba
import numpy as np
import pytest
from numba.core.codegen import JITCPUCodegen
from support import ROOT, run_forked, run_python
from triton.runtime.cache import get_cache_manager

import tilewright as tw
from tilewright.backends import cache_warning, sources
from tilewright.backends.cpu import cache
from tilewright.backends.cpu import compile as cpu
from tilewright.backends.gpu import support
from tilewright.backends.gpu.cache import launcher_for
from tilewright.core.program import CpuLaunch
from tilewright.runtime.cache import forget_plans
from tilewright.runtime.dispatch import call_of
from tilewright.runtime.plan import make_plan

KERNEL = "tilewright.ops.pool.cpu.kernels:any"
X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def installation(tmp_path):
    """A copy of the package, which a test may edit."""
    ignored = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(ROOT / "src/tilewright", tmp_path / "site/tilewright", ignore=ignored)


def append_comment(path):
    path.write_text(path.read_text() + "# edited\n")


def digest_anew(kernel=KERNEL):
    """The digest that a new process would find."""
    sources._first_digest.cache_clear()
    return sources.source_digest(kernel)


@pytest.fixture
def hashed_copy(installation, monkeypatch):
    monkeypatch.setattr(sources, "_ROOT", str(installation))
    yield installation
    monkeypatch.undo()
    digest_anew()


def test_the_digest_covers_what_kernels_can_import_and_no_path(hashed_copy):
    installed = sources.source_digest(KERNEL)
    for name in ("cli/main.py", "engine/build.py", "torch/modules.py", "api/pool.py"):
        append_comment(hashed_copy / name)
    (hashed_copy / "core/.#dtypes.py").symlink_to("an editor's lock")
    seen = [digest_anew()]
    assert seen == [installed]
    for name in ("core/dtypes.py", "ops/pool/problem.py", "ops/reduce/gpu/parts.py", "backends/gpu/codec.py"):
        append_comment(hashed_copy / name)
        assert digest_anew() not in seen, name
        seen.append(digest_anew())


@pytest.mark.parametrize(
    ("kernel", "edited"), [("plug_in.kernels:f", "plug_in/helpers/rule.py"), ("lone:f", "lone.py")]
)
def test_the_digest_covers_a_kernels_own_package(hashed_copy, tmp_path, monkeypatch, kernel, edited):
    for name in ("plug_in/__init__.py", "plug_in/kernels.py", "plug_in/helpers/rule.py", "lone.py"):
        (tmp_path / "a" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "a" / name).touch()
    monkeypatch.syspath_prepend(tmp_path / "a")
    first, ours = digest_anew(kernel), digest_anew()
    monkeypatch.syspath_prepend(shutil.copytree(tmp_path / "a", tmp_path / "b"))
    assert digest_anew(kernel) == first
    append_comment(tmp_path / "b" / edited)
    second = digest_anew(kernel)
    assert digest_anew() == ours
    append_comment(hashed_copy / "core/dtypes.py")
    assert len({first, second, digest_anew(kernel)}) == 3


def test_a_kernel_in_no_package():
    with pytest.raises(tw.ArgumentError, match="'not_installed', which is no importable package"):
        sources.source_digest("not_installed.kernels:f")


class CpuCache:
    """A folder for CPU kernels, and calls that use it as a new process would."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.compilations, compile_now = folder, 0, cpu._compile

        def counted(*arguments):
            self.compilations += 1
            return compile_now(*arguments)

        monkeypatch.setenv("NUMBA_CACHE_DIR", str(folder))
        monkeypatch.setattr(cpu, "_compile", counted)
        monkeypatch.setattr(cache_warning, "_warned", set())

    def call(self):
        cpu._compiled.clear()
        forget_plans()
        assert tw.transpose(X).tolist() == [[0, 3], [1, 4], [2, 5]]

    @property
    def files(self):
        return sorted(path for path in self.folder.rglob("*") if path.is_file())


@pytest.fixture
def cpu_cache(tmp_path, monkeypatch):
    return CpuCache(tmp_path / "not/yet/there", monkeypatch)


def zeroed(content):
    start = min(1024, len(content) // 2)
    return (content[:start] + bytes(512) + content[start + 512 :])[: len(content)]


def test_a_damaged_cpu_kernel_is_replaced(cpu_cache):
    cpu_cache.call()
    (path,) = cpu_cache.files
    for count, damage in enumerate((zeroed, lambda content: content[:100], lambda content: b""), 2):
        path.write_bytes(damage(path.read_bytes()))
        cpu_cache.call()
        cpu_cache.call()
        assert (cpu_cache.compilations, cpu_cache.files) == (count, [path])


def test_another_processor_or_compiler_has_its_own_entry(tmp_path, monkeypatch):
    entries = [cache.CacheEntry.of(CpuLaunch(KERNEL, (), (), (), 1, 1))]
    for change in (
        (JITCPUCodegen, "magic_tuple", lambda self: ("x86_64", "one model", "+avx2")),
        (JITCPUCodegen, "magic_tuple", lambda self: ("x86_64", "another", "+avx2")),
        (JITCPUCodegen, "magic_tuple", lambda self: ("x86_64", "another", "-avx2")),
        (numba, "__version__", "99"),
        (llvmlite, "__version__", "99"),
    ):
        monkeypatch.setattr(*change)
        entries.append(cache.CacheEntry.of(CpuLaunch(KERNEL, (), (), (), 1, 1)))
    for number, entry in enumerate(entries):
        entry.write(tmp_path, b"%d" % number)
    assert [entry.read(tmp_path) for entry in entries] == [b"0", b"1", b"2", b"3", b"4", b"5"]
    shutil.copy(entries[1].path(tmp_path), entries[0].path(tmp_path))
    assert entries[0].read(tmp_path) is None


@pytest.mark.parametrize("cause", ["Not a directory", "No space left on device"])
def test_an_unusable_cpu_cache_warns_once(cpu_cache, tmp_path, cause):
    if cause == "Not a directory":
        (tmp_path / "not").touch()
    else:
        launch = make_plan(call_of(tw.transpose, X)).program.launches[0]
        path = cache.CacheEntry.of(launch).path(cpu_cache.folder)
        path.parent.mkdir(parents=True)
        path.symlink_to("/dev/full")
    with warnings.catch_warnings(record=True) as caught, pytest.MonkeyPatch.context() as patch:
        patch.setattr(cpu, "load", lambda entry: None)  # /dev/full never ends
        warnings.simplefilter("always")
        cpu_cache.call()
        cpu_cache.call()
    (warning,) = caught
    assert warning.category is tw.CacheWarning
    assert f"{tmp_path}/not/yet/there: {cause}." in str(warning.message)


def test_only_the_latest_used_versions_are_kept(tmp_path):
    versions = [
        cache.CacheEntry("tilewright", f"{number:016x}", "k") for number in range(cache.KEPT_VERSIONS + 1)
    ]
    plug_in = cache.CacheEntry("plug_in", "0" * 16, "k")
    for age, entry in enumerate([plug_in, *versions[:-1]]):
        entry.write(tmp_path, b"code")
        os.utime(entry.path(tmp_path).parent, (age, age))
    (tmp_path / "tilewright-notes").mkdir()
    os.utime(tmp_path / "tilewright-notes", (0, 0))
    versions[0].read(tmp_path)
    versions[-1].write(tmp_path, b"code")
    assert [entry for entry in [plug_in, *versions] if not entry.read(tmp_path)] == [versions[1]]
    assert (tmp_path / "tilewright-notes").exists()


def test_nothing_is_cached_once_the_sources_have_changed(hashed_copy, cpu_cache):
    append_comment(hashed_copy / "core/dtypes.py")
    cpu_cache.call()
    assert cpu_cache.files == []


def test_a_new_process_runs_a_cached_kernel_without_numbas_array_library(cpu_cache):
    cpu_cache.call()
    code = f"""if True:
        import sys, numpy as np, tilewright as tw
        print(tw.transpose(np.float32({X.tolist()})).tolist(), "numba.np.arraymath" in sys.modules)"""
    assert run_python("-c", code) == f"{X.T.tolist()} False\n"


def test_a_loaded_cpu_kernel_has_a_native_address(cpu_cache):
    cpu_cache.call()
    cpu_cache.call()
    launch = make_plan(call_of(tw.transpose, X)).program.launches[0]
    compiled = cpu.compile_kernel(launch)
    address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
    # Numba's convention puts pointers to the result and to an exception first.
    function = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * 9)(address)
    out, numbers, results = np.zeros((3, 2), np.float32), np.array(launch.scalars, np.int64), np.ones(2, int)
    status, exception, at, x, y = (each.ctypes.data for each in (results, results[1:], numbers, X, out))
    assert function(status, exception, 0, 0, launch.items, at, x, y, x) == 0
    assert (cpu_cache.compilations, out.tolist()) == (1, X.T.tolist())


@pytest.mark.slow
def test_an_edit_to_a_plug_in_reaches_its_cpu_kernel(tmp_path):
    (tmp_path / "plug_in").mkdir()
    (tmp_path / "plug_in/kernels.py").write_text(
        "from plug_in.rule import STATUS\n"
        "def leave(k):\n    with k.when(k.first == 0): k.return_status(STATUS)"
    )
    code = (
        "import sys; from tilewright.backends.cpu.compile import compile_kernel; sys.path += sys.argv[1:];"
        "from tilewright.core.program import CpuLaunch;"
        "launch = CpuLaunch('plug_in.kernels:leave', (), (), (), 1, 1);"
        "print(compile_kernel(launch).entry_point(0, 0, 1, 0, (0,)))"
    )
    for status in (7, 42):
        (tmp_path / "plug_in/rule.py").write_text(f"STATUS = {status}")
        assert run_python("-c", code, tmp_path, NUMBA_CACHE_DIR=str(tmp_path)) == f"{status}\n"
    assert len(list(tmp_path.glob("tilewright-plug_in-*/*.nbc"))) == 2


def test_a_disabled_jit_is_named(cpu_cache, monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    with pytest.raises(tw.DeviceError, match="NUMBA_DISABLE_JIT is set"):
        cpu_cache.call()


@pytest.mark.slow
def test_a_read_only_install_caches_its_kernels_elsewhere(installation, tmp_path, monkeypatch):
    for folder, _, _ in os.walk(installation):  # permissions would not stop root
        Path(folder, "__pycache__").touch()
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    code = "import numpy as np, tilewright as tw; print(tw.__file__, tw.reduce(np.ones(5), 'sum'))"
    where = {"PYTHONPATH": str(installation.parent), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    inodes = []
    for _ in range(2):
        assert run_python("-W", "error", "-c", code, **where) == f"{installation}/__init__.py 5.0\n"
        inodes += [path.stat().st_ino for path in (tmp_path / "cache").rglob("*.nbc")]
    assert inodes == [inodes[0]] * 2


def compile_for_gpu(scenario, folder, **variables):
    run = run_python if "PYTHONPATH" in variables else run_forked  # another installation needs a new Python
    return json.loads(run("tests/triton_cache.py", scenario, TRITON_CACHE_DIR=str(folder), **variables))


@pytest.mark.slow
def test_an_edit_behind_a_compile_time_record_reaches_the_gpu_binary(installation, tmp_path):
    where = {"PYTHONPATH": str(installation.parent)}
    assert compile_for_gpu("propagates_nan", tmp_path / "cache", **where) is True
    codec = installation / "backends/gpu/codec.py"
    codec.write_text(codec.read_text().replace(".NaN", ""))
    assert compile_for_gpu("propagates_nan", tmp_path / "cache", **where) is False


@pytest.mark.slow
def test_a_damaged_gpu_kernel_is_replaced(tmp_path):
    outcomes = compile_for_gpu("damage", tmp_path)
    assert outcomes == [{"same_kernel": True, "compilations": [1, 0]}] * 7


def test_an_unusable_gpu_cache_warns_once(tmp_path):
    (tmp_path / "file").touch()
    (warning,) = compile_for_gpu("warnings", tmp_path / "file/cache")
    assert warning.startswith(
        f"CacheWarning: cannot cache kernels in {tmp_path}/file/cache: Not a directory."
    )


def test_tritons_launcher_is_built_without_a_usable_cache(tmp_path, monkeypatch):
    class Kernel:
        def __getitem__(self, grid):
            return grid, Path(get_cache_manager("00").put(b"code", "launcher.so")).read_bytes()

    (tmp_path / "file").touch()
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "file"))
    monkeypatch.setattr(cache_warning, "_warned", set())
    with pytest.warns(tw.CacheWarning, match="set TRITON_CACHE_DIR"):
        assert launcher_for(Kernel(), 5) == ((5, 1, 1), b"code")


@pytest.mark.slow
def test_an_unusable_cache_does_not_rule_out_a_target(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "file"))
    assert support._compiles.__wrapped__("cuda", "87", 32)
