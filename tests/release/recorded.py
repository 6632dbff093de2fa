"""Where the release's files are, and how it named a processor."""

import json
import platform
import re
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
