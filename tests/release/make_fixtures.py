"""Write `files/` and `interface/` with the Tilewright that is imported. README.md says how to run it.

Unlike the tests, this may look inside the release.
"""

import argparse
import dataclasses
import importlib
import inspect
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import torch
from release import calls, commands, networks, returned
from release.signatures import spelled

import tilewright as tw
from tilewright.cli.main import _COMMANDS
from tilewright.core.op import Problem

FILES, INTERFACE = (Path(__file__).resolve().with_name(name) for name in ("files", "interface"))
OPS = tuple(commands.C_CALLS)


def run(line):
    return subprocess.check_output([sys.executable, "-m", "tilewright", *shlex.split(line)], text=True)


def record(name, entries):
    """One line for each entry, so that a diff can be read."""
    lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
    (INTERFACE / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def keep(*patterns):
    for path in (path for pattern in patterns for path in Path().glob(pattern)):
        (FILES / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, FILES / path)


def engine_files():
    for line in commands.BUILDS.values():
        run(line)
    run(f"{commands.SWEEP} --json sweep.json --csv sweep.csv --best best.txt")
    run(f"{commands.BENCH} --json bench.json")
    for launcher in Path().glob("*_build/bin/*"):
        launcher.write_text(launcher.read_text().replace(sys.executable, "/usr/bin/python3"))
    keep("*_build/manifest.json", "*_build/bin/*", "*_build/kernels/*/info.json", "cpu_build/sweep.jsonl")
    keep("sweep.json", "sweep.csv", "best.txt", "bench.json")
    record("lists", {line: run(line).split() for line in commands.LISTS})
    record("outputs", {line: commands.one_problem(run, line) for line in commands.ONE_PROBLEM})


def tuning_entries():
    paths = {
        name: tw.tune(function, *args, seconds=3, **kwargs).path
        for name, (function, args, kwargs) in calls.CALLS.items()
    }
    keep(*(str(path.relative_to(Path.cwd())) for path in paths.values()))
    record("tuned", {name: json.loads(path.read_text())["instance"] for name, path in paths.items()})
    shutil.rmtree("tuning")


def export(model, name, **options):
    program = torch.export.export(model, (networks.images(),), **options)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it holds this machine's paths
    program.example_inputs = None
    torch.export.save(program, FILES / name)


def models():
    model = tw.torch.accelerate(networks.network())
    stand_ins = [getattr(tw.torch, name)(2) for name in tw.torch.__all__ if name.endswith(("1d", "2d", "3d"))]
    torch.save({"model": model, "modules": stand_ins}, FILES / "accelerated.pt")
    export(model, "training.pt2")  # its max pools also give the indices that the gradient needs
    with torch.no_grad():
        export(model, "inference.pt2")
    free = torch.export.Dim.DYNAMIC
    export(networks.EveryOperator(), "operators.pt2", dynamic_shapes=[{0: free, 2: free, 3: free}])


def members(value, names):
    """A method's signature, and None for any other attribute."""
    found = {name: getattr(value, name) for name in names if not name.startswith("_")}
    return {name: spelled(each) if inspect.ismethod(each) else None for name, each in found.items()}


def python_interface():
    names = [*tw.__all__, *(f"torch.{name}" for name in tw.torch.__all__)]
    names += [
        f"torch.functional.{name}" for name in vars(tw.torch.functional) if re.match(r"[a-z]\w+\dd", name)
    ]
    signatures, bases = {}, {}
    for name in names:
        value = eval(f"tw.{name}")
        is_error = inspect.isclass(value) and issubclass(value, Exception)
        signatures[name] = spelled(value) if callable(value) and not is_error else None
        if is_error:
            bases[name] = [each.__name__ for each in value.__mro__[1:]]
        elif inspect.isclass(value) and issubclass(value, torch.nn.Module):
            signatures[f"{name}.forward"] = spelled(value.forward)
    record("signatures", signatures)
    record("errors", bases)
    record("explanations", {name: returned.facts(each) for name, each in calls.explanations().items()})
    record("instances", {each.name: [op, each.config] for op in OPS for each in tw.instances(op)})
    attributes = {}
    for label, value in returned.objects().items():
        names = [field.name for field in dataclasses.fields(value)]
        if isinstance(value, Problem):
            names += dir(Problem)  # an op's own properties serve its kernels
        elif label.endswith("input"):
            names += ["size", "nbytes"]
        elif label.endswith("dtype"):
            names = ["name", "itemsize", "numpy"]
        else:
            names = dir(value)
        attributes[label] = members(value, names)
    record("attributes", attributes)


def values_of(action):
    """Words that the flag takes. None stands for the flag alone."""
    alone = [None] if action.nargs in (0, "?") else []
    if action.nargs == 0 or action.choices:
        return alone + list(action.choices or ())
    if action.type in (None, Path):
        return [*alone, "x"]
    taken = []
    for word in ("0", "1", "2", "7", "-1", "2,3", "0.5,2", "5%", "true", "off", "fp8", "bf8", "NHWC"):
        try:
            action.type(word)
            taken.append(word)
        except (argparse.ArgumentTypeError, ValueError):
            pass
    assert taken, action
    return alone + taken


def flags():
    found = {}
    for command in (each for each in _COMMANDS if each != "launch"):
        with mock.patch.object(argparse.ArgumentParser, "parse_intermixed_args", autospec=True) as parse:
            parse.side_effect = StopIteration
            try:
                importlib.import_module(f"tilewright.cli.{command}").main([])
            except StopIteration:
                actions = parse.call_args.args[0]._actions[1:]  # the first is --help
        found |= {f"{command} {flag}": values_of(each) for each in actions for flag in each.option_strings}
    record("flags", found)


def c_interface():
    """The headers, and a program that compiles only while their layouts, values and prototypes hold."""
    for op, (config, _) in commands.C_CALLS.items():
        Path("c.json").write_text(json.dumps(config))
        run(f"build {op} --config c.json --gpu_target sm_90 --working_path {op}")
        for header in Path(op, "c").glob("*.h"):
            if header.name != "tilewright_plan.h":  # programs do not include it
                (FILES / "include").mkdir(exist_ok=True)
                shutil.copy(header, FILES / "include")
    headers = sorted(FILES.glob("include/tilewright*.h"))
    text = re.sub(r"/\*.*?\*/", "", "".join(map(Path.read_text, headers)), flags=re.DOTALL)
    numbers, types = list(dict.fromkeys(re.findall(r"\bTW_\w+", text))), []
    numbers.append("sizeof(tw_status)")
    for body, struct in re.findall(r"typedef struct \{(.*?)\} (\w+);", text, re.DOTALL):
        numbers.append(f"sizeof({struct})")
        for kind, declarators in re.findall(r"\s*((?:const )?\w+) (.*?);", body):
            for star, field, extent in re.findall(r"(\*?)(\w+)(\[\w+\])?", declarators):
                numbers.append(f"offsetof({struct}, {field})")
                types.append(f"_Generic(&(({struct} *)0)->{field}, {kind} {star}(*){extent}: 1)")
    includes = "".join(f'#include "{header.name}"\n' for header in headers)
    prints = "".join(f'printf("%ld ", (long){each});' for each in numbers)
    Path("print.c").write_text(f"#include <stdio.h>\n{includes}int main(void) {{{prints}}}")
    subprocess.check_call(["cc", f"-I{FILES}/include", "print.c"])
    values = subprocess.check_output("./a.out", text=True).split()
    checks = [f"{each} == {value}" for each, value in zip(numbers, values, strict=True)] + types
    prototypes = re.findall(r"^(.*?)(tw_\w+)(\(.*\));", text, re.MULTILINE)
    checks += [f"_Generic({name}, {result}(*){parameters}: 1)" for result, name, parameters in prototypes]
    lines = "".join(f"CHECK({each});\n" for each in checks)
    (INTERFACE / "layout.c").write_text(
        f"{includes}\n#define CHECK(fact) _Static_assert(fact, #fact)\n\n{lines}"
    )


if __name__ == "__main__":
    INTERFACE.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["TILEWRIGHT_CACHE_DIR"] = str(Path.cwd())
        for path in (*FILES.glob("*_config.json"), FILES / "workloads.json"):
            shutil.copy(path, ".")
        for step in (flags, models, engine_files, c_interface, tuning_entries, python_interface):
            step()
