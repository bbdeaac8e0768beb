"""Every public function behind one interface, so that a kind of fault is tested once for all."""

from dataclasses import dataclass, replace

import pytest
import torch

import fuzzykernels as fk
from fuzzykernels.losses.dispatch import DECLARED
from parity import expected
from parity.tolerances import assert_within


@dataclass(frozen=True)
class Loss:
    name: str
    views: tuple[str, ...]
    takes: tuple[str, ...]
    # The views in which rows outside the mask may hold anything.
    masked: tuple[int, ...] = ()
    fixed: tuple[tuple[str, object], ...] = ()

    @property
    def label(self):
        return "-".join([self.name, *(str(value) for _, value in self.fixed)])

    def arguments(self, case):
        """The keyword arguments of a call, by their public names."""
        fields = [name for name in self.takes if name != "heads"]
        views = dict(zip(self.views, case.views, strict=True))
        return views | {name: getattr(case, name) for name in fields} | dict(self.fixed)

    def function(self, case):
        return getattr(fk, self.name)

    def bind(self, case, backend, **options):
        """A function from the views to a tuple of outputs."""
        function, fixed = self.function(case), self.arguments(case) | options

        def call(*views):
            given = {name: views[position] for position, name in enumerate(self.views)}
            outputs = function(**{**fixed, **given}, backend=backend)
            return (outputs,) if isinstance(outputs, torch.Tensor) else tuple(outputs)

        return call

    def expect(self, case, upstream, **options):
        return getattr(expected, self.name)(case, upstream, **dict(self.fixed), **options)


class _Ensemble(Loss):
    """A step of a TemporalEnsemble that holds the case's targets, in reverse order."""

    def bind(self, case, backend, **options):
        rows, classes = case.targets.shape
        ensemble = fk.TemporalEnsemble(rows + 1, classes, backend=backend)
        ensemble.to(case.targets.device)
        index = torch.arange(rows, 0, -1, device=case.targets.device)
        ensemble.averages[index], ensemble.counts[index] = case.targets.float(), 1
        return lambda logits: tuple(ensemble(logits, index, case.labels, mask=case.mask, **options))

    def expect(self, case, upstream, **options):
        return expected.temporal_ensembling_loss(case, upstream, **options)


def _entry(declared):
    """With labels, the mask is left to MASKED_LABELS."""
    names = {each.name for each in declared.arguments}
    takes = [name for name in ("from_logits", "targets", "labels", "mask") if name in names]
    masked = tuple(n for n, each in enumerate(declared.views) if each.is_masked)
    if "labels" in names or "mask" not in names:
        takes, masked = [name for name in takes if name != "mask"], ()
    views, fixed = tuple(each.name for each in declared.views), tuple(declared.variant.items())
    return Loss(declared.name, views, ("heads",) * declared.has_heads + tuple(takes), masked, fixed)


# Every declared loss of rows has an entry, and so needs a function of its name in expected.py.
ENTRIES = {label: _entry(declared) for label, declared in DECLARED.items() if declared.has_rows}
ENTRIES["TemporalEnsemble"] = _Ensemble("TemporalEnsemble", ("logits",), ("targets", "labels"))

INVERSE, INFORMATION = ENTRIES["inverse_cross_entropy"], ENTRIES["mutual_information_loss"]
OVERCLUSTERING, CLASSIFICATION = ENTRIES["overclustering_loss"], ENTRIES["classification_loss"]
TEMPORAL, ENSEMBLE = ENTRIES["temporal_ensembling_loss"], ENTRIES["TemporalEnsemble"]
JOINT, EMA = ENTRIES["joint_distribution"], ENTRIES["ema_update"]
MSE, KL, PSEUDO_LABEL = (ENTRIES[f"consistency_loss-{k}"] for k in ("mse", "kl", "pseudo_label"))
MASKED_LABELS = tuple(
    replace(loss, takes=(*loss.takes, "mask"), masked=tuple(range(len(loss.views))))
    for loss in (CLASSIFICATION, TEMPORAL, ENSEMBLE)
)

PAIRS = (INVERSE, INFORMATION, JOINT, OVERCLUSTERING, CLASSIFICATION)
DIVERGENCES = tuple(
    loss for loss in ENTRIES.values() if loss not in (*PAIRS, TEMPORAL, ENSEMBLE, EMA)
)
# The three kinds of consistency share all but their arithmetic, so one stands for them.
FUNCTIONS = (
    *PAIRS,
    TEMPORAL,
    *[loss for loss in DIVERGENCES if loss not in (MSE, PSEUDO_LABEL)],
    EMA,
)
ALL = (*FUNCTIONS, ENSEMBLE)
WITHOUT_JOINT = (INVERSE, TEMPORAL, ENSEMBLE, *DIVERGENCES)


def each(losses=ALL):
    """Parametrise a test's ``loss``."""
    return pytest.mark.parametrize("loss", losses, ids=lambda loss: loss.label)


def upstream_for(outputs):
    """Seeded gradients that differ in every element, so that none can be ignored unnoticed."""
    random = torch.Generator().manual_seed(1)
    return [torch.randn(output.shape, generator=random).to(output) for output in outputs]


def differentiate(function, views, upstream=upstream_for):
    """The outputs and the views' gradients. An upstream of None leaves that output unused."""
    leaves = [view.detach().requires_grad_() for view in views]
    outputs = function(*leaves)
    used = [pair for pair in zip(outputs, upstream(outputs), strict=True) if pair[1] is not None]
    ends, slopes = zip(*used, strict=True)
    gradients = torch.autograd.grad(ends, leaves, slopes, materialize_grads=True)
    return [output.detach() for output in outputs], list(gradients)


def run(loss, case, target, upstream=upstream_for, **options):
    return differentiate(loss.bind(case, target.backend, **options), case.views, upstream)


def assert_exact(loss, case, outputs, gradients, upstream=upstream_for, **options):
    """Compare a call's results, and their types, with the oracle's."""
    slopes = [
        torch.zeros(output.shape).double() if slope is None else slope.cpu().double()
        for output, slope in zip(outputs, upstream(outputs), strict=True)
    ]
    exact_outputs, exact_gradients = loss.expect(case, slopes, **options)
    for position, (output, exact) in enumerate(zip(outputs, exact_outputs, strict=True)):
        assert output.dtype == torch.promote_types(case.views[0].dtype, torch.float32)
        assert output.device == case.views[0].device
        assert_within(output, exact, f"output {position}")
    together = zip(loss.views, case.views, gradients, exact_gradients, strict=True)
    for name, view, gradient, exact in together:
        assert gradient.dtype == view.dtype
        exact = exact.map(lambda each, shape=view.shape: each.reshape(shape))
        assert_within(gradient, exact, f"the gradient of {name}")


def check(loss, case, target, upstream=upstream_for, **options):
    """Run forward and backward on a target, and compare with the oracle."""
    outputs, gradients = run(loss, case, target, upstream, **options)
    assert_exact(loss, case, outputs, gradients, upstream, **options)
    return outputs, gradients
