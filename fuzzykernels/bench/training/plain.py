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
from fuzzykernels.features.study_cnn import NOISE, StudyCnn
from fuzzykernels.trainer.methods.foc import Foc
from fuzzykernels.trainer.network import Network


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
        """The loss of the logits of a batch of ``_batches``, with every term of the recipe."""
        method: Any = self._method
        settings, labels, size = method.settings, method.data.labels[rows], len(rows)
        weight = method.weights(self._epoch)["unsupervised_weight"]
        if isinstance(method, Foc):
            size = (len(rows) - method.triplets.labelled_rows) // 2
            total = _foc_loss(method, heads, rows, size, weight)
        else:
            total = peers.ensemble_step(
                heads[0], rows, labels, self._averages, self._counts, weight
            )
        for logits in heads[: method.normal_heads] if method.teacher else ():
            taught = functional.cross_entropy(logits[:size], method.teacher.targets[rows[:size]])
            total = total + settings.propagation_weight * taught / method.normal_heads
        return total


def _foc_loss(method: Foc, heads: list[Tensor], rows: Tensor, size: int, weight: float) -> Tensor:
    """``size`` anchors come first, then their positives, then the labelled ones' negatives."""
    settings, labelled, losses = method.settings, len(rows) - 2 * size, []
    normal, labels = heads[: method.normal_heads], method.data.labels[rows[:labelled]]
    for logits in normal:
        losses.append(functional.cross_entropy(logits[:labelled], labels))
        if settings.normal_on_unlabeled:
            losses.append(
                weight * peers.mutual_information_loss(*logits[: 2 * size, None].chunk(2))
            )
    predicted = torch.stack(normal)[:, : 2 * size].softmax(-1).sum(0).argmax(1)
    classes = functional.one_hot(predicted, method.data.classes).float()
    for head, logits in enumerate(heads[method.normal_heads :]):
        p, q, other = logits.softmax(-1).split([size, size, labelled])
        losses.append(peers.one_head(p, q, other, weight))
        if settings.separation_weight:
            others = ((1 - classes) @ (classes.T @ torch.cat([p, q]).detach()) + 1e-6).log()
            apart = peers.inverse_cross_entropy(logits[: 2 * size], others)
            losses.append(settings.separation_weight * method.clusters * apart)
        if settings.spectral_weight:
            found = method.spectral[rows[:size], head]
            losses.append(settings.spectral_weight * functional.cross_entropy(logits[:size], found))
    return torch.stack(losses).sum() / method.normal_heads
