"""Whether the Hugging Face hub answers. With no network, its client retries a file for 23 s."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fuzzykernels.data.published import download
from fuzzykernels.errors import UserError

CURE = (
    "give --backbone local-dir:FOLDER, a folder with a timm model's config.json and "
    "model.safetensors, or --backbone small-cnn, which needs no download"
)


def check_available(repository: str) -> bool:
    """Whether the hub answers. Refuses a ``repository`` that is then not in its cache either."""
    from huggingface_hub import constants

    from fuzzykernels.train.progress import Progress

    name = repository.partition("@")[0]
    snapshots = Path(constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}", "snapshots")
    is_cached = any(snapshots.glob("*/*"))
    waiting = f"Waiting for {constants.ENDPOINT}, to download {name}. With no network, {CURE}"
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
            f"check the network, or {CURE}"
        ) from error
    return True


@contextmanager
def reading(repository: str) -> Iterator[None]:
    """A context in which the hub's client reads only its cache, unless the hub answers."""
    from huggingface_hub import constants

    before = constants.HF_HUB_OFFLINE
    constants.HF_HUB_OFFLINE = not check_available(repository)
    try:
        yield
    finally:
        constants.HF_HUB_OFFLINE = before


def _knock(timeout: float) -> None:
    """One request, with the client's proxies and certificates. Any status is an answer."""
    from huggingface_hub import constants, get_session

    get_session().head(constants.ENDPOINT, timeout=timeout)
