"""The trainers. The functions here are public, and need the ``train`` extra."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import nn

from fuzzykernels.data.packages import require, require_extra
from fuzzykernels.errors import UserError
from fuzzykernels.files import expand_data, expanded
from fuzzykernels.options import given_values, python_value

if TYPE_CHECKING:
    from fuzzykernels.trainer.classifier import Classifier

__all__ = ["export", "load", "predict", "select", "train"]


def train(
    method: str,
    data: str | Path,
    out: str | Path,
    *,
    resume: bool = False,
    config: str | Path | None = None,
    distributed: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Train ``method`` on ``data``, write the run folder ``out``, and return its metrics.

    ``settings`` are the flags of ``fuzzykernels train``, spelt with underscores, and win over
    those in the TOML file ``config``. ``backbone`` may also be an ``nn.Module`` that turns float
    images from 0 to 1 into features; a copy of it is trained, or frozen if ``pretrained=True``.

    With ``resume`` an unfinished run goes on from its checkpoint, and a finished one is only read.
    With ``distributed``, every process that torchrun started makes this call, and they train one
    run together. A mistake in the arguments or the files raises ``UserError``, a ``ValueError``.

    Example::

        metrics = train("foc-light", "syn-ce-fuzzy", "runs/first", epochs=5)
        print(metrics["macro_f1"])
    """
    require_extra()
    from fuzzykernels.report.page.run_page import write_report
    from fuzzykernels.trainer.distributed.context import distributed_context
    from fuzzykernels.trainer.run import Job
    from fuzzykernels.trainer.run_folder import RunFolder
    from fuzzykernels.trainer.settings import read_config

    with distributed_context(distributed) as context:
        with context.sync_errors():
            stored = {} if config is None else read_config(Path(config).expanduser())
            if stored.get("method", method) != method:
                raise UserError(f"{config} is for the method {stored['method']}, not {method}")
        given = stored | given_values(settings) | {"method": method}
        folder = RunFolder(Path(out).expanduser())
        return Job(expand_data(data), folder, given, resume, context).run(write_report)


def predict(
    run: str | Path,
    images: str | Path,
    out: str | Path | None = None,
    *,
    device: str = "auto",
    backbone: nn.Module | None = None,
    skip_unreadable: bool = False,
    probabilities: bool = False,
    embeddings: str | Path | None = None,
    groups: str | None = None,
    sort_into: str | Path | None = None,
    ecotaxa: str | Path | None = None,
    labels: str | Path | None = None,
    intensity_range: str | None = None,
    stack: str | None = None,
    channels: str | None = None,
) -> dict[str, list[Any]]:
    """Apply a finished run to every image in a folder, and write the CSV file ``out`` if given.

    Returns the columns: ``image``, ``predicted``, ``confidence`` and ``novelty``, and for FOC
    ``cluster`` and ``cluster_confidence``. A run with your own module needs one like it as
    ``backbone``, to hold the stored weights. The files that ``skip_unreadable`` leaves out are
    listed beside ``out``. ``probabilities`` adds a column ``p:CLASS`` for each class, and
    ``embeddings`` names a ``.npy`` file for what the heads read, in the same order.
    ``intensity_range``, ``stack`` and ``channels`` are for kinds of image that the run never met.

    ``groups`` adds each image's sample, by a pattern or by a column of ``labels``. ``sort_into``
    gets a folder for each class, with links to its images. ``ecotaxa`` names a table to import
    there, which leaves out what is validated in the export ``labels``, or else in the run's.

    Example::

        table = pandas.DataFrame(predict("runs/first", "new-images"))
    """
    require_extra()
    from fuzzykernels.survey.predicting import Predicting
    from fuzzykernels.trainer.run_folder import RunFolder

    reading = {"skip_unreadable": skip_unreadable, "intensity_range": intensity_range}
    reading |= {"stack": stack, "channels": channels}
    out, embeddings, sort_into, ecotaxa = map(expanded, (out, embeddings, sort_into, ecotaxa))
    where = RunFolder(Path(run).expanduser()), expand_data(images)
    work = Predicting(*where, out, embeddings, sort_into, ecotaxa, groups, expanded(labels))
    return work(device, backbone, reading, probabilities)


def load(run: str | Path, *, backbone: nn.Module | None = None) -> "Classifier":
    """A finished run as a module on the CPU, from float images in 0 to 1 to calibrated logits.

    It has ``classes``, ``embed(images)`` and ``preprocess(image)`` for a path or a Pillow image.

    Example::

        model = load("runs/first")
        probabilities = model(model.preprocess(Image.open("new.png"))[None]).softmax(1)
    """
    require_extra()
    from fuzzykernels.trainer.classifier import Classifier
    from fuzzykernels.trainer.run_folder import RunFolder

    network, heads = RunFolder(Path(run).expanduser()).read_network(backbone)
    if heads.normal is None:
        raise UserError(f"{run} has clusters and no classes, so it is no classifier; use `predict`")
    return Classifier(network, heads.normal, heads.temperature).eval()


def export(run: str | Path, out: str | Path, *, backbone: nn.Module | None = None) -> float:
    """Write what ``load`` gives as the new ONNX file ``out``, once onnxruntime agrees with it.

    Returns the largest gap between their probabilities, on a few random images.
    """
    require_extra()
    require("`export`", "onnx", "onnxruntime", "onnxscript")
    from fuzzykernels.trainer.classifier import write_onnx

    if (path := Path(out).expanduser()).exists():
        raise UserError(f"{path} exists, and `export` replaces no file; choose another --out")
    return write_onnx(load(run, backbone=backbone), path)


def select(
    data: str | Path,
    budget: int,
    out: str | Path | None = None,
    *,
    seed: int = 0,
    backbone: str | None = None,
    augmentation: str | None = None,
    image_size: int | None = None,
    device: str = "auto",
    skip_unreadable: bool = False,
    labels: str | Path | None = None,
    sheet: str | Path | None = None,
    random: bool = False,
    within: str | None = None,
    **reading: Any,
) -> list[str]:
    """The names of the ``budget`` images most worth labelling, the best first.

    With no ``labels`` they are the most typical. With some, they may be of new classes, or are
    where one more vote tells most. ``random`` draws unlabelled ones with equal chance, to check,
    and ``within`` keeps to those with that text in their path.
    ``out`` gets them as a table that is a label file once it is filled in, and ``sheet`` as such a
    workbook with thumbnails. The other arguments are those of the training that is to follow.

    Example::

        select("my-images", 100, "to-label.csv")
    """
    require_extra()
    from fuzzykernels.survey.selection import select_images

    given = reading | {"labels": labels, "backbone": backbone, "augmentation": augmentation}
    given |= {"seed": seed, "image_size": image_size, "device": device}
    given |= {"skip_unreadable": skip_unreadable}
    return select_images(
        expand_data(data),
        python_value(budget),
        expanded(out),
        expanded(sheet),
        random,
        within,
        given,
    )
