"""Self-distillation as in DINO, with no labels: python examples/self_distillation.py

Each point has four numbers that tell its class, and 28 that are noise and that every view draws
anew. A student learns to give each view the clusters that its moving average gives another.
"""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional

import fuzzykernels as fk

CLASSES, CLUSTERS, BATCH, VIEWS, STEPS = 8, 1024, 64, 3, 300


def generate(count: int) -> tuple[Tensor, Tensor]:
    labels = torch.randint(CLASSES, (count,))
    return 2 * torch.cat([torch.eye(4), -torch.eye(4)])[labels] + 0.2 * torch.randn(
        count, 4
    ), labels


def view(points: Tensor) -> Tensor:
    return torch.cat([points + 0.2 * torch.randn_like(points), torch.randn(len(points), 28)], 1)


class Network(nn.Module):
    """It stops before its last layer: the loss takes the features and that layer's weight."""

    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(nn.Linear(32, 128), nn.GELU(), nn.Linear(128, 16))
        self.prototypes = nn.Parameter(torch.randn(CLUSTERS, 16))

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor]:
        return functional.normalize(self.body(points)), functional.normalize(self.prototypes)


@torch.no_grad()
def accuracy(net: Network) -> float:
    """Of the nearest of 40 labelled points, by the network's features."""
    (known, names), (points, truth) = generate(40), generate(2000)
    nearest = (net(view(points))[0] @ net(view(known))[0].T).argmax(1)
    return float((names[nearest] == truth).float().mean())


def main() -> None:
    torch.manual_seed(0)
    student = Network()
    teacher, center = copy.deepcopy(student).requires_grad_(False), torch.zeros(CLUSTERS)
    optimiser = torch.optim.AdamW(student.parameters(), lr=0.003)
    print(f"accuracy of the nearest neighbour, before: {accuracy(teacher):.3f}")
    # The teacher sees two views, and each teaches all of the student's others.
    rows = torch.arange(VIEWS * BATCH).view(VIEWS, BATCH)
    meetings = [(own, other) for own in range(VIEWS) for other in range(2) if own != other]
    pairs = torch.cat([rows[list(meeting)].T for meeting in meetings])
    for _ in range(STEPS):
        points = generate(BATCH)[0]
        views = torch.cat([view(points) for _ in range(VIEWS)])
        features, weight = teacher(views[: 2 * BATCH])
        loss = fk.linear_distillation_loss(
            *student(views), features, weight, center=center, pairs=pairs
        )
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        center.lerp_(weight @ features.mean(0), 0.1)  # the mean of the teacher's logits
        for average, new in zip(teacher.parameters(), student.parameters(), strict=True):
            average.lerp_(new.detach(), 0.05)
    print(f"and after: {accuracy(teacher):.3f}")


if __name__ == "__main__":
    main()
