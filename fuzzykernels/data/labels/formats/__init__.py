"""The formats of label files by name. Each file here ends with its ``FORMAT``."""

from importlib import import_module

from fuzzykernels.data.labels.label_file import LabelFormat

# The first that recognises a file reads it, so the general ones come last.
_FILES = ("count_matrix", "dcic", "ecotaxa", "long", "wide")

_LISTED: list[LabelFormat] = [import_module(f"{__name__}.{file}").FORMAT for file in _FILES]
FORMATS = {name: each for each in _LISTED for name in each.names}
