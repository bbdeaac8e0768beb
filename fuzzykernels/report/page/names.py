"""Class names for places with little room, where a long one loses its end."""

import re
from collections.abc import Sequence

_FITS = 24  # characters


def short_names(classes: Sequence[str]) -> list[str]:
    """A long name starts at the last word that it shares with another, as lineages end apart."""
    order, short = sorted(classes), {}
    for place, name in enumerate(order):
        near = (other for other in order[max(place - 1, 0) : place + 2] if other != name)
        shared = max((_shared(name, other) for other in near), default=0)
        starts = [word.start() for word in re.finditer(r"[^\W_]+", name[: shared + 1])]
        start = next((at for at in starts[-2:] if shared - at < _FITS / 1.5), shared - _FITS // 3)
        short[name] = f"…{name[start:]}" if len(name) > _FITS and start > 0 else name
    is_clear = len(set(short.values())) == len(short)
    return [short[name] if is_clear else name for name in classes]


def _shared(name: str, other: str) -> int:
    differing = (at for at, (a, b) in enumerate(zip(name, other, strict=False)) if a != b)
    return next(differing, min(len(name), len(other)))
