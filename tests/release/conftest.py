import json
import shutil
from pathlib import Path

import pytest
from release.recorded import FILES, this_cpu


@pytest.fixture
def files(tilewright):
    """A copy of the release's files in the current folder. Their results name this machine's processor."""
    shutil.copytree(FILES, ".", dirs_exist_ok=True)
    theirs = json.loads(Path("bench.json").read_text())["device"]["name"]
    for path in map(Path, ("bench.json", "sweep.json", "cpu_build/sweep.jsonl")):
        path.write_text(path.read_text().replace(json.dumps(theirs), json.dumps(this_cpu())))
