"""A pretrained ResNet-50 must give the same logits for a photograph after `accelerate`.

It needs transformers and scikit-image, and downloads the weights of microsoft/resnet-50 (100 MB).
"""

import sys

import torch
from skimage import data
from transformers import AutoImageProcessor, AutoModelForImageClassification

from tilewright.torch import accelerate, report

MODEL = "microsoft/resnet-50"
TOLERANCE = 1e-4  # the last pooling adds 49 numbers in another order


def main() -> int:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = AutoModelForImageClassification.from_pretrained(MODEL).eval().to(device)
    prepare = AutoImageProcessor.from_pretrained(MODEL)
    photograph = prepare(data.chelsea(), return_tensors="pt").pixel_values.to(device)
    with torch.no_grad():
        before = model(photograph).logits
        after = accelerate(model)(photograph).logits
    print(report(model))
    label = model.config.id2label[int(after.argmax())]
    difference = float((after - before).abs().max())
    print(f"On {device} it sees: {label}. The logits differ by at most {difference:.1e}.")
    return 0 if difference <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
