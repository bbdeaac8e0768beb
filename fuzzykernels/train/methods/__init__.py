"""The methods by name, one file each."""

from fuzzykernels.train.methods.base import Method
from fuzzykernels.train.methods.fixmatch import FixMatch
from fuzzykernels.train.methods.foc import Foc
from fuzzykernels.train.methods.foc_light import FocLight
from fuzzykernels.train.methods.iic import Iic
from fuzzykernels.train.methods.mean_teacher import MeanTeacher
from fuzzykernels.train.methods.pi import Pi
from fuzzykernels.train.methods.pseudo_label import PseudoLabel
from fuzzykernels.train.methods.scan import Scan
from fuzzykernels.train.methods.supervised import Supervised
from fuzzykernels.train.methods.temporal_ensembling import TemporalEnsembling

METHODS: dict[str, type[Method]] = {
    "foc": Foc,
    "foc-light": FocLight,
    "temporal-ensembling": TemporalEnsembling,
    "supervised": Supervised,
    "pi": Pi,
    "mean-teacher": MeanTeacher,
    "pseudo-label": PseudoLabel,
    "fixmatch": FixMatch,
    "iic": Iic,
    "scan": Scan,
}
