"""The C libraries of NVIDIA builds. A mock driver shows that they launch just what Python would."""

import ctypes
import importlib.util
import json
import os
import random
import re
import shutil
import subprocess
from pathlib import Path

import many_operands
import pytest
import torch
from support import AWKWARD, ROOT, run_python

from tilewright.backends.gpu.cuda_driver import packed_parameters
from tilewright.backends.targets import target
from tilewright.core.errors import ArgumentError
from tilewright.engine.build import kernel_folder
from tilewright.engine.c_library import _initializer
from tilewright.engine.c_operands import problem_struct
from tilewright.engine.workloads import make_workload
from tilewright.ops import CATALOG
from tilewright.runtime.registry import resolve

pytestmark = pytest.mark.skipif(
    not all(map(shutil.which, ("cc", "c++", "cmake"))), reason="needs cc and cmake"
)

DEVICE = target("sm_90")
SLOTS = [number << 56 for number in (1, 2, 3, 4)]  # the buffers' addresses
STRICT = "-Wall -Wextra -Wpedantic -Werror -fsanitize=undefined -fno-sanitize-recover"
IMAGES = {"dtype": "fp16", "layout": "channels_last", "batch": 2, "channels": 8, "spatial": [9, 12]}
CALLER = """
#include <stdio.h>
#include "{name}.h"
static const {struct} problems[] = {{{problems}}};
int main(void) {{
  const tw_buffers buffers = {{{pointers}}};
  for (size_t at = 0; at < sizeof problems / sizeof *problems; at++) {{
    tw_sizes s = {{0}};
    int known = tw_{name}_sizes(problems + at, &s), status = tw_{name}(problems + at, &buffers, (void *)0x57);
    printf("status %d %d %zu %zu %zu %zu\\n", known, status, s.input, s.output, s.indices, s.workspace);
  }}
}}
"""


NAMED_CALLER = """
#include <stdio.h>
#include "{name}.h"
static const {struct} problems[] = {{{problems}}};
int main(void) {{
  const tw_{op}_operands operands = {{{pointers}}};
  for (size_t at = 0; at < sizeof problems / sizeof *problems; at++) {{
    tw_{op}_sizes s = {{0}};
    int known = tw_{name}_query(problems + at, &s);
    printf("status %d %d", known, tw_{name}_run(problems + at, &operands, (void *)0x57));
    {sizes}
    puts("");
  }}
}}
"""


def shell(*words, **variables):
    return subprocess.run(list(map(str, words)), capture_output=True, text=True, env=os.environ | variables)


def checked(*words, **variables):
    done = shell(*words, **variables)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-3000:]
    return done.stdout


def cuda_headers():
    return f"-I{Path(importlib.util.find_spec('triton').origin).parent / 'backends/nvidia/include'}"


