"""A classifier as one ONNX file, which is checked before it is written."""

import json
import logging
import warnings
from pathlib import Path

import onnxruntime
import torch

from fuzzykernels.errors import UserError
from fuzzykernels.files import write_bytes
from fuzzykernels.train.models.classifier import Classifier

_TOLERANCE = 1e-3


def write_onnx(model: Classifier, out: Path) -> float:
    """Returns the largest gap between onnxruntime's probabilities and PyTorch's."""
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
