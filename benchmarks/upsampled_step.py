"""Trains two segmentation networks with 150 classes at 512 pixels, with torch's loss and ours.

All start from the same random weights, on the same generated batches. Training magnifies any
rounding, so a control has torch's loss in another memory layout.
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

CLASSES, SIDE, BATCH, IGNORED = 150, 512, 2, 255
DEVICE = machine.choose_device("auto")
# Each network, the name of the features that its head takes unless it takes all, and its steps.
NETWORKS = {
    "LR-ASPP, MobileNetV3": (lraspp_mobilenet_v3_large, None, 20),
    "DeepLabV3, ResNet-50": (deeplabv3_resnet50, "out", 3),
}


def plain(logits: Tensor, labels: Tensor) -> Tensor:
    full = functional.interpolate(logits, labels.shape[1:], mode="bilinear")
    return functional.cross_entropy(full, labels, ignore_index=IGNORED)


def control(logits: Tensor, labels: Tensor) -> Tensor:
    return plain(logits.contiguous(memory_format=torch.channels_last), labels)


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
        self.optimiser = torch.optim.SGD(self.net.parameters(), lr=0.01, momentum=0.9)
        self.losses: list[float] = []
        self.logits = torch.empty(0)

    def step(self, images: Tensor, labels: Tensor) -> None:
        torch.manual_seed(len(self.losses))  # for dropout
        self.optimiser.zero_grad()
        # The network's own `forward` would upsample these logits.
        features = self.net.backbone(images)
        logits = self.net.classifier(features[self.features] if self.features else features)
        loss = self.loss(logits, labels)
        self.logits = logits.detach()
        del features, logits
        loss.backward()
        self.optimiser.step()
        self.losses.append(loss.item())


def gap(logits: Tensor, labels: Tensor) -> list[float]:
    """Between the two losses, and their gradients, on the same logits. Both are relative."""
    leaf = logits.requires_grad_()
    theirs, ours = plain(leaf, labels), fused(leaf, labels)
    exact, slope = (torch.autograd.grad(each, leaf)[0] for each in (theirs, ours))
    return [abs(ours.item() / theirs.item() - 1), ((slope - exact).norm() / exact.norm()).item()]


def main() -> None:
    for name, (make, features, steps) in NETWORKS.items():
        torch.manual_seed(0)
        net, colours = make(num_classes=CLASSES, weights_backbone=None), torch.randn(CLASSES, 3)
        batches, gaps = [batch(colours) for _ in range(2)], []
        losses = {"torch": plain, "fused": fused} | ({"control": control} if steps > 3 else {})
        trainers = {each: Trainer(net, features, loss) for each, loss in losses.items()}
        seconds: dict[str, list[float]] = {loss: [] for loss in trainers}
        for each in (batches * steps)[:steps]:
            for loss, trainer in trainers.items():
                seconds[loss].append(timing.burst(partial(trainer.step, *each), 1, DEVICE))
            gaps.append(gap(trainers["fused"].logits, each[1]))
        worst = "{:.0e} and {:.0e}".format(*torch.tensor(gaps).amax(0))
        print(f"{name}, {steps} steps: on the same logits, losses and gradients differ by {worst}")
        theirs = torch.tensor(trainers["torch"].losses)
        for loss, trainer in trainers.items():
            own = torch.tensor(trainer.losses)
            trainer.optimiser.zero_grad()
            trainer.logits = torch.empty(0)
            peak = timing.peak_bytes(partial(trainer.step, *batches[0]), DEVICE)
            time = 1e3 * statistics.median(seconds[loss])
            print(
                f"  {loss}: {time:,.0f} ms, {peak / 1e6:,.0f} MB, "
                f"loss {own[0]:.4f} to {own[-1]:.4f}, within {(own / theirs - 1).abs().max():.0e}"
            )


if __name__ == "__main__":
    main()
