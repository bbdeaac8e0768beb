"""Builds what a run trains with from its settings: backend, method, network."""

from pathlib import Path

import torch
from torch import Tensor, nn

import fuzzykernels as fk
from fuzzykernels import machine
from fuzzykernels.data.image_set import UNKNOWN, ImageSet, Split
from fuzzykernels.errors import UserError
from fuzzykernels.features.encoder import Encoding
from fuzzykernels.features.study_cnn import StudyCnn
from fuzzykernels.seeds import seeded
from fuzzykernels.trainer.distributed.shard import WHOLE_BATCH, BatchShard
from fuzzykernels.trainer.methods import METHODS
from fuzzykernels.trainer.methods.base import Method, TrainingData
from fuzzykernels.trainer.network import Architecture, Network, take_over
from fuzzykernels.trainer.run_folder import RunFolder
from fuzzykernels.trainer.settings import Settings
from fuzzykernels.trainer.steps.state import State
from fuzzykernels.votes.soft_labels import SoftLabels

MEMORY_CURE = "lower --batch-size or --image-size"


def choose_backend(name: str, device: torch.device) -> str:
    """The backend that ``--backend`` names, if it works on ``device``. For "auto", the best."""
    available = fk.available_backends(device)
    if name not in ["auto", *available]:
        raise UserError(
            f"--backend is {name!r}, but on {device} there is only {', '.join(available)}; "
            "`fuzzykernels doctor` says why"
        )
    return available[0] if name == "auto" else name


def new_method(
    data: ImageSet,
    settings: Settings,
    device: torch.device | str = "cpu",
    shard: BatchShard = WHOLE_BATCH,
) -> Method:
    """The method with no network yet, which can already say what its phases and steps are."""
    rows = data.rows(Split.TRAIN, Split.UNLABELED)
    known = data.labels[rows] != UNKNOWN
    tensors = (tensor.to(device) for tensor in (data.labels, rows[known], rows[~known]))
    labels, labelled, unlabelled = tensors
    soft = SoftLabels(data).to(device) if data.is_soft else None
    training = TrainingData(labels, labelled, unlabelled, len(data.classes), shard, soft)
    return METHODS[settings.method](training, settings)


def initial_state(
    data: ImageSet,
    settings: Settings,
    device: torch.device,
    backbone: nn.Module | None,
    loads_weights: bool = True,
    shard: BatchShard = WHOLE_BATCH,
    shared: nn.Module | None = None,
) -> State:
    """The method and its network on ``device``.

    ``loads_weights`` is whether to fetch those of ``--start-from``, or else the pretrained ones.
    ``shared`` is a like backbone that has them already.
    """
    method = new_method(data, settings, device, shard)
    if shard.size > 1:
        _check_shared(method, device, backbone)

    paper = method.published(settings)
    reads_frozen_features = settings.pretrained and not (paper and paper.finetunes)
    architecture = Architecture(
        **vars(Encoding.of(data, settings, all_stages=reads_frozen_features)),
        hidden=settings.hidden_width,
        plain_hidden=not settings.pretrained,
        classes=list(data.classes),
        normal_heads=method.normal_heads if data.classes else 0,
        clusters=method.clusters,
        cluster_heads=method.cluster_heads,
        dropout=paper.dropout if paper else 0.0,
    )
    with seeded(device, settings.seed, "network"):
        download = settings.pretrained and loads_weights and not settings.start_from
        network = Network(architecture, download, backbone, shared)
        if settings.start_from and loads_weights:
            earlier = RunFolder(Path(settings.start_from))
            take_over(network, *earlier.read_weights()[:2], earlier.path)
        if isinstance(network.backbone, StudyCnn):
            network.backbone.may_fuse = settings.backend != "reference"
        method.attach(network)
    return State(network.to(device), method.to(device))


def _check_shared(method: Method, device: torch.device, backbone: nn.Module | None) -> None:
    if (processes := method.shard.size) > (rows := method.fewest_rows()):
        raise UserError(
            f"{processes} processes cannot share a step of {rows} images, as each needs one; "
            "--batch-size is for all of them together, so raise it, or start fewer"
        )
    modules = backbone.modules() if backbone is not None and device.type == "cpu" else ()
    if any(isinstance(module, nn.SyncBatchNorm) for module in modules):
        raise UserError(
            "the backbone has a SyncBatchNorm, which takes no CPU tensors; use plain batch norm, "
            "which training synchronises by itself"
        )


def check_step_fits(state: State, device: torch.device) -> None:
    """Refuse a step whose saved activations alone are too many: Linux would kill the process."""
    network, method = state.network.eval(), state.method
    weights, saved = {each.data_ptr() for each in network.state_dict().values()}, {}

    def count(tensor: Tensor) -> None:
        if (storage := tensor.untyped_storage()).data_ptr() not in weights:
            saved[storage.data_ptr()] = storage

    with torch.autograd.graph.saved_tensors_hooks(count, lambda _: torch.empty(0)):
        with torch.set_grad_enabled(not all(epoch.phase.frozen for epoch in method.plan())):
            network.features(network.blank_view(1))
        with torch.enable_grad():
            network.logits(network.mean.new_zeros(1, network.width, requires_grad=True))
    rows = method.rows_per_step() // method.shard.size
    needed = rows * sum(map(len, saved.values()))
    needed //= 1 if method.settings.precision == "float32" else 2
    if needed > (available := machine.memory(device)):
        raise UserError(
            f"a step on {rows:,} views needs over {needed / 1e9:,.1f} GB, and {device} has "
            f"{available / 1e9:,.1f} GB; {MEMORY_CURE}"
        )
