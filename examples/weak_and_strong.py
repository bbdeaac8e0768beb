"""Segmentation from four labelled images and many others: python examples/weak_and_strong.py

A weak view's confident pixels teach a strong view, into which CutMix has pasted a part of another
image. The network's logits are a quarter of the images' size, and are never upsampled in memory.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

import fuzzykernels as fk

TEXTURES, SIDE, BATCH, STEPS, THRESHOLD = 4, 48, 8, 300, 0.9
UPSAMPLED = {"upsample": "bilinear", "class_dim": 1}


def generate(count: int) -> tuple[Tensor, Tensor]:
    """Regions of stripes at four angles, under noise, and the texture of each pixel."""
    fields = functional.interpolate(torch.randn(count, TEXTURES, 3, 3), SIDE, mode="bicubic")
    truth = fields.argmax(1)
    angle, place = truth * (math.pi / TEXTURES), torch.arange(SIDE)
    along = place * angle.cos() + place[:, None] * angle.sin()
    stripes = torch.sin(along + 2 * math.pi * torch.rand(count, 1, 1))
    return (stripes + 0.7 * torch.randn_like(stripes))[:, None], truth


def strong(images: Tensor) -> Tensor:
    contrast, brightness = torch.randn(2, len(images), 1, 1, 1)
    return (1 + 0.2 * contrast) * images + 0.3 * brightness + 0.7 * torch.randn_like(images)


def boxes(count: int) -> Tensor:
    """A square of half the side in each image."""
    inside = torch.arange(SIDE) - torch.randint(SIDE // 2, (2, count, 1))
    rows, columns = (inside >= 0) & (inside < SIDE // 2)
    return rows[:, :, None] & columns[:, None, :]


def unlabelled_loss(net: nn.Module, images: Tensor) -> Tensor:
    with torch.no_grad():
        labels, confidence = fk.pseudo_labels(net(images), size=images.shape[2:], class_dim=1)
    labels, box = labels.masked_fill(confidence < THRESHOLD, -1), boxes(len(images))
    labels = torch.where(box, labels.roll(1, 0), labels)
    mixed = strong(torch.where(box[:, None], images.roll(1, 0), images))
    return fk.cross_entropy(net(mixed), labels, reduction="sum", **UPSAMPLED) / labels.numel()


def accuracy(weight: float) -> float:
    """Trains with this weight on the unlabelled images, and scores on others."""
    torch.manual_seed(0)
    (labelled, labels), (images, truth) = generate(4), generate(64)
    net = nn.Sequential(
        *(nn.Conv2d(1, 16, 7, 2, 3), nn.ReLU(), nn.Conv2d(16, 16, 4, 2, 1), nn.ReLU()),
        nn.Conv2d(16, TEXTURES, 3, 1, 1),
    )
    optimiser = torch.optim.Adam(net.parameters(), lr=0.005)
    for _ in range(STEPS):
        loss = fk.cross_entropy(net(strong(labelled)), labels, **UPSAMPLED)
        if weight:
            loss = loss + weight * unlabelled_loss(net, generate(BATCH)[0])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return float((fk.pseudo_labels(net(images), size=SIDE, class_dim=1)[0] == truth).float().mean())


if __name__ == "__main__":
    print(f"share of pixels that are right, from the labels alone: {accuracy(0):.3f}")
    print(f"and with the unlabelled images: {accuracy(1):.3f}")
