"""A finished run as a plain module, for a user's own code."""

from pathlib import Path

import torch
from PIL import Image
from torch import Tensor, nn

from fuzzykernels.data.decode import read_one
from fuzzykernels.data.options import OF_PIXELS
from fuzzykernels.errors import UserError
from fuzzykernels.options import check_names
from fuzzykernels.train.models.backbones import GIVEN
from fuzzykernels.train.models.network import Network
from fuzzykernels.train.models.prediction import averaged
from fuzzykernels.train.models.study_cnn import StudyCnn


class Classifier(nn.Module):
    """Float images from 0 to 1 in, and logits of ``classes`` out, whose softmax is calibrated.

    For a run on a ``.npy`` file, rows of features stand in for images.
    """

    def __init__(self, network: Network, head: int, temperature: float) -> None:
        super().__init__()
        self._network, self._head, self._temperature = network, head, temperature
        described = network.architecture
        self.classes = list(described.classes)
        self._takes_features = described.backbone == GIVEN
        self.input_shape = tuple(described.image_shape[: 1 if self._takes_features else 3])
        if isinstance(network.backbone, StudyCnn):
            network.backbone.may_fuse = (
                False  # Exporters and compilers cannot see into that kernel.
            )

    def forward(self, images: Tensor) -> Tensor:
        """``(batch, classes)``, averaged over the run's views."""
        logits = self._network.logits(self._features(images)).normal[:, self._head]
        return averaged(self._by_image(logits, images)) / self._temperature

    def embed(self, images: Tensor) -> Tensor:
        """``(batch, width)``: what the heads read, averaged over the views."""
        return self._by_image(self._network.hidden(self._features(images)), images).mean(1)

    def preprocess(self, image: Image.Image | str | Path, **settings: str | None) -> Tensor:
        """``(channels, height, width)``, as ``predict`` reads it with these ``settings``."""
        if self._takes_features:
            raise UserError("this run was trained on features, so it reads no image")
        check_names(settings, OF_PIXELS)
        described = self._network.architecture
        reader = described.data_options(**settings).reader()
        channels, height, width = described.image_shape
        image = image if isinstance(image, Image.Image) else Path(image).expanduser()
        return torch.tensor(read_one(image, (channels, height, width), reader)) / 255

    def _features(self, images: Tensor) -> Tensor:
        if not images.is_floating_point() or images.shape[1:] != self.input_shape:
            raise UserError(
                f"the input is {images.dtype} of shape {tuple(images.shape)}, but must be floats "
                f"of shape (batch, {', '.join(map(str, self.input_shape))})"
                + "; stack what `preprocess` gives"
                * (not self._takes_features)
            )
        views = self._network.fixed_views(
            images[..., None, None] if self._takes_features else images
        )
        return self._network.features(torch.cat(views).to(self._network.mean.dtype))

    def _by_image(self, rows: Tensor, images: Tensor) -> Tensor:
        return rows.view(-1, images.shape[0], rows.shape[1]).transpose(0, 1)
