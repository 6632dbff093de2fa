"""The release's pickled and exported models give PyTorch's values and gradients, in a new process."""

import os

import pytest
from support import ROOT, run_python


@pytest.mark.slow
@pytest.mark.parametrize("form", ["pickled", "exported"])
def test_models(form):
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT / "tests")]))
    assert run_python("-m", "release.use_models", form, PYTHONPATH=path) == "as PyTorch\n"
