"""A pretrained ResNet-18 must give the same logits for a photograph after `accelerate`.

It needs timm and scikit-image, and downloads the weights of timm/resnet18.a1_in1k.
"""

import sys

import timm
import torch
from PIL import Image
from skimage import data

from tilewright.torch import accelerate, report

TOLERANCE = 1e-4  # the last pooling adds 49 numbers in another order


def main() -> int:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval().to(device)
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    photograph = prepare(Image.fromarray(data.chelsea()))[None].to(device)
    with torch.no_grad():
        before = model(photograph)
        after = accelerate(model)(photograph)
    print(report(model))
    label = timm.data.ImageNetInfo().index_to_description(int(after.argmax()))
    difference = float((after - before).abs().max())
    print(f"On {device} it sees: {label}. The logits differ by at most {difference:.1e}.")
    return 0 if difference <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
