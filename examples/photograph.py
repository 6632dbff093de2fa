"""Pool a photograph, and a convolution's activations on it. Values and indices must equal PyTorch's."""

import sys

import torch
from skimage import data
from torch.nn import functional

import tilewright as tw


def compare(label: str, x: torch.Tensor) -> bool:
    values, indices = tw.max_pool(x, 3, stride=2, padding=1, return_indices=True)
    their_values, their_indices = functional.max_pool2d(x, 3, stride=2, padding=1, return_indices=True)
    equal = torch.equal(values, their_values) and torch.equal(indices, their_indices)
    instance = tw.explain(tw.max_pool, x, 3, stride=2, padding=1, return_indices=True).instance
    verdict = "equal PyTorch's" if equal else "DIFFER from PyTorch's"
    print(f"{label}: {list(x.shape)} -> {list(values.shape)} by {instance}; values and indices {verdict}")
    return equal


def main() -> int:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    photograph = torch.from_numpy(data.astronaut()).to(device).permute(2, 0, 1)[None] / 255
    torch.manual_seed(0)
    stem = torch.nn.Conv2d(3, 64, 7, stride=2, padding=3, device=device)
    with torch.no_grad():
        activations = stem(photograph).relu().half()  # about half are 0, so ties abound
    inputs = {
        "photograph": photograph,
        "activations, channels-first": activations.contiguous(),
        "activations, channels-last": activations.contiguous(memory_format=torch.channels_last),
    }
    verdicts = [compare(f"{label} on {device}", x) for label, x in inputs.items()]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
