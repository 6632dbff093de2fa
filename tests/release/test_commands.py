"""The release's flags, and what its commands print."""

import contextlib
import shlex

import pytest
from release import commands
from release.recorded import recorded

FLAGS = recorded("flags")


def takes(tilewright, line):
    """--help exits as soon as the flags before it have been read."""
    with contextlib.suppress(SystemExit):
        tilewright(f"{line} --help")
        return False
    return True


@pytest.mark.parametrize("command", dict.fromkeys(key.split()[0] for key in FLAGS))
def test_flags(tilewright, command):
    words = []
    for flag, values in ((key.split()[1], FLAGS[key]) for key in FLAGS if key.split()[0] == command):
        name = flag.lstrip("-")
        for spelling in (
            f"-{name}",
            f"--{name}",
            f"--{name.replace('_', '-')}",
            f"-{name.replace('-', '_')}",
        ):
            for value in values:
                words += [spelling] if value is None else [f"{spelling}={value}", f"{spelling} {value}"]
    if not takes(tilewright, f"{command} {' '.join(words)}"):
        pytest.fail(f"refused: {[word for word in words if not takes(tilewright, f'{command} {word}')]}")
    assert not takes(tilewright, f"{command} --no-such-flag")


@pytest.mark.usefixtures("release_files")
@pytest.mark.parametrize(("line", "names"), recorded("lists").items())
def test_configs_give_the_same_instances(tilewright, line, names):
    listed = tilewright(line).out.split()
    if "--config" in shlex.split(line):
        assert listed == names
    else:  # a shipped config may grow
        assert set(listed) >= set(names)


@pytest.mark.parametrize(("line", "released"), recorded("outputs").items(), ids=recorded("outputs"))
def test_one_problem(tilewright, line, released):
    found = commands.one_problem(lambda line: tilewright(line).out, line)
    assert set(found["keys"]) >= set(released["keys"])
    assert found["problem"].items() >= released["problem"].items()
    # Rows are appended to files that the release began, so the columns cannot even grow.
    assert (found["csv_header"], found["result"]) == (released["csv_header"], released["result"])
