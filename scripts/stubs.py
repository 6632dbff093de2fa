"""Write the type stubs of the array functions, src/tilewright/api/*.pyi. With --check, only compare.

An overload is a function's own signature, with a few parameters narrowed and a result type. `CASES` lists
those for each function.
"""

import importlib
import inspect
import subprocess
import sys
from collections.abc import Callable, Iterator
from inspect import Parameter
from pathlib import Path
from typing import Any, NamedTuple

API = Path(__file__).parent.parent / "src" / "tilewright" / "api"
MODULES = ("blocks", "norm", "pool", "reduce", "transpose")
HEADER = """\
# Written by scripts/stubs.py from the signatures in {module}.py, which has the docstrings.

from collections.abc import Sequence
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import NDArray

from tilewright.api.array_types import CupyArray, CupyInput, FloatT, IntegerT, ResultT, ScalarT, TensorT
from tilewright.api.array_types import DaskInput, TorchInput
from tilewright.core.instance import Config
from tilewright.ops.pool.axes import OutputSize, Padding, PerAxis
from tilewright.ops.reduce.problem import Axes
"""


class Case(NamedTuple):
    """One overload. In `narrowed`, a type that ends in " =" keeps the parameter's default."""

    array: str
    result: str
    narrowed: dict[str, str]


# The type of the input and of a result, for the libraries whose types do not tell the element type.
OTHER_LIBRARIES = [("TorchInput[TensorT]", "TensorT"), ("CupyInput", "CupyArray")]
ANY_INDICES = "NDArray[np.signedinteger[Any]]"
NO_DTYPE = {"dtype": "None ="}

SAME_TYPE = [Case("NDArray[ScalarT]", "NDArray[ScalarT]", {})]
CHOSEN_TYPE = Case("NDArray[ScalarT]", "NDArray[ResultT]", {"dtype": "type[ResultT] | np.dtype[ResultT]"})
ANY_TYPE = Case("NDArray[ScalarT]", "NDArray[Any]", {})
AVERAGED = [Case("NDArray[ScalarT]", "NDArray[ScalarT]", NO_DTYPE), CHOSEN_TYPE, ANY_TYPE]
REDUCED = [
    Case("NDArray[ScalarT]", "NDArray[np.bool_]", {"op": 'Literal["any", "all"]', **NO_DTYPE}),
    Case("NDArray[FloatT]", "NDArray[FloatT]", NO_DTYPE),
    Case("NDArray[ScalarT]", "NDArray[ScalarT]", {"op": 'Literal["min", "max", "avg"]', **NO_DTYPE}),
    Case("NDArray[IntegerT]", "NDArray[np.float64]", {"op": 'Literal["mean", "var", "std"]', **NO_DTYPE}),
    Case(
        "NDArray[IntegerT]",
        "NDArray[np.int64]",
        {"op": 'Literal["sum", "add", "prod", "mul", "absmax", "norm1", "sum_square"]', **NO_DTYPE},
    ),
    CHOSEN_TYPE,
    ANY_TYPE,
]
BLOCKS = [
    Case("NDArray[FloatT]", "NDArray[FloatT]", NO_DTYPE),
    Case("NDArray[ScalarT]", "NDArray[ScalarT]", {"op": 'Literal["min", "max"]', **NO_DTYPE}),
    Case("NDArray[IntegerT]", "NDArray[np.float64]", {"op": 'Literal["mean"] =', **NO_DTYPE}),
    CHOSEN_TYPE,
    ANY_TYPE,
    Case("DaskInput", "Any", {}),
]
POSITIONS = [
    Case("NDArray[ScalarT]", "NDArray[np.int64]", {"index_dtype": "None ="}),
    Case("NDArray[ScalarT]", "NDArray[ResultT]", {"index_dtype": "type[ResultT] | np.dtype[ResultT]"}),
    Case("NDArray[ScalarT]", ANY_INDICES, {}),
]
# For each function: NumPy's cases without indices, and those with. The last of each takes any arguments.
CASES: dict[str, tuple[list[Case], list[Case]]] = {
    **dict.fromkeys(("max_pool", "min_pool", "adaptive_max_pool"), (SAME_TYPE, SAME_TYPE)),
    **dict.fromkeys(("lp_pool", "adaptive_avg_pool"), (SAME_TYPE, [])),
    "avg_pool": (AVERAGED, []),
    "block_reduce": (BLOCKS, []),
    **dict.fromkeys(("max_unpool", "pool_backward", "transpose", "convert_layout"), (SAME_TYPE, [])),
    **dict.fromkeys(("batch_norm", "group_norm"), (SAME_TYPE, [])),
    **dict.fromkeys(("argmax", "argmin"), (POSITIONS, [])),
    "reduce": (REDUCED, [*REDUCED[1:3], REDUCED[-1]]),
}


