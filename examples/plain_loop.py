"""Fuzzy Overclustering's two losses in a plain PyTorch loop: python examples/plain_loop.py

Six blobs of points form three classes. One point in ten has a label, and none names its blob.
"""

import torch
from torch import nn

import fuzzykernels as fk

CLASSES, BLOBS, CLUSTERS, HEADS = 3, 6, 12, 5

torch.manual_seed(0)
blobs = torch.arange(1200) % BLOBS
classes = blobs % CLASSES
points = 2 * torch.randn(BLOBS, 16)[blobs] + torch.randn(1200, 16)
labels = torch.where(torch.rand(1200) < 0.1, classes, -1)  # negative means unlabelled

backbone = nn.Sequential(nn.Linear(16, 64), nn.ReLU())
class_head = nn.Linear(64, CLASSES)
# All heads are one matrix, and one call of the loss.
cluster_heads = nn.Sequential(nn.Linear(64, HEADS * CLUSTERS), nn.Unflatten(-1, (HEADS, CLUSTERS)))
model = nn.ModuleList([backbone, class_head, cluster_heads])
optimiser = torch.optim.Adam(model.parameters(), lr=0.01)

for _ in range(150):
    rows = torch.randperm(len(points))[:200]
    own = labels[rows]
    # For a labelled point, the negative is a random point with another label.
    differs = (own >= 0) & (own != own[:, None])
    others = rows[(differs + torch.rand(differs.shape)).argmax(1)]
    triplets = points[torch.stack([rows, rows, others])]
    features = backbone(triplets + torch.randn_like(triplets))  # noise stands for augmentation

    # The losses take logits, so there is no softmax.
    anchor, positive = class_head(features[:2])
    classifying = fk.classification_loss(anchor, positive, own, unsupervised_weight=0.1)
    anchor, positive, negative = cluster_heads(features)
    clustering = fk.overclustering_loss(anchor, positive, negative, mask=own >= 0)

    optimiser.zero_grad()
    (classifying.total + clustering.total).backward()
    optimiser.step()

with torch.no_grad():
    predicted = class_head(backbone(points)).argmax(-1)
    clusters = cluster_heads(backbone(points))[:, 0].argmax(-1)
members = torch.bincount(clusters * BLOBS + blobs, minlength=CLUSTERS * BLOBS).view(CLUSTERS, BLOBS)
print(f"accuracy: {(predicted == classes)[labels < 0].float().mean():.3f}")
print(f"purity of the clusters: {members.amax(1).sum() / len(points):.3f}")
