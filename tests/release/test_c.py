"""The release's C structs, enums and prototypes."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from release.commands import C_CALLS
from release.recorded import FILES, INTERFACE

import tilewright as tw

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs cc")

PROGRAM = """
#include <stdio.h>
#include "{name}.h"

int main(void) {{
  {struct} problem = {{{fields}}};
  tw_buffers none = {{0}};
  tw_sizes sizes;
  if (tw_{name}_sizes(&problem, &sizes) != TW_OK) return 1;
  if (tw_{name}(&problem, &none, NULL) != TW_BAD_BUFFER) return 2;
  problem.dtype = TW_BOOL;
  if (tw_{name}(&problem, &none, NULL) != TW_UNSUPPORTED) return 3;
  if (!*tw_status_text(TW_UNSUPPORTED) || tw_last_driver_error() || *tw_{name}_description) return 4;
  printf("%zu %zu %zu", sizes.input, sizes.output, sizes.indices);
}}
"""
BYTES = {
    "pool": "3072 768 0",
    "pool_backward": "768 3072 0",
    "unpool": "3072 12288 6144",
    "transpose": "240 240 0",
    "reduce": "144 36 0",
}


def cc(*words):
    done = subprocess.run(
        ["cc", "-std=c11", "-Wall", "-Werror", *map(str, words)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_layouts_values_and_prototypes():
    folders = {header.parent for header in Path(tw.__file__).parent.rglob("tilewright*.h")}
    cc("-fsyntax-only", *(f"-I{folder}" for folder in folders), INTERFACE / "layout.c")


@pytest.mark.parametrize(
    "op", [op if op == "pool" else pytest.param(op, marks=pytest.mark.slow) for op in C_CALLS]
)
def test_a_program_links_with_a_new_library(tilewright, op):
    """It is compiled with the release's headers, and then with the new ones."""
    config, fields = C_CALLS[op]
    Path("c.json").write_text(json.dumps(config))
    assert tilewright(f"build {op} --config c.json --gpu_target sm_90 --working_path b").code == 0
    (name,) = json.loads(Path("b/manifest.json").read_text())["instances"]
    struct = f"tw_{op.removesuffix('_backward')}_problem"
    Path("main.c").write_text(PROGRAM.format(name=name, struct=struct, fields=fields))
    for headers in (FILES / "include", "b/c"):
        cc(f"-I{headers}", "main.c", *Path("b/c").glob("*.c"), "-ldl", "-pthread")
        assert subprocess.check_output("./a.out", text=True) == BYTES[op]
