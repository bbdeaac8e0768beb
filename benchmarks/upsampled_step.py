"""Trains two segmentation networks with 150 classes at 512 pixels, with torch's loss and ours.

Both losses start from the same random weights, on the same generated batches.
"""

import copy
import statistics
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models.segmentation import deeplabv3_resnet50, lraspp_mobilenet_v3_large

import fuzzykernels as fk
from fuzzykernels import machine
from fuzzykernels.bench import timing

CLASSES, SIDE, BATCH, STEPS, IGNORED = 150, 512, 2, 20, 255
DEVICE = machine.choose_device("auto")
# Each network, and the name of the features that its head takes, unless it takes them all.
NETWORKS = {
    "LR-ASPP, MobileNetV3": (lraspp_mobilenet_v3_large, None),
    "DeepLabV3, ResNet-50": (deeplabv3_resnet50, "out"),
}


def plain(logits: Tensor, labels: Tensor) -> Tensor:
    full = functional.interpolate(logits, labels.shape[1:], mode="bilinear")
    return functional.cross_entropy(full, labels, ignore_index=IGNORED)


fused = partial(fk.cross_entropy, upsample="bilinear", class_dim=1, ignore_index=IGNORED)


def batch(colours: Tensor) -> tuple[Tensor, Tensor]:
    """Squares in their classes' colours, under noise, with an unlabelled margin."""
    labels = torch.randint(CLASSES, (BATCH, 1, 4, 4)).float()
    labels = functional.interpolate(labels, SIDE)[:, 0].long()
    images = colours[labels].movedim(-1, 1) + 0.1 * torch.randn(BATCH, 3, SIDE, SIDE)
    labels[:, :16] = IGNORED
    return images.contiguous().to(DEVICE), labels.to(DEVICE)


class Trainer:
    def __init__(self, net: nn.Module, features: str | None, loss: Callable[..., Tensor]) -> None:
        self.net, self.features, self.loss = copy.deepcopy(net).to(DEVICE), features, loss
        self.optimiser = torch.optim.SGD(self.net.parameters(), lr=0.002, momentum=0.9)
        self.losses: list[float] = []

    def step(self, images: Tensor, labels: Tensor) -> None:
        torch.manual_seed(len(self.losses))  # for dropout
        self.optimiser.zero_grad()
        # The network's own `forward` would upsample these logits.
        features = self.net.backbone(images)
        logits = self.net.classifier(features[self.features] if self.features else features)
        loss = self.loss(logits, labels)
        del features, logits
        loss.backward()
        self.optimiser.step()
        self.losses.append(loss.item())


def main() -> None:
    for name, (make, features) in NETWORKS.items():
        torch.manual_seed(0)
        net, colours = make(num_classes=CLASSES, weights_backbone=None), torch.randn(CLASSES, 3)
        batches = [batch(colours) for _ in range(STEPS)]
        trainers = {"torch": Trainer(net, features, plain), "fused": Trainer(net, features, fused)}
        seconds: dict[str, list[float]] = {loss: [] for loss in trainers}
        for each in batches:
            for loss, trainer in trainers.items():
                seconds[loss].append(timing.burst(partial(trainer.step, *each), 1, DEVICE))
        theirs, ours = (torch.tensor(trainer.losses) for trainer in trainers.values())
        print(f"{name}: losses differ by {(ours / theirs - 1).abs().max():.1e} at most")
        for loss, trainer in trainers.items():
            first, last = trainer.losses[0], trainer.losses[-1]
            trainer.optimiser.zero_grad()
            peak = timing.peak_bytes(partial(trainer.step, *batches[0]), DEVICE)
            time = 1e3 * statistics.median(seconds[loss])
            print(f"  {loss}: {time:,.0f} ms, {peak / 1e6:,.0f} MB, loss {first:.5f} to {last:.5f}")


if __name__ == "__main__":
    main()
