"""Where the release's files are, and how it named a processor."""

import json
import platform
import re
import shutil
from pathlib import Path

FILES = Path(__file__).with_name("files")
INTERFACE = Path(__file__).with_name("interface")


def recorded(name):
    return json.loads((INTERFACE / f"{name}.json").read_text())


def this_cpu():
    """Tuning entries and journals hold this name, so another spelling would orphan them."""
    info = Path("/proc/cpuinfo")
    found = re.search(r"^model name\s*:(.*)", info.read_text(), re.MULTILINE) if info.exists() else None
    return found[1].strip() if found else platform.processor() or platform.machine()


def copy_files():
    """Into the current folder. The copied results name this machine's processor."""
    shutil.copytree(FILES, ".", dirs_exist_ok=True)
    theirs = json.loads(Path("bench.json").read_text())["device"]["name"]
    for path in map(Path, ("bench.json", "sweep.json", "cpu_build/sweep.jsonl")):
        path.write_text(path.read_text().replace(json.dumps(theirs), json.dumps(this_cpu())))
