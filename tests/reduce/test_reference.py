"""The reference against PyTorch in fp64 and int64, and the checks on arguments."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import reference, sample
from torch.linalg import vector_norm

import tilewright as tw

seeded = settings(max_examples=60, derandomize=True, deadline=None, database=None)
IN_PYTORCH = {
    "sum": lambda rows: rows.sum(-1),
    "prod": lambda rows: rows.prod(-1),
    "min": lambda rows: rows.amin(-1),
    "max": lambda rows: rows.amax(-1),
    "absmax": lambda rows: rows.abs().amax(-1),
    "avg": lambda rows: rows.mean(-1),
    "norm1": lambda rows: vector_norm(rows, 1, -1),
    "norm2": lambda rows: vector_norm(rows, 2, -1),
    "sum_square": lambda rows: rows.square().sum(-1),
    "logsumexp": lambda rows: rows.logsumexp(-1),
}


@st.composite
def inputs(draw):
    """An array, some axes, and the tensor that has those axes as its last one."""
    shape = draw(st.lists(st.integers(1, 4), min_size=1, max_size=4))
    axes = draw(st.lists(st.sampled_from(range(len(shape))), min_size=1, unique=True))
    x = sample(shape, "fp64", draw(st.integers(0, 999)), special=0.1)
    return x, axes, torch.from_numpy(x).movedim(sorted(axes), list(range(-len(axes), 0))).flatten(-len(axes))


@pytest.mark.parametrize("op", IN_PYTORCH)
@seeded
@given(inputs())
def test_values(op, case):
    x, axes, rows = case
    np.testing.assert_allclose(reference(tw.reduce, x, op, axes)[0], IN_PYTORCH[op](rows), 1e-13, 1e-13)


@seeded
@given(inputs())
def test_indices(case):
    x, axes, rows = case
    np.testing.assert_array_equal(reference(tw.argmax, x, axes)[0], rows.argmax(-1))
    np.testing.assert_array_equal(reference(tw.argmin, x, axes)[0], rows.argmin(-1))


@pytest.mark.parametrize(
    ("source", "op", "result"),
    [
        *(("int8", op, "int64") for op in ("sum", "add", "mul", "absmax", "norm1", "sum_square")),
        *(("bool", op, result) for op, result in (("min", "bool"), ("sum", "int64"), ("mean", "fp64"))),
        ("int4", "avg", "int4"),
        ("bf16", "mean", "bf16"),
    ],
)
def test_result_type(source, op, result):
    assert tw.explain(tw.reduce, sample((3,), source), op).problem.outputs[0].dtype.name == result


@pytest.mark.parametrize(
    ("source", "op", "options", "words"),
    [
        ("fp32", "amax", {}, "'max' or 'absmax'"),
        ("fp32", "summ", {}, "did you mean 'sum'"),
        ("fp32", "sum", {"axis": (0, -3)}, "repeats axis 0"),
        ("fp32", "sum", {"axis": 3}, "use -3 to 2"),
        ("fp32", "sum", {"axis": 1.0}, "not an integer"),
        ("fp32", "sum", {"dtype": "int32"}, "use a float dtype"),
        ("fp32", "sum", {"beta": 1}, "there is no out"),
        ("fp32", "sum", {"alpha": "2"}, "not a real number"),
        ("fp32", "sum", {"return_indices": True}, "has no indices"),
        ("fp32", "max", {"return_indices": True}, "is empty"),
        ("fp32", "max", {"return_indices": True, "axis": 0, "index_dtype": "int8"}, "position, 199"),
        ("int8", "avg", {}, "no integer average"),
        ("int8", "sum", {"alpha": 0.5}, "pass a float dtype"),
        ("int8", "norm2", {}, "needs a float dtype"),
        ("int8", "logsumexp", {}, "needs a float dtype"),
        ("bool", "avg", {"axis": 0}, "needs a float dtype"),
    ],
)
def test_bad_arguments(source, op, options, words):
    with pytest.raises(tw.TilewrightError, match=words):
        tw.reduce(sample((200, 0, 2), source), op, **options)
