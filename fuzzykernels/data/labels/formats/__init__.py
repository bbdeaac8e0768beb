"""The formats of label files by name. Each file here ends with its ``FORMAT``."""

from importlib import import_module

from fuzzykernels.data.labels.label_file import LabelFormat

# The first that recognises a file reads it, so the general ones come last.
_FILES = (
    *("count_matrix", "path_list", "roboflow", "camtrap_dp", "coco", "label_studio", "json_lines"),
    *("ecotaxa", "dcic", "zooniverse", "crowds", "long", "wide"),
)

LISTED: list[LabelFormat] = [import_module(f"{__name__}.{file}").FORMAT for file in _FILES]
FORMATS = {name: each for each in LISTED for name in each.names}