@pytest.fixture(scope="module")
def mock(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    source, library = Path(__file__).with_name("mock_cuda.c"), folder / "libcuda.so.1"
    checked("cc", "-shared", "-fPIC", cuda_headers(), "-Wl,-soname,libcuda.so.1", source, "-o", library)
    return {"LD_LIBRARY_PATH": str(folder)}


def build(tilewright, op, config, arch="sm_90"):
    """The name and the instance of a config that has one."""
    Path("c.json").write_text(json.dumps(config))
    assert tilewright(f"build {op} --config c.json --working_path b --gpu_target {arch}").code == 0
    ((name, entry),) = json.loads(Path("b/manifest.json").read_text())["instances"].items()
    assert Path("b", entry["c_header"]).is_file()
    return name, resolve(CATALOG[op], entry["config"])


def call_from_c(name, op, structs, variables, pointers=SLOTS):
    listed = ", ".join(f"(void *){address}" for address in pointers)
    text = CALLER.format(
        name=name, struct=CATALOG[op].in_c.struct, problems=",\n".join(structs), pointers=listed
    )
    return run_c(name, text, variables)


def run_c(name, text, variables):
    Path("main.c").write_text(text)
    checked("cc", *STRICT.split(), "-Ib/c", "main.c", f"b/c/{name}.c", "b/c/tilewright.c", "-ldl", "-pthread")
    return checked("./a.out", **variables).splitlines()


def addresses_of(op):
    """Another one for each field of the op's struct of operands."""
    names = (*CATALOG[op].inputs, *CATALOG[op].outputs, "workspace")
    return {name: number << 56 for number, name in enumerate(names, 1)}


def call_by_names(name, op, structs, variables, **changes):
    addresses = addresses_of(op) | changes
    text = NAMED_CALLER.format(
        name=name,
        op=op,
        struct=problem_struct(CATALOG[op]),
        problems=",\n".join(structs),
        pointers=", ".join(f".{field} = (void *){address}" for field, address in addresses.items()),
        sizes=" ".join(f'printf(" %zu", s.{field});' for field in addresses),
    )
    return run_c(name, text, variables)


def struct_of(op, entry, other=False):
    return _initializer(CATALOG[op].in_c.fields(entry, make_workload(CATALOG[op], entry).problem), other)


def as_python_would(op, instance, entry, by_names=False):
    problem = make_workload(CATALOG[op], entry).problem
    program, folder = instance.lower(problem, DEVICE), kernel_folder(Path("b"), DEVICE)
    names = [problem.inputs.names[0], *problem.outputs.names, *problem.inputs.names[1:]]
    addresses = (
        addresses_of(op) if by_names else {**dict(zip(names, SLOTS, strict=False)), "workspace": SLOTS[3]}
    )
    end = 0
    for name, view in program.workspaces.items():
        addresses[name] = addresses["workspace"] + end
        end += -(-view.nbytes // 256) * 256
    for launch in program.launches:
        compiled, (packed, pointers) = folder.load(launch, DEVICE), packed_parameters(launch)
        packed, facts = bytearray(packed), compiled.metadata
        for offset, buffer in pointers:
            packed[offset : offset + 8] = addresses[buffer].to_bytes(8, "little")
        geometry = f"{launch.programs} {32 * launch.warps} {facts.shared}"
        yield f"launch {facts.name} {sum(compiled.asm['cubin'][:2048])} {geometry} 0x57 {packed.hex()}"
    if by_names:
        named = {name: view.nbytes for name, view in problem.operands.items()} | {"workspace": end}
        sizes = [named.get(name, 0) for name in addresses_of(op)]
    else:
        sizes = [*[*(view.nbytes for view in problem.buffers), 0][:3], end]
    yield f"status 0 0 {' '.join(map(str, sizes))}"


REFUSED = "status 1 1 0 0 0 0"
LARGE_TILE = {"block_m": {"values": [128]}, "block_n": {"values": [128]}, "warp_m": {"values": [8]}}


@pytest.mark.slow_except(op=["pool"])
@pytest.mark.parametrize(
    ("op", "config", "entry", "change"),
    [
        ("pool", {"variant": "pixels"}, IMAGES | {"op": "avg", "window": 2}, {"divisor": 3}),
        ("pool_backward", {"variant": "direct"}, IMAGES | {"op": "max", "window": 3}, {"indices": True}),
        ("unpool", {"variant": "owners"}, IMAGES | {"output_size": [18, 24]}, {"index_mode": "flat"}),
        (
            "transpose",
            {"variant": "tile", "tile_config": LARGE_TILE},
            {"dtype": "fp32", "shape": [512, 512, 512], "perm": [0, 2, 1]},
            {"perm": [2, 1, 0]},
        ),
        (
            "reduce",
            {"variant": "split"},
            {"op": "argmax", "dtype": "bf16", "shape": [2, 1 << 20], "dims": [1]},
            {"op": "argmin"},
        ),
    ],
)
def test_listed_problems(tilewright, mock, op, config, entry, change):
    name, instance = build(tilewright, op, config | {"problems": [entry]})
    structs = [struct_of(op, entry), struct_of(op, entry, other=True), struct_of(op, entry | change), "{0}"]
    assert call_from_c(name, op, structs, mock) == [*as_python_would(op, instance, entry)] * 2 + [REFUSED] * 2
    assert call_by_names(name, op, structs[:1], mock) == [*as_python_would(op, instance, entry, True)]


@pytest.mark.slow
def test_several_reductions_write_operands_of_their_names(tilewright, mock):
    entry = {"op": "var+mean", "correction": 1, "dtype": "fp16", "shape": [1 << 16, 64], "dims": [0]}
    name, instance = build(tilewright, "reduce", {"variant": "split", "problems": [entry]})
    fields = ".dtype = TW_FP16, .shape = {65536, 64}, .reduced = {1}"
    structs = [f"{{{fields}, .op = TW_WITH(TW_MEAN) | TW_WITH({op})}}" for op in ("TW_SAMPLE_VAR", "TW_VAR")]
    *accepted, refused = call_by_names(name, "reduce", structs, mock)
    assert accepted == [*as_python_would("reduce", instance, entry, True)]
    assert refused.startswith("status 1 1")
    (status,) = call_from_c(name, "reduce", structs[:1], mock)  # a tw_buffers has only one output
    assert status.startswith("status 0 2")


MIX_ENTRIES = [{"dtype": "fp32", "a": [5, 19], "b": [5, 19], **more} for more in ({"c": [19]}, {"scale": 3})]


def build_mix(tilewright, arch):
    many_operands.register()
    problems = [{"name": f"*/ {AWKWARD}", **entry} for entry in MIX_ENTRIES]
    return build(tilewright, "mix", {"variant": "flat", "problems": problems}, arch)


@pytest.mark.slow
def test_an_op_with_seven_operands(tilewright, mock):
    name, instance = build_mix(tilewright, "sm_90")
    wanted = [line for entry in MIX_ENTRIES for line in as_python_would("mix", instance, entry, True)]
    refused = "status 1 1" + " 0" * 8
    assert call_by_names(name, "mix", ["{1}", "{2}", "{0}", "{3}"], mock) == [*wanted, refused, refused]
    assert "tw_buffers" not in Path(f"b/c/{name}.h").read_text()

    def statuses(**changes):
        lines = call_by_names(name, "mix", ["{1}", "{2}"], mock, **changes)
        return [int(line.split()[2]) for line in lines if line.startswith("status")]

    assert statuses(c=0, workspace=0) == [2, 0]  # only the first problem has c
    assert statuses(a=4096, b=4096) == [0, 0]  # inputs may overlap
    assert statuses(c=4096, square=4096 + 64) == [2, 0]
    assert statuses(greater=4104) == [2, 2]


@pytest.mark.gpu
def test_an_op_with_seven_operands_on_a_gpu(tilewright, gpu):
    name, _ = build_mix(tilewright, gpu.device.arch)
    checked("cc", "-shared", "-fPIC", f"b/c/{name}.c", "b/c/tilewright.c", "-ldl", "-pthread", "-o", "mix.so")
    run = getattr(ctypes.CDLL(os.path.abspath("mix.so")), f"tw_{name}_run")
    inputs = [torch.randint(-9, 9, shape, device="cuda").float() for shape in ((5, 19), (5, 19), (19,))]
    wanted = many_operands.formula(*inputs)
    types = torch.float, torch.float, torch.int16, torch.float
    outputs = [torch.full((5, 19), -99, dtype=dtype, device="cuda") for dtype in types]
    operands = (ctypes.c_void_p * 8)(*(each.data_ptr() for each in inputs + outputs))
    stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
    assert run(ctypes.byref(ctypes.c_int64(1)), operands, stream) == 0
    torch.testing.assert_close(outputs, list(wanted), check_dtype=False)


def tile_config(rank, op, indexed, vector):
    knobs = {"pool_dim": rank, "reduce_op": op, "output_index": indexed, "propagate_nan": True}
    knobs |= {"block_m": 128, "thread_tile_m": vector}
    return {
        "description": AWKWARD,
        "block_config": {key: {"values": [value]} for key, value in knobs.items()},
    }


def draw_geometry(pick, rank):
    def numbers(*usual):
        return [pick([*usual] * 12 + [2**15, 2**26 + 1, 2**31 - 1]) for _ in range(rank)]

    return {
        "layout": pick(["channels_first", "channels_last"]),
        "batch": pick([1, 2, 5, 2**20]),
        "channels": pick([1, 3, 4, 64]),
        "spatial": numbers(1, 2, 7, 30),
        "window": numbers(1, 2, 3),
        "stride": numbers(1, 2, 3),
        "dilation": numbers(1, 1, 2),
        "padding": pick([0, list(zip(numbers(0, 1, 4), numbers(0, 2), strict=True))]),
        "ceil_mode": pick([False, True]),
    }


def raw_struct(entry):
    """It says what a user would, even of a problem that Python refuses."""
    pads = entry["padding"] or [(0, 0)]
    fields = {key: entry[key] for key in ("batch", "channels", "spatial", "window", "stride", "dilation")}
    fields |= {key: f"TW_{entry[key].upper()}" for key in ("dtype", "op", "layout")}
    fields |= {"pad_left": [each[0] for each in pads], "pad_right": [each[1] for each in pads]}
    fields |= {"ceil_mode": int(entry["ceil_mode"]), "divisor": entry.get("divisor") or 0}
    fields["exclude_pad"] = int(not entry.get("count_include_pad", True))
    fields["indices"] = f"TW_{entry['index_mode'].upper()}_INDICES" if entry["indices"] else 0
    return _initializer(fields)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rank", "op", "indexed", "vector"), [(3, "max", True, 4), (2, "avg", False, 2), (1, "min", True, 1)]
)
@pytest.mark.sampled(3)
def test_a_ck_tile_takes_any_geometry(tilewright, mock, rank, op, indexed, vector):
    name, instance = build(tilewright, "pool", tile_config(rank, op, indexed, vector))
    pick, structs, wanted = random.Random(rank).choice, [], []
    for _ in range(600):
        entry = draw_geometry(pick, rank) | {"op": op, "dtype": "fp16", "indices": indexed}
        entry["index_mode"] = pick(["plane", "flat"])
        if op == "avg":
            entry |= {"count_include_pad": pick([True, False]), "divisor": pick([None, None, -7])}
        structs.append(raw_struct(entry))
        try:
            problem = make_workload(CATALOG["pool"], entry).problem
            launchable = problem.outputs[0].size <= 128 * (2**31 - 1)
            fits = launchable and max(axis.out for axis in problem.axes) < 2**31
            wanted += as_python_would("pool", instance, entry) if fits else [REFUSED]
        except ArgumentError:
            wanted.append(REFUSED)
    assert 50 < wanted.count(REFUSED) < 450
    good = IMAGES | {"spatial": [8] * rank, "window": 2, "op": op, "indices": indexed}
    changes = [
        ".dtype = TW_FP32",
        ".op = TW_SUM",
        ".batch = -1",
        ".layout = 2",
        ".indices = TW_WINDOW_INDICES",
    ]
    changes += [".channels = INT64_MAX", ".p = 2", ".output_size = {2}", ".ceil_mode = -1", ".spatial = {0}"]
    changes += [
        ".spatial = {8, 8}" if rank != 2 else ".spatial = {8, 8, 8}",
        *[".skip_nan = 1"] * (op != "avg"),
    ]
    fields = CATALOG["pool"].in_c.fields(good, make_workload(CATALOG["pool"], good).problem)
    for key, value in (change[1:].split(" = ") for change in changes):
        structs.append(_initializer(fields | {key: value}))
    assert call_from_c(name, "pool", structs, mock) == wanted + [REFUSED] * len(changes)
    by_names = call_by_names(name, "pool", [struct_of("pool", good)], mock)
    assert by_names == [*as_python_would("pool", instance, good, True)]


@pytest.mark.slow
def test_error_codes(tilewright, mock):
    name, _ = build(tilewright, "pool", tile_config(2, "avg", False, 2))
    structs = [struct_of("pool", IMAGES | {"op": "avg", "window": 2})]

    def status(variables, pointers=SLOTS):
        return int(call_from_c(name, "pool", structs, variables, pointers)[-1].split()[2])

    buffers = [(4096, 8192), (0, 8192), (4096, 8200), (4096, 4112)]
    assert [status(mock, (*pair, 0, 0)) for pair in buffers] == [0, 2, 2, 2]
    assert [status(mock | {"MOCK_CUDA_ERROR": code}) for code in ("209", "201")] == [4, 5]
    Path("empty.c").write_text("int no_driver_here;")
    checked("cc", "-shared", "empty.c", "-o", "libcuda.so.1")
    assert status({"LD_LIBRARY_PATH": os.getcwd()}) == 3


@pytest.mark.slow
def test_cpp_links_two_builds_and_users_words_stay_text(tilewright):
    entry = {"name": f"*/ {AWKWARD}", "dtype": "fp32", "shape": [64, 64], "perm": [1, 0]}
    name, _ = build(tilewright, "transpose", {"variant": "tile", "problems": [entry]})
    Path("b").rename("other build")
    tile, _ = build(tilewright, "pool", tile_config(2, "avg", False, 2))
    Path("main.cpp").write_text(
        f'#include <cstdio>\n#include "{name}.h"\n#include "{tile}.h"\n'
        f"int main() {{ std::fputs(tw_{tile}_description, stdout); tw_transpose_problem p{{}};"
        f"return tw_{name}(&p, nullptr, nullptr) != TW_UNSUPPORTED; }}"
    )
    Path("CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.16)\nproject(app CXX)\n"
        'add_subdirectory(b/c)\nadd_subdirectory("other build/c")\n'
        f"add_executable(app main.cpp)\ntarget_link_libraries(app tilewright::{name} tilewright::{tile})"
    )
    checked("cmake", "-B", "out")
    checked("cmake", "--build", "out")
    assert checked("out/app") == AWKWARD


def test_pythons_own_launcher_passes_the_same(tilewright, mock):
    entry = {"op": "sum", "dtype": "fp32", "shape": [2, 1 << 20], "dims": [1]}
    name, instance = build(tilewright, "reduce", {"variant": "split", "problems": [entry]})
    code = f"""
import pathlib, tilewright as tw
from tilewright.backends.launch import prepare
from tilewright.backends.targets import target
from tilewright.engine import build, workloads
from tilewright.ops import CATALOG
device, problem = target("sm_90"), workloads.make_workload(CATALOG["reduce"], {entry}).problem
program = tw.instance("reduce", "{name}").lower(problem, device)
with build.kernel_folder(pathlib.Path({os.getcwd()!r}, "b"), device).in_use():
    prepare(program, problem.operands.names, device, lambda: 0x57)({[*SLOTS[:2], SLOTS[3]]})
"""
    assert run_python("-c", code, **mock).splitlines() == [*as_python_would("reduce", instance, entry)][:-1]


def build_example(tilewright, arch, variables):
    example = ROOT / "examples/c"
    assert (
        tilewright(f"build pool --config '{example}/config.json' --target {arch} --working_path k").code == 0
    )
    checked("cmake", "-S", example, "-B", "out", f"-DKERNELS={Path('k').resolve()}", **variables)
    checked("cmake", "--build", "out")
    return shell("out/max_pool", **variables)


@pytest.mark.slow
def test_the_example_builds_and_notices_a_kernel_that_did_not_run(tilewright, mock):
    done = build_example(tilewright, "sm_90", mock)
    assert (done.returncode, done.stdout[:7], done.stderr) == (1, "launch ", "max_pool: a wrong result\n")


@pytest.mark.gpu
def test_the_example_on_a_gpu(tilewright, gpu):
    done = build_example(tilewright, gpu.device.arch, {})
    assert (done.returncode, "outputs are right" in done.stdout) == (0, True), done.stderr


SMALL = {"dtype": "fp32", "shape": [4, 6], "perm": [1, 0]}
ON_A_THREAD = """
#include <cuda.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include "{name}.h"
extern int mock_primary_references;
extern CUcontext mock_launch_context;
static void *call(void *stream) {{
  const tw_transpose_problem problem = {problem};
  const tw_buffers buffers = {{.input = (void *)4096, .output = (void *)8192}};
  tw_status status = tw_{name}(&problem, &buffers, stream);
  CUcontext after;
  cuCtxGetCurrent(&after);
  printf("%s\\n%d %d %zx %zx %d\\n", tw_status_text(status), status, tw_last_driver_error(),
         (size_t)mock_launch_context, (size_t)after, mock_primary_references);
  return NULL;
}}
int main(int count, char **words) {{
  pthread_t thread;
  void *stream = (void *)(size_t)atoi(words[2]);
  if (count > 3) mock_primary_references = atoi(words[3]);
  if (words[1][0] == 'm') call(stream);
  else if (!pthread_create(&thread, NULL, call, stream)) pthread_join(thread, NULL);
  return TW_{name}_NEEDS_CUDA < 12;
}}
"""


def link_with_driver(source, name, mock, *flags):
    sources = source, f"b/c/{name}.c", "b/c/tilewright.c", f"{mock['LD_LIBRARY_PATH']}/libcuda.so.1"
    checked("cc", cuda_headers(), "-Ib/c", *flags, *sources, "-ldl", "-pthread")


def build_caller(tilewright, mock, arch="sm_90"):
    """A program that takes a thread ("main" or "new"), a stream, and the primary context's references."""
    name, _ = build(tilewright, "transpose", {"variant": "direct", "problems": [SMALL]}, arch)
    Path("main.c").write_text(ON_A_THREAD.format(name=name, problem=struct_of("transpose", SMALL)))
    link_with_driver("main.c", name, mock, "-fPIC", "-fsanitize=undefined", "-fno-sanitize-recover")
    return name


def test_a_thread_with_no_context_borrows_one(tilewright, mock):
    build_caller(tilewright, mock)

    def outcome(*words, **variables):
        """The status, the driver's error, the context at the launch and after it, and the references."""
        return checked("./a.out", *words, **mock, **variables).splitlines()[-1]

    assert outcome("main", 0x57) == "0 0 a a 0"  # its own context stays
    assert outcome("new", 0x57) == "0 0 b 0 0"  # the stream's
    assert [outcome("new", stream) for stream in (0, 1, 2)] == ["0 0 c 0 0"] * 3  # the buffer's
    assert outcome("new", 0, 3, MOCK_CUDA_MEMORY="pool") == "0 0 d1 0 3"  # its GPU's primary context
    assert outcome("new", 0, 0, MOCK_CUDA_MEMORY="pool") == "0 0 d1 0 1"  # which must outlive the launch
    assert outcome("new", 0, MOCK_CUDA_MEMORY="host") == "5 1 0 0 0"
    assert outcome("new", 0, 3, MOCK_CUDA_MEMORY="pool", MOCK_CUDA_ERROR="209") == "4 209 0 0 3"


@pytest.mark.gpu
def test_a_thread_with_no_context_on_a_gpu(tilewright, gpu, mock):
    name, _ = build(tilewright, "transpose", {"variant": "direct", "problems": [SMALL]}, gpu.device.arch)
    # The mock only stands in while linking, and it lacks some of these functions.
    flags = f"-DPROBLEM={struct_of('transpose', SMALL)}", "-shared", "-fPIC", "-o", "libcaller.so"
    link_with_driver(Path(__file__).with_name("new_thread.c"), name, mock, *flags)
    code = f"import ctypes; ctypes.CDLL({os.path.abspath('libcaller.so')!r}).main()"
    assert run_python("-c", code) == "all are right\n"


# Triton has two assemblers.
@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm_90", "sm_120"])
def test_a_build_names_the_driver_that_it_needs(tilewright, mock, arch):
    from triton.backends.nvidia.compiler import get_ptxas

    needed = int(get_ptxas(target(arch).sm).version.partition(".")[0])
    name = build_caller(tilewright, mock, arch)
    (kernel,) = json.loads(Path("b/manifest.json").read_text())["instances"][name]["kernels"]
    assert kernel["needs_cuda"] == needed
    assert re.findall(r"_NEEDS_CUDA (\d+)", Path(f"b/c/{name}.h").read_text()) == [str(needed)]

    old = mock | {"MOCK_CUDA_VERSION": f"{needed - 1}040", "MOCK_CUDA_NEEDED": f"{needed}000"}
    text = f"the kernel needs an NVIDIA driver for CUDA {needed} or newer, "
    text += f"and this one is for CUDA {needed - 1}.4"
    assert checked("./a.out", "main", 0, **old).splitlines() == [text, "3 200 0 a 0"]
    new_enough = mock | {"MOCK_CUDA_VERSION": f"{needed}000", "MOCK_CUDA_NEEDED": "99000"}
    assert checked("./a.out", "main", 0, **new_enough).splitlines()[-1] == "5 200 0 a 0"

    code = f"""
import os, pathlib, tilewright as tw
from tilewright.backends.launch import prepare
from tilewright.backends.targets import target
from tilewright.engine import build, workloads
from tilewright.ops import CATALOG
device, problem = target("{arch}"), workloads.make_workload(CATALOG["transpose"], {SMALL}).problem
with build.kernel_folder(pathlib.Path({os.getcwd()!r}, "b"), device).in_use():
    for version in ("{needed - 1}040", "{needed}000"):
        os.environ.update(MOCK_CUDA_VERSION=version, MOCK_CUDA_NEEDED="99000")
        try:
            program = tw.instance("transpose", "{name}").lower(problem, device)
            prepare(program, problem.operands.names, device, lambda: 0)
        except tw.DeviceError as error:
            print(error)
"""
    too_old, other = run_python("-c", code, **mock).splitlines()
    assert (too_old.startswith(text), other) == (True, "the CUDA driver reports error 200: unknown")
