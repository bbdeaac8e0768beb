"""A training loop in the style of IIC's code, with one import changed: python examples/iic.py

It clusters four blobs of points with no labels.
"""

import torch
from torch import Tensor, nn

from fuzzykernels.compat import IID_loss  # in place of the code base's own

BLOBS, SUB_HEADS = 4, 5


class ClusterNet(nn.Module):
    """As in IIC, each sub-head ends in a softmax and the outputs are a list."""

    def __init__(self) -> None:
        super().__init__()
        self.trunk = nn.Sequential(nn.Linear(16, 64), nn.BatchNorm1d(64), nn.ReLU())
        self.heads = nn.ModuleList(nn.Linear(64, BLOBS) for _ in range(SUB_HEADS))

    def forward(self, x: Tensor) -> list[Tensor]:
        features = self.trunk(x)
        return [head(features).softmax(1) for head in self.heads]


torch.manual_seed(0)
blobs = torch.arange(800) % BLOBS
points = 2 * torch.randn(BLOBS, 16)[blobs] + torch.randn(800, 16)
net = ClusterNet()
optimiser = torch.optim.Adam(net.parameters(), lr=0.01)

for _ in range(25):
    for batch in points[torch.randperm(len(points))].split(200):
        x_outs, x_tf_outs = net(batch), net(batch + torch.randn_like(batch))
        # One call of fk.mutual_information_loss on all heads' logits would be faster still.
        results = [IID_loss(*pair, lamb=1.5) for pair in zip(x_outs, x_tf_outs, strict=True)]
        loss, loss_no_lamb = (torch.stack(each) for each in zip(*results, strict=True))
        optimiser.zero_grad()
        loss.mean().backward()
        optimiser.step()

best = int(loss.argmin())
clusters = net.eval()(points)[best].argmax(1)
members = torch.bincount(clusters * BLOBS + blobs, minlength=BLOBS**2).view(BLOBS, BLOBS)
print(f"mutual information, of at most ln 4 = 1.386: {-loss_no_lamb[best].item():.3f}")
print(f"purity of the clusters: {members.amax(1).sum() / len(points):.3f}")
