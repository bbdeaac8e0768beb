"""Segments generated images by texture, with no labels: python examples/segmentation.py [FILE.png]

Pixels that lie near each other tend to show the same thing. So the network learns clusters that
make a pixel of one view tell as much as it can about the pixels around it in another view.
"""

import math
import sys
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

import fuzzykernels as fk

TEXTURES, CLUSTERS, SIDE, BATCH, RADIUS, STEPS = 4, 8, 128, 8, 10, 60


def generate(count: int) -> tuple[Tensor, Tensor]:
    """Regions of stripes at four angles, under heavy noise, and the texture of each pixel."""
    fields = functional.interpolate(torch.randn(count, TEXTURES, 3, 3), SIDE, mode="bicubic")
    truth = fields.max(1).indices
    angle, place = truth * (math.pi / TEXTURES), torch.arange(SIDE)
    along = place * angle.cos() + place[:, None] * angle.sin()
    stripes = torch.sin(along + 2 * math.pi * torch.rand(count, 1, 1))
    return (stripes + 0.7 * torch.randn_like(stripes))[:, None], truth


def view(images: Tensor) -> Tensor:
    """Contrast, brightness and noise change, and so cannot be what a cluster stands for."""
    contrast, brightness = torch.randn(2, len(images), 1, 1, 1)
    return (1 + 0.2 * contrast) * images + 0.3 * (brightness + torch.randn_like(images))


def network() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 32, 7, 2, 3, bias=False), nn.ReLU(), nn.AvgPool2d(8, 2, 3)),
        *(nn.BatchNorm2d(32), nn.Conv2d(32, CLUSTERS, 1), nn.Upsample(SIDE, mode="bilinear")),
    )


def information(x: Tensor, y: Tensor) -> Tensor:
    # The weight favours clusters of equal size. Without it, a few swallow the rest early on.
    return fk.mutual_information_loss(x, y, class_dim=1, radius=RADIUS, marginal_weight=1.5)


def step(
    net: nn.Module,
    optimiser: torch.optim.Optimizer,
    images: Tensor,
    loss: Callable[[Tensor, Tensor], Tensor] = information,
) -> None:
    optimiser.zero_grad()
    loss(net(view(images)), net(view(images))).backward()
    optimiser.step()


def draw(path: str, images: Tensor, truth: Tensor, found: Tensor) -> None:
    from matplotlib.figure import Figure

    figure = Figure((9, 4.6), layout="constrained")
    rows = {"Image": images[:, 0], "True texture": truth, "Found": found}
    for (title, pictures), axes in zip(rows.items(), figure.subplots(3, 6), strict=True):
        for picture, axis in zip(pictures, axes, strict=False):
            colours = ("gray", -3, 3) if title == "Image" else ("viridis", 0, TEXTURES - 1)
            axis.imshow(picture, colours[0], vmin=colours[1], vmax=colours[2])
            axis.set(xticks=[], yticks=[])
        axes[0].set_ylabel(title)
    figure.savefig(path, dpi=90)


def main(picture: str | None = None) -> None:
    torch.manual_seed(0)
    net = network()
    optimiser = torch.optim.Adam(net.parameters(), lr=0.01)
    for _ in range(STEPS):
        step(net, optimiser, generate(BATCH)[0])

    # Labels only name the clusters, on other images than those that are scored.
    (named, names), (images, truth) = generate(32), generate(32)
    with torch.no_grad():
        members = net.eval()(named).argmax(1) * TEXTURES + names
        counts = members.flatten().bincount(minlength=CLUSTERS * TEXTURES).view(CLUSTERS, TEXTURES)
        found = counts.argmax(1)[net(images).argmax(1)]
    print(f"share of the commonest texture: {(truth == counts.sum(0).argmax()).float().mean():.3f}")
    print(f"share of pixels that are right: {(found == truth).float().mean():.3f}")
    if picture:
        draw(picture, images, truth, found)


if __name__ == "__main__":
    main(*sys.argv[1:])
