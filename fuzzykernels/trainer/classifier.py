"""A finished run as a plain module for a user's own code, and as an ONNX file."""

import json
import logging
import warnings
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor, nn

from fuzzykernels.data.decode import read_one
from fuzzykernels.data.options import OF_PIXELS
from fuzzykernels.errors import UserError
from fuzzykernels.features.backbones import GIVEN
from fuzzykernels.features.encoder import with_sizes
from fuzzykernels.features.study_cnn import StudyCnn
from fuzzykernels.files import write_bytes
from fuzzykernels.options import check_names
from fuzzykernels.trainer.network import Network
from fuzzykernels.trainer.prediction import averaged

_TOLERANCE = 1e-3


class Classifier(nn.Module):
    """Float images from 0 to 1 in, and logits of ``classes`` out, whose softmax is calibrated.

    For a run on a ``.npy`` file, rows of features stand in for images. In a run with
    ``original_size``, an image has one more channel, filled with its file's longer side in pixels.
    """

    def __init__(self, network: Network, head: int, temperature: float) -> None:
        super().__init__()
        self._network, self._head, self._temperature = network, head, temperature
        described = network.architecture
        self.classes = list(described.classes)
        self._takes_features = described.backbone == GIVEN
        channels, *sides = described.image_shape[: 1 if self._takes_features else 3]
        self.input_shape = (channels + described.original_size, *sides)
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
        pixels, size = read_one(image, (channels, height, width), reader)
        sizes = torch.full((int(described.original_size), height, width), size)
        return torch.cat([torch.tensor(pixels) / 255, sizes])

    def _features(self, images: Tensor) -> Tensor:
        if not images.is_floating_point() or images.shape[1:] != self.input_shape:
            raise UserError(
                f"the input is {images.dtype} of shape {tuple(images.shape)}, but must be floats "
                f"of shape (batch, {', '.join(map(str, self.input_shape))})"
                + "; stack what `preprocess` gives"
                * (not self._takes_features)
            )
        network, is_sized = self._network, self._network.architecture.original_size
        images = images[..., None, None] if self._takes_features else images
        views = network.fixed_views(images[:, :-1] if is_sized else images)
        features = network.features(torch.cat(views).to(network.mean.dtype))
        return (
            with_sizes(features, images[:, -1, 0, 0].repeat(len(views))) if is_sized else features
        )

    def _by_image(self, rows: Tensor, images: Tensor) -> Tensor:
        return rows.view(-1, images.shape[0], rows.shape[1]).transpose(0, 1)


def write_onnx(model: Classifier, out: Path) -> float:
    """Returns the largest gap between onnxruntime's probabilities and PyTorch's."""
    import onnxruntime

    probe = torch.rand(3, *model.input_shape, generator=torch.Generator().manual_seed(0))
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):  # They are about the exporter's own code.
            program = torch.onnx.export(
                model,
                (probe[:2],),
                input_names=["images"],
                output_names=["logits"],
                dynamic_shapes=({0: torch.export.Dim("batch")},),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise UserError(f"torch cannot export this backbone ({error.__cause__!r:.300})") from error
    finally:
        logger.setLevel(level)
    assert program is not None
    program.model.metadata_props["classes"] = json.dumps(model.classes)
    for node in program.model.graph.all_nodes():  # Their stack traces name this machine's folders.
        node.metadata_props.clear()
    content = program.model_proto.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    theirs = torch.from_numpy(session.run(None, {"images": probe.numpy()})[0])
    with torch.no_grad():
        gap = float((theirs.softmax(1) - model(probe).softmax(1)).abs().max())
    if not gap <= _TOLERANCE:
        raise UserError(f"in onnxruntime a probability is off by {gap:.2g}, so nothing was written")
    out.parent.mkdir(parents=True, exist_ok=True)
    write_bytes(out, content)
    return gap
