"""ONNX's single-node cases, through an adapter that only translates attributes."""

import importlib
import pkgutil
import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node as generators
from support import Machine

import tilewright as tw
from tilewright.backends.devices import find_device

OURS = re.compile(r"(?i)(global)?(average|max|lp)pool|maxunpool|reduce_?\w+|arg(max|min)|transpose")
REDUCTIONS = {"Sum": "sum", "Prod": "prod", "Min": "min", "Max": "max", "Mean": "mean", "L1": "norm1"}
REDUCTIONS |= {"L2": "norm2", "SumSquare": "sum_square", "LogSumExp": "logsumexp", "LogSum": "sum"}
# It counts ceil mode's overhang in its divisor. ONNX Runtime does not, nor do we.
KNOWN = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def cases():
    """Importing a generator builds its cases. All of ONNX's would take several times as long."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for module in pkgutil.iter_modules(generators.__path__):
            if OURS.fullmatch(module.name):
                importlib.import_module(f"{generators.__name__}.{module.name}")
    single = [case for case in generators._NodeTestCases if len(case.model.graph.node) == 1]
    return [case for case in single if OURS.fullmatch(case.model.graph.node[0].op_type)]


def pool(run, kind, given, x, indexed):
    rank = x.ndim - 2
    pads = given.get("pads", [0] * 2 * rank)
    words = {b"SAME_UPPER": "same", b"SAME_LOWER": "same_lower"}
    padding = words.get(given.get("auto_pad")) or list(zip(pads[:rank], pads[rank:], strict=True))
    geometry = (
        given.get("kernel_shape", x.shape[2:]),
        given.get("strides", 1),
        padding,
        given.get("dilations", 1),
    )
    options = {"ceil_mode": given.get("ceil_mode", 0)}
    if kind.endswith("AveragePool"):
        return run(tw.avg_pool, x, *geometry, count_include_pad=given.get("count_include_pad", 0), **options)
    if kind.endswith("LpPool"):
        return run(tw.lp_pool, x, given.get("p", 2), *geometry, **options)
    result = run(tw.max_pool, x, *geometry, return_indices=indexed, index_mode="flat", **options)
    if given.get("storage_order"):
        return result[0], np.ravel_multi_index(np.unravel_index(result[1], x.shape), x.shape, order="F")
    return result


def unpool(run, given, x, indices, output_shape=None):
    usual = (np.array(x.shape[2:]) - 1) * given["strides"] + given["kernel_shape"]
    size = usual if output_shape is None else output_shape[2:]
    return run(tw.max_unpool, x, indices=indices, output_size=size, index_mode="flat")


def evaluate(run, node, x, *others):
    kind = node.op_type
    given = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
    keepdims = given.get("keepdims", 1)
    if kind == "Transpose":
        return run(tw.transpose, x, given.get("perm"))
    if kind == "MaxUnpool":
        return unpool(run, given, x, *others)
    if kind.endswith("Pool"):
        return pool(run, kind, given, x, len(node.output) > 1)
    if kind.startswith("Arg"):
        fn, axis = getattr(tw, kind.lower()), given.get("axis", 0)
        if given.get("select_last_index"):
            return x.shape[axis] - 1 - run(fn, np.flip(x, axis), axis, keepdims=keepdims)
        return run(fn, x, axis, keepdims=keepdims)
    axes = list(others[0]) if others else given.get("axes", [])
    axes = axes if axes or given.get("noop_with_empty_axes") else None
    result = run(tw.reduce, x, REDUCTIONS[kind.removeprefix("Reduce")], axes, keepdims=keepdims)
    with np.errstate(divide="ignore"):
        return np.log(result) if kind == "ReduceLogSum" else result


def agrees(run, case):
    inputs, wanted = case.data_sets[0]
    results = evaluate(run, case.model.graph.node[0], *inputs)
    return all(
        (got.shape, got.dtype) == (right.shape, right.dtype) and np.allclose(got, right, case.rtol, case.atol)
        for got, right in zip(results if isinstance(results, tuple) else [results], wanted, strict=True)
    )


@pytest.mark.slow
def test_node_cases(device):
    run, found = Machine(find_device(device)).run, cases()
    differing = [case.name for case in found if not agrees(run, case)]
    if onnx.__version__.startswith("1.24."):
        assert (len(found), differing) == (194, [KNOWN])
    else:
        assert len(found) > 170
        # Before 1.24, this case's indices did not count in its `output_shape`.
        assert set(differing) <= {KNOWN, "test_maxunpool_export_with_output_shape"}
