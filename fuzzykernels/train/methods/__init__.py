"""The methods by name, one file each."""

from fuzzykernels.train.methods.base import Method
from fuzzykernels.train.methods.foc import Foc
from fuzzykernels.train.methods.foc_light import FocLight
from fuzzykernels.train.methods.supervised import Supervised
from fuzzykernels.train.methods.temporal_ensembling import TemporalEnsembling

METHODS: dict[str, type[Method]] = {
    "foc": Foc,
    "foc-light": FocLight,
    "temporal-ensembling": TemporalEnsembling,
    "supervised": Supervised,
}
