"""The one way from the settings that any release stored to today's."""

from typing import Any

from fuzzykernels.train.config.request import Request, as_stored
from fuzzykernels.train.methods import METHODS, parse_request

# What runs were trained with that are older than these settings.
_IF_NOT_STORED = {"image_reader": 1, "input_size": 0, "views": 4, "scoring": "hold-out"}


def migrate(stored: dict[str, Any]) -> Request:
    """The stored settings as a request that leaves nothing to a recipe.

    Older releases also stored other methods' settings, as null or as their default.
    """
    recipe = METHODS[stored["method"]]
    request = parse_request(_IF_NOT_STORED | recipe.settings_if_not_stored | as_stored(stored))
    request.settings()  # It raises if one is missing.
    return request
