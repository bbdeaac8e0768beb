"""timm's models as backbones: by name, from the hub or from a folder, alone or side by side."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, TypedDict

import torch
from torch import Tensor, nn
from torch.nn import functional

from fuzzykernels.data.packages import require
from fuzzykernels.data.published import download
from fuzzykernels.errors import UserError

DEFAULT = "convnext_tiny.fb_in22k"
_HUB, _LOCAL = "hf-hub:", "local-dir:"
_WEIGHTS = "model.safetensors"  # timm's other formats are pickles.
_EARLIER_STAGES = 3
_FEWEST_PATCHES = 8  # along a side
_CURE = (
    "give --backbone local-dir:FOLDER, a folder with a timm model's config.json and "
    "model.safetensors, or --backbone small-cnn, which needs no download"
)


class TimmConfig(TypedDict):
    """All that rebuilds a model with no download. Stored with the weights."""

    name: str  # in timm's own list
    arguments: dict[str, Any]
    mean: list[float]
    deviation: list[float]


class TimmBackbone(nn.Module):
    """A model's last features and, with ``all_stages``, those that its own head left unread.

    The last stage of a pretrained network is tuned to the classes it was trained on. Earlier ones,
    or a transformer's patches, keep the textures and shapes that other images differ by.
    """

    def __init__(self, model: Any, all_stages: bool, side: int) -> None:
        """Images are scaled to about ``side``; with 0, only for a model that takes one size."""
        super().__init__()
        self.model: Any = model
        self._all_stages = all_stages and hasattr(model, "forward_intermediates")
        self._is_vit = side > 0 and all(
            hasattr(model, name) for name in ("num_prefix_tokens", "set_input_size", "patch_embed")
        )
        self.size = (side, side) if side else None
        self._mode = "bicubic" if side else "bilinear"
        if self._is_vit:
            patch = model.patch_embed.feat_ratio()
            self.size = (patch * max(-(-side // patch), _FEWEST_PATCHES),) * 2
            model.set_input_size(img_size=self.size)
        elif model.pretrained_cfg.get("fixed_input_size"):
            self.size = tuple(model.pretrained_cfg["input_size"][1:])

    def forward(self, images: Tensor) -> Tensor:
        if self.size not in (None, images.shape[2:]):
            images = functional.interpolate(images, self.size, mode=self._mode)
        if not self._all_stages:
            return self.model(images)
        if self._is_vit:
            last = self.model.forward_features(images)
            means = [last[:, self.model.num_prefix_tokens :].mean(1)]
        else:
            last, stages = self.model.forward_intermediates(images)
            means = [stage.flatten(2).mean(2) for stage in stages[-1 - _EARLIER_STAGES : -1]]
        return torch.cat([*means, self.model.forward_head(last)], dim=1)


class SideBySide(nn.Module):
    """Several backbones' features in one vector. Each normalises images in its own way."""

    means: Tensor
    deviations: Tensor

    def __init__(self, parts: list[TimmBackbone], configs: list[TimmConfig]) -> None:
        super().__init__()
        self.parts = nn.ModuleList(parts)
        means = torch.tensor([each["mean"] for each in configs])
        deviations = torch.tensor([each["deviation"] for each in configs])
        self.register_buffer("means", means[..., None, None], persistent=False)
        self.register_buffer("deviations", deviations[..., None, None], persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        each = zip(self.parts, self.means, self.deviations, strict=True)
        return torch.cat([part((images - mean) / deviation) for part, mean, deviation in each], 1)


def timm_configs(backbone: str) -> list[TimmConfig]:
    """One for each name in ``backbone``."""
    return [_config(name) for name in _names(backbone)]


def check_weights(backbone: str) -> None:
    """Refuse pretrained weights that can be neither downloaded nor read from the hub's cache."""
    require(f"the backbone {backbone}", "timm", "huggingface_hub")
    for repository in filter(None, map(_repository, _names(backbone))):
        _check_available(repository)


def build_timm(
    backbone: str, configs: list[TimmConfig], download: bool, all_stages: bool, side: int
) -> nn.Module:
    """Without ``download`` the weights are random."""
    parts = [
        TimmBackbone(_create(name, config, download), all_stages, side)
        for name, config in zip(_names(backbone), configs, strict=True)
    ]
    return parts[0] if len(parts) == 1 else SideBySide(parts, configs)


def without_folders(backbone: str) -> str:
    """Its name for a file that may be passed on."""
    before, local, folder = backbone.partition(_LOCAL)
    return before + local + Path(folder).name


def _names(backbone: str) -> list[str]:
    """A folder's path may hold a plus, so it runs to the end."""
    before, local, folder = backbone.partition(_LOCAL)
    names = before.removesuffix("+").split("+") if before else []
    return [*names, local + folder] if local else names or [""]


def _repository(name: str) -> str | None:
    """Where on the hub a model's files are, if they are there."""
    if name.startswith(_HUB):
        return name.removeprefix(_HUB)
    if name == DEFAULT:  # Importing timm would add half to the time until "no network" is said.
        return f"timm/{name}"
    import timm

    return timm.get_pretrained_cfg_value(name, "hf_hub_id") if _is_listed(name) else None


def _is_listed(name: str) -> bool:
    import timm

    return name in {*timm.list_models(), *timm.list_pretrained()}


def _reading_files_of(name: str) -> AbstractContextManager[None]:
    return _reading(repository) if (repository := _repository(name)) else nullcontext()


def _config(name: str) -> TimmConfig:
    require(f"the backbone {name}", "timm")
    import timm  # It takes seconds to import, which runs on a small backbone are spared.

    arguments: dict[str, Any] = {}
    if name.startswith((_HUB, _LOCAL)):
        with _reading_files_of(name):
            published, name, arguments = _read_config(name)
    elif _is_listed(name):
        published = (timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()).to_dict()
    else:
        raise UserError(
            f"unknown backbone {name!r}; choose small-cnn, study-cnn, iic-resnet34, a name from "
            f"timm.list_pretrained() such as resnet18.a1_in1k, {_HUB}OWNER/MODEL or {_LOCAL}FOLDER"
        )
    mean = published.get("mean", timm.data.IMAGENET_DEFAULT_MEAN)
    deviation = published.get("std", timm.data.IMAGENET_DEFAULT_STD)
    return TimmConfig(name=name, arguments=arguments, mean=list(mean), deviation=list(deviation))


def _read_config(name: str) -> tuple[dict[str, Any], str, dict[str, Any]]:
    from timm.models import _hub

    place = name.partition(":")[2]
    if name.startswith(_LOCAL) and not (Path(place) / _WEIGHTS).is_file():
        raise UserError(f"{place} has no {_WEIGHTS}; other kinds of weights are not read")
    read = _hub.load_model_config_from_hf
    try:
        return (read if name.startswith(_HUB) else _hub.load_model_config_from_path)(place)
    except Exception as error:  # The hub's client has no one base class for its failures.
        raise UserError(
            f"cannot read the config.json of {name} as that of a timm model ({error!r}); "
            "check the name and the network"
        ) from error


def _create(name: str, config: TimmConfig, download: bool) -> Any:
    require(f"the backbone {name}", "timm")
    import timm

    options = config["arguments"] | {"pretrained": download, "num_classes": 0}
    if not download:
        name = config["name"]
    elif name.startswith((_HUB, _LOCAL)):
        options["pretrained_cfg_overlay"] = {"hf_hub_filename": _WEIGHTS, "custom_load": False}
    elif not timm.is_model_pretrained(name.partition(".")[0]):
        raise UserError(f"timm has no weights for {name}; add --no-pretrained, or choose another")
    with _reading_files_of(name) if download else nullcontext():
        try:
            return timm.create_model(name, **options)
        except Exception as error:
            raise UserError(
                f"cannot load the pretrained weights of {name} ({error}); "
                f"check the network, or {_CURE}"
            ) from error


def _check_available(repository: str) -> bool:
    """Whether the hub answers: with no network, its client would retry each file for 23 s.

    Refuses a ``repository`` that is then not in its cache either.
    """
    from huggingface_hub import constants

    from fuzzykernels.progress import Progress

    name = repository.partition("@")[0]
    snapshots = Path(constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}", "snapshots")
    is_cached = any(snapshots.glob("*/*"))
    waiting = f"Waiting for {constants.ENDPOINT}, to download {name}. With no network, {_CURE}"
    try:
        if is_cached:
            _knock(download.PATIENCE_SECONDS)
        else:
            with download.noting_silence(Progress().note, waiting):
                _knock(download.TIMEOUT_SECONDS)
    except Exception as error:  # The hub's client has no one base class for its failures.
        if is_cached:
            return False
        raise UserError(
            f"cannot download {name} from {constants.ENDPOINT} ({error}); "
            f"check the network, or {_CURE}"
        ) from error
    return True


@contextmanager
def _reading(repository: str) -> Iterator[None]:
    """A context in which the hub's client reads only its cache, unless the hub answers."""
    from huggingface_hub import constants

    before = constants.HF_HUB_OFFLINE
    constants.HF_HUB_OFFLINE = not _check_available(repository)
    try:
        yield
    finally:
        constants.HF_HUB_OFFLINE = before


def _knock(timeout: float) -> None:
    """One request, with the client's proxies and certificates. Any status is an answer."""
    from huggingface_hub import constants, get_session

    get_session().head(constants.ENDPOINT, timeout=timeout)
