"""Load the release's models, and check them against PyTorch. The argument is `pickled` or `exported`."""

import copy
import importlib
import pickle
import sys

import torch
from release.networks import every_operator_in_pytorch, images, network
from release.recorded import FILES


def check(model, plain, x):
    """The results in inference and in training, and the input's gradient."""
    with torch.no_grad():
        torch.testing.assert_close(model(x), plain(x))
    results = []
    for each in (model, plain):
        leaf = x.clone().requires_grad_()
        outputs = each(leaf)
        sum(y.square().sum() for y in outputs).backward()
        results.append((outputs, leaf.grad))
    torch.testing.assert_close(*results)


def pickled():
    assert "tilewright" not in sys.modules  # the pickle imports what it needs
    saved = torch.load(FILES / "accelerated.pt", weights_only=False)
    ours = importlib.import_module("tilewright.torch")
    for model in (saved["model"], copy.deepcopy(saved["model"]), pickle.loads(pickle.dumps(saved["model"]))):
        check(model, network(), images())
        report = ours.report(model)
        assert ([each.path for each in report.replaced], list(report.left)) == (["1", "2", "3"], [])
        assert list(model.state_dict()) == list(network().state_dict())
    assert len({type(each) for each in saved["modules"]}) == 15
    assert all(type(each) is getattr(ours, type(each).__name__) for each in saved["modules"])


def operators_of(program):
    targets = (str(node.target) for node in program.graph.nodes)
    return [target.split(".")[1] for target in targets if target.startswith("tilewright.")]


def exported():
    importlib.import_module("tilewright.torch")
    for name in ("training.pt2", "inference.pt2"):
        program = torch.export.load(FILES / name)
        assert operators_of(program) == ["pool"] * 3
        check(program.module(), network(), images())

    program = torch.export.load(FILES / "operators.pt2")
    assert operators_of(program) == ["pool", "unpool", "pool_backward", "transpose", "reduce"]
    check(program.module(), every_operator_in_pytorch, images(batch=3, side=20))


if __name__ == "__main__":
    {"pickled": pickled, "exported": exported}[sys.argv[1]]()
    print("as PyTorch")
