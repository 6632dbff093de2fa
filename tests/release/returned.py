"""The objects that public functions return. Making them needs an empty tuning store."""

from release.calls import IMAGES, explanations
from release.networks import network

import tilewright as tw


def objects():
    explained = explanations()
    explanation, report = explained["transpose"], tw.torch.report(network())
    profile = tw.profile(explanation, lambda x: x.transpose(0, 2, 3, 1).copy(), repeat=1)
    return {
        "Explanation": explanation,
        "Explanation.device": explanation.device,
        "Explanation.problem.input": explanation.problem.input,
        "Explanation.problem.input.dtype": explanation.problem.input.dtype,
        **{f"Explanation.problem of {name}": each.problem for name, each in explained.items()},
        "Instance": tw.instance("transpose", "transpose_blocks_s64"),
        "Profile": profile,
        "Profile.timing": profile.timing,
        "Tuning": tw.tune(tw.transpose, IMAGES[0], seconds=0.01),
        "Report": report,
        "Finding": report.left[0],
    }


def facts(explanation):
    """What an explanation says that depends on neither the machine nor the chosen instance."""
    problem = explanation.problem
    arrays = [
        [list(each.shape), list(each.strides), str(each.dtype)] for each in (problem.input, *problem.outputs)
    ]
    return {"arrays": arrays, "bytes_moved": explanation.bytes_moved, "copies": list(explanation.copies)}
