"""The same recipes as most people would write them: the peer of the whole-step benchmark.

A DataLoader augments one image at a time with torchvision, each head is its own layer, the losses
loop over the heads, and every layer and the optimiser are torch's own with default settings.
The backbone computes in the same precision as ours.
"""

import copy
import math
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from fuzzykernels.bench import peers
from fuzzykernels.bench.training.recipes import Trainer
from fuzzykernels.data.augment import Augmentation
from fuzzykernels.train.methods.foc import Foc
from fuzzykernels.train.models.network import Network
from fuzzykernels.train.models.study_cnn import NOISE, StudyCnn


class _Views(Dataset[tuple[Tensor, int]]):
    def __init__(self, images: Tensor, change: Augmentation, network: Network) -> None:
        self._images = images.permute(0, 2, 3, 1).squeeze(3).contiguous().numpy()
        steps = [
            transforms.RandomAffine(
                change.rotation,
                (change.shift, change.shift),
                (math.exp(-change.zoom), math.exp(change.zoom)),
                interpolation=transforms.InterpolationMode.BILINEAR,
            ),
            transforms.ColorJitter(change.brightness, hue=change.hue / 360 * (images.shape[1] > 1)),
            *([transforms.RandomHorizontalFlip()] if change.mirror else []),
            transforms.ToTensor(),
            transforms.Normalize(network.architecture.mean, network.architecture.deviation),
        ]
        self._transform = transforms.Compose(steps)

    def __getitem__(self, row: int) -> tuple[Tensor, int]:
        return self._transform(Image.fromarray(self._images[row])), row


class _Noise(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return images + NOISE * torch.randn_like(images) if self.training else images


def _stock(layers: Iterable[nn.Module]) -> nn.Sequential:
    return nn.Sequential(
        *(nn.Dropout(each.p) if isinstance(each, nn.Dropout) else each for each in layers)
    )


class PlainNetwork(nn.Module):
    """A copy of a network's weights. It returns a list of logits, the normal heads' first."""

    def __init__(self, network: Network, is_frozen: bool, precision: torch.dtype) -> None:
        super().__init__()
        self._autocast_type = None if precision == torch.float32 else precision
        backbone = copy.deepcopy(network.backbone)
        if isinstance(backbone, StudyCnn):
            _, *layers = backbone
            backbone = _stock([_Noise(), *layers])
        self.backbone, self.hidden = backbone, _stock(copy.deepcopy(network.hidden))
        described = network.architecture
        widths = [len(described.classes)] * described.normal_heads
        widths += [described.clusters] * described.cluster_heads
        self.heads = nn.ModuleList()
        for weight, bias in zip(
            *(each.split(widths) for each in network.heads.parameters()), strict=True
        ):
            head = nn.Linear(weight.shape[1], len(weight), device=weight.device)
            head.load_state_dict({"weight": weight, "bias": bias})
            self.heads.append(head)
        self.to(memory_format=torch.contiguous_format).train()
        self.backbone.requires_grad_(not is_frozen).train(not is_frozen)

    def forward(self, images: Tensor) -> list[Tensor]:
        is_mixed = self._autocast_type is not None
        with torch.autocast(images.device.type, self._autocast_type, is_mixed):
            features = self.backbone(images)
        hidden = self.hidden(features.float())
        return [head(hidden) for head in self.heads]


class PlainTrainer:
    """Trains a copy of ``ours`` on the batches that it would draw, with the same augmentation."""

    def __init__(self, ours: Trainer, steps: int) -> None:
        self._method, self._epoch, self._steps = ours.state.method, ours.epoch, steps
        network, store = ours.state.network, ours.images.store
        self._device = ours.images.device
        precision = getattr(torch, self._method.settings.precision)
        self.network = PlainNetwork(network, ours.epoch.phase.frozen, precision)
        self.optimiser = torch.optim.Adam(self.network.parameters(), betas=self._method.adam_betas)
        self._views = _Views(store[torch.arange(len(store))], ours.features.augmentation, network)
        classes = self._method.data.classes
        self._averages = torch.zeros(len(store), classes, device=self._device)
        self._counts = torch.zeros(len(store), dtype=torch.int64, device=self._device)

    def train(self) -> int:
        """Some more steps, and their number."""
        sampler: Any = self._batches()
        for images, rows in DataLoader(self._views, batch_sampler=sampler):
            self.optimiser.zero_grad()
            loss = self.loss(self.network(images.to(self._device)), rows.to(self._device))
            loss.backward()
            self.optimiser.step()
        return self._steps

    def _batches(self) -> Iterator[list[int]]:
        method = self._method
        for rows in method.batches(self._epoch)[: self._steps]:
            batch = method.draw(rows, self._epoch)
            if isinstance(method, Foc):  # Only labelled triplets read their third view.
                batch = torch.cat([batch[0], batch[1], batch[2, : method.triplets.labelled_rows]])
            yield batch.tolist()

    def loss(self, heads: list[Tensor], rows: Tensor) -> Tensor:
        """The loss of the logits of a batch of ``_batches``."""
        method, labels = self._method, self._method.data.labels[rows]
        weight = method.weights(self._epoch)["unsupervised_weight"]
        if not isinstance(method, Foc):
            return peers.ensemble_step(heads[0], rows, labels, self._averages, self._counts, weight)
        labelled = method.triplets.labelled_rows
        size = (len(rows) - labelled) // 2
        losses = [
            functional.cross_entropy(logits[:labelled], labels[:labelled])
            for logits in heads[: method.normal_heads]
        ]
        for logits in heads[method.normal_heads :]:
            p, q, other = logits.softmax(-1).split([size, size, labelled])
            losses.append(peers.one_head(p, q, other, weight))
        return torch.stack(losses).sum() / method.normal_heads
