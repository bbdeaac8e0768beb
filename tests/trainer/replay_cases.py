"""The runs whose replayed steps are compared with eager ones, on a pretend GPU and a real one."""

import numpy as np
from torch import nn

from fuzzykernels import formats, tables
from fuzzykernels.trainer import loop
from fuzzykernels.trainer.methods import METHODS
from fuzzykernels.trainer.methods.base import Phase
from fuzzykernels.trainer.run_folder import RunFolder
from fuzzykernels.trainer.steps.cuda_graph import CudaGraphStep, _syncs_refused
from fuzzykernels.trainer.steps.eager import Step

SHORT = {"epochs": 2, "steps": 5, "batch_size": 9}
_STOCK = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU())
_ENSEMBLING = {"epochs": 4, "align": "uniform", "backbone": "study-cnn"}
# The method, its settings, and the graphs that it needs.
CASES = {
    **{name: (name, {}, 1) for name in METHODS},
    "iic": ("iic", {}, 2),
    "scan": ("scan", {}, 3),
    "temporal-ensembling": ("temporal-ensembling", _ENSEMBLING, 1),
    "phases": ("foc", {"warm_up": True, "alternate": True, "neighbours": 2, "steps": 9}, 6),
    "paper views": ("foc-light", {"augmentation": "foc-paper"}, 1),
    "float16": ("pi", {"precision": "float16"}, 1),
    "stock module": ("supervised", {"backbone": _STOCK}, 1),
    "frozen": ("fixmatch", {"backbone": _STOCK, "pretrained": True}, 1),
}


def interrupt_steps(patch, interruption):
    """Every step calls ``interruption`` with its loss, when it has only the update left to do."""
    differentiate = Step._differentiate

    def interrupted(*arguments):
        terms = differentiate(*arguments)
        interruption(terms["loss"].detach())
        return terms

    patch.setattr(Step, "_differentiate", interrupted)


def refuse_syncs_in_replays(patch):
    """Nothing in a step that has its graph may wait for the GPU. Returns a list of such steps."""
    take, watched = CudaGraphStep._take, []

    def take_with_no_sync(step, rows, number):
        if number % step.state.method.kinds_of_step() not in step._replays:
            return take(step, rows, number)
        watched.append(number)
        with _syncs_refused():
            return take(step, rows, number)

    patch.setattr(CudaGraphStep, "_take", take_with_no_sync)
    return watched


def replayed_and_eager(quick, folder, patch, method, settings):
    """The history and the weights of two runs. The second one gets no graphs."""
    rate_at, results = Phase.rate_at, []
    # A graph holds the learning rate in float32.
    patch.setattr(Phase, "rate_at", lambda *where: float(np.float32(rate_at(*where))))
    patch.setattr("fuzzykernels.report.page.run_page.write_report", lambda *run: "")
    for run in (RunFolder(folder / "replayed"), RunFolder(folder / "eager")):
        quick(method, run.path, **SHORT | settings)
        history = [
            {
                name: float(cell)
                for name, cell in (row | {"seconds": "", "phase": ""}).items()
                if cell
            }
            for row in tables.read_csv(run.history)
        ]
        results.append({"history": history, "weights": formats.read_tensors(run.weights)[0]})
        patch.setattr(loop, "graphs_on", lambda device: None)
    return results