def cases_of(name: str) -> Iterator[Case]:
    if name != "reduce":
        yield from _cases_by_indices(name)
        return
    for case in _cases_by_indices(name):
        yield case._replace(narrowed={"op": "str", **case.narrowed})
    several = {"op": "tuple[str, ...] | list[str]", "return_indices": "Literal[False] ="}
    for array, result in [("NDArray[ScalarT]", "NDArray[Any]"), *OTHER_LIBRARIES]:
        yield Case(array, f"tuple[{result}, ...]", several)


def _cases_by_indices(name: str) -> Iterator[Case]:
    plain, indexed = CASES[name]
    others = [Case(array, result, {}) for array, result in OTHER_LIBRARIES]
    if not indexed:
        yield from plain + others
        return
    for array, result, narrowed in plain + others:
        yield Case(array, result, {**narrowed, "return_indices": "Literal[False] ="})
    wanted = {"return_indices": "Literal[True]"}
    for array, result, narrowed in indexed:
        yield Case(
            array, f"tuple[{result}, NDArray[np.int64]]", narrowed | wanted | {"index_dtype": "None ="}
        )
    general = [(indexed[-1], ANY_INDICES), *((case, case.result) for case in others)]
    for case, indices in general:
        yield Case(case.array, f"tuple[{case.result}, {indices}]", wanted)
    for case, indices in general:  # the flag is known only at run time
        yield Case(case.array, f"{case.result} | tuple[{case.result}, {indices}]", {"return_indices": "bool"})


def overload(function: Callable[..., Any], case: Case) -> str:
    first, *others = inspect.signature(function).parameters.values()
    words = [f"{first.name}: {case.array}"]
    for parameter in others:
        if parameter.kind is Parameter.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        annotation = parameter.annotation
        if parameter.default is not Parameter.empty:
            annotation += " ="
        annotation = case.narrowed.get(parameter.name, annotation)
        default = f" {parameter.default!r}" if annotation.endswith(" =") else ""
        words.append(f"{parameter.name}: {annotation}{default}")
    return f"@overload\ndef {function.__name__}({', '.join(words)}) -> {case.result}: ...\n"


def ruff(path: Path, text: str, *command: str) -> str:
    line = [sys.executable, "-m", "ruff", *command, "--quiet", "--stdin-filename", str(path)]
    return subprocess.run(line, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def stub(name: str) -> str:
    module = importlib.import_module(f"tilewright.api.{name}")
    functions = [each for each in vars(module).values() if inspect.isfunction(each) and hasattr(each, "op")]
    overloads = (overload(function, case) for function in functions for case in cases_of(function.__name__))
    text = HEADER.format(module=name) + "\n" + "".join(overloads)
    path = API / f"{name}.pyi"
    without_unused_imports = ruff(path, text, "check", "--fix-only", "--select", "F401,I")
    return ruff(path, without_unused_imports, "format")


if __name__ == "__main__":
    for name in MODULES:
        path, text = API / f"{name}.pyi", stub(name)
        if "--check" not in sys.argv:
            path.write_text(text)
        elif path.read_text() != text:
            sys.exit(f"{path} differs from the signatures; run python scripts/stubs.py")
