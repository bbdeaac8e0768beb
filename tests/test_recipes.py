"""Each recipe of docs/recipes.md gives the value and the gradients of the published computation.

The restatements use plain PyTorch in float64. The recipes keep their weights and their state in
float32, which sets the tolerance.
"""

import copy
import inspect
import math
import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from torch.nn import functional

import fuzzykernels as fk

PAGE = Path(__file__).parents[1] / "docs" / "recipes.md"
ROWS, CLASSES, STEPS = 48, 6, 12
TOLERANCE = 2e-5


@cache
def recipes():
    """Every function or class that the page defines, by name."""
    names = {"__name__": "recipes"}
    for block in re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL):
        exec(block, names)
    return {
        name: value
        for name, value in names.items()
        if callable(value) and value.__module__ == "recipes"
    }


# Inputs. Each generator yields the arguments of successive calls, with a fresh state.


def logits(*shape, scale=2.0):
    return (scale * torch.randn(shape or (ROWS, CLASSES), dtype=torch.float64)).requires_grad_()


def weak_logits():
    """Rows from unsure to certain, in classes of unequal size. The last class never comes first."""
    sharpness = 16 * torch.rand(ROWS, 1, dtype=torch.float64) ** 2
    scores = torch.randn(ROWS, CLASSES, dtype=torch.float64) - torch.linspace(0, 1.5, CLASSES)
    scores[:, -1] = scores.amin(1) - 0.5
    return (sharpness * scores).requires_grad_()


def some_labels(one_in):
    labels = torch.randint(CLASSES, (ROWS,))
    return labels.masked_fill(torch.arange(ROWS) % one_in != 0, -1)


def views(*rest):
    for _ in range(STEPS):
        yield logits(), weak_logits(), *rest


def views_with_state(*rest):
    return views({}, *rest)


def indexed_views():
    learned = torch.full((2 * ROWS,), -1)
    for strong, weak in views():
        yield strong, weak, torch.randperm(len(learned))[:ROWS], learned


def kept_rows():
    """From no row to all, and then with a moving share that has decayed to 0."""
    moving_p, shares = torch.rand(2, CLASSES, dtype=torch.float64).softmax(1)
    for kept in (0, 3, ROWS // 2, ROWS):
        yield logits(), torch.arange(ROWS) < kept, moving_p, shares
    yield logits(), torch.arange(ROWS) < 30, moving_p, shares * (torch.arange(CLASSES) > 0)


def student_and_teacher():
    for weight in (1.0, 100.0):
        yield logits(), logits(), some_labels(4), weight


def temperatures():
    for temperature in (4.0, 2.0, torch.tensor(3.0, dtype=torch.float64)):
        yield logits(), logits(scale=4.0), temperature


def heads(count, classes):
    for weights in ((), (1.0, 0.0), (0.7, 0.3)):
        yield *(logits(ROWS, 3, classes, scale=1.5) for _ in range(count)), some_labels(2), *weights


def epochs(make_ensemble):
    ensemble = make_ensemble(2 * ROWS, CLASSES)
    labels = torch.cat([some_labels(12), some_labels(12)])
    for weight in (0.0, 0.5, 2.5, 30.0):
        for index in torch.randperm(2 * ROWS).split(ROWS):
            yield ensemble, logits(), index, labels[index], weight


def mixed_images():
    for _ in range(3):
        box, valid = torch.rand(2, 4, 9, 11) < 0.7
        yield logits(4, CLASSES, 3, 4), logits(4, CLASSES, 3, 4, scale=9.0), box, valid


def last_layers(student, teacher):
    shapes = student, (50,), teacher, (50,)
    return [logits(*shape, 8, scale=0.2) for shape in shapes]


def crops():
    center = torch.zeros(50, dtype=torch.float64)
    for _ in range(3):
        yield *last_layers((5, 4), (2, 4)), center


def masked_patches():
    yield *last_layers((9,), (9,)), logits(50, scale=0.1), torch.tensor([0, 0, 0, 1, *[3] * 5]), 4


# Restatements of the published code.


def unimatch(strong, weak, box, valid):
    strong, weak = (
        functional.interpolate(each, box.shape[1:], mode="bilinear", align_corners=True)
        for each in (strong, weak)
    )
    confidence, labels, valid = *top(weak), valid.clone()
    for each in (confidence, labels, valid):
        each[box] = each.flip(0)[box]
    losses = functional.cross_entropy(strong, labels, reduction="none")
    return losses[(confidence >= 0.95) & valid].sum() / valid.sum()


def sharpened_cross_entropy(student, teacher, center):
    t = ((teacher - center) / 0.04).softmax(-1).detach()
    return functional.cross_entropy(student / 0.1, t, reduction="none")


def dino(student, student_weight, teacher, teacher_weight, center):
    student, teacher = student @ student_weight.T, teacher @ teacher_weight.T
    terms = [
        sharpened_cross_entropy(crop, teacher[other], center).mean()
        for other in range(2)
        for crop in (*student[:other], *student[other + 1 :])
    ]
    center.copy_(blend(center, teacher.detach().mean((0, 1)), 0.9))
    return sum(terms) / len(terms)


def ibot(student, student_weight, teacher, teacher_weight, center, image, images):
    losses = sharpened_cross_entropy(student @ student_weight.T, teacher @ teacher_weight.T, center)
    return sum(losses[image == each].mean() for each in image.unique()) / images


def pseudo_label_losses(strong, weak):
    return functional.cross_entropy(strong, weak.argmax(1), reduction="none")


def top(weak):
    return weak.detach().softmax(1).max(1)


def blend(old, new, momentum):
    return old + (1 - momentum) * (new - old)


def over_all_rows(strong, weak, weights):
    return (weights * pseudo_label_losses(strong, weak)).sum() / len(strong)


def fixmatch_rows(weak):
    return top(weak).values >= 0.95


def flexmatch_rows(weak, index, learned):
    stored = learned.tolist()
    most = max(stored.count(label) for label in range(-1, CLASSES))
    keep = []
    for sample, confidence, label in zip(index, *top(weak), strict=True):
        effect = stored.count(int(label)) / most
        keep.append(bool(confidence >= 0.95 * effect / (2 - effect)))
        if confidence >= 0.95:
            learned[sample] = label
    return torch.tensor(keep)


def freematch_rows(weak, state, momentum=0.999):
    p, (confidence, label) = weak.detach().softmax(1), top(weak)
    if not state:
        even = torch.full((CLASSES,), 1 / CLASSES, dtype=torch.float64)
        state.update(overall=1 / CLASSES, of_class=even, histogram=even)
    state["overall"] = blend(state["overall"], confidence.mean(), momentum)
    state["of_class"] = blend(state["of_class"], p.mean(0), momentum)
    histogram = label.bincount(minlength=CLASSES).double() / len(label)
    state["histogram"] = blend(state["histogram"], histogram, momentum)
    thresholds = state["overall"] * state["of_class"] / state["of_class"].max()
    return confidence >= thresholds[label]


def softmatch_weights(weak, state, momentum=0.999):
    p = weak.detach().softmax(1)
    if state:
        state["marginal"] = blend(state["marginal"], p.mean(0), momentum)
    else:
        state.update(marginal=p.mean(0), centre=1 / CLASSES, spread=1.0)
    aligned = p * (1 / CLASSES + 1e-6) / (state["marginal"] + 1e-6)
    confidence = (aligned / aligned.sum(1, keepdim=True)).amax(1)
    state["centre"] = blend(state["centre"], confidence.mean(), momentum)
    state["spread"] = blend(state["spread"], confidence.var(correction=1), momentum)
    sigma = state["spread"].sqrt() / 2
    gaussian = torch.exp(-0.5 * ((confidence - state["centre"]) / sigma) ** 2)
    return torch.where(confidence < state["centre"], gaussian, 1.0)


def scan_rows(weak):
    return top(weak).values > 0.99


def scan_class_weights(weak):
    chosen = weak.argmax(1)[scan_rows(weak)].tolist()
    weights = [len(chosen) / chosen.count(c) if c in chosen else 1 for c in range(CLASSES)]
    return torch.tensor(weights, dtype=torch.float64)


def fixmatch(strong, weak):
    return over_all_rows(strong, weak, fixmatch_rows(weak))


def flexmatch(strong, weak, index, learned):
    return over_all_rows(strong, weak, flexmatch_rows(weak, index, learned))


def fairness(strong, keep, moving_p, moving_shares):
    if not keep.any():
        return 0 * strong.sum()

    def balanced(p, shares):
        ratios = torch.stack([a / b if b else 0 * a for a, b in zip(p, shares, strict=True)])
        return ratios / ratios.sum()

    p = strong[keep].softmax(1)
    shares = p.argmax(1).bincount(minlength=CLASSES).double() / len(p)
    return balanced(moving_p, moving_shares) @ torch.log(balanced(p.mean(0), shares) + 1e-12)


def freematch(strong, weak, state, momentum=0.999, fairness_weight=0.01):
    keep = freematch_rows(weak, state, momentum)
    fair = fairness(strong, keep, state["of_class"], state["histogram"])
    return over_all_rows(strong, weak, keep) + fairness_weight * fair


def softmatch(strong, weak, state, momentum=0.999):
    return over_all_rows(strong, weak, softmatch_weights(weak, state, momentum))


def labelled_losses(scores, labels):
    return -scores.log_softmax(1)[labels >= 0, labels[labels >= 0]]


def mean_teacher(student, teacher, labels, weight):
    distance = (student.softmax(1) - teacher.detach().softmax(1)).square().sum() / CLASSES
    return (labelled_losses(student, labels).sum() + weight * distance) / len(labels)


def distillation(student, teacher, temperature):
    p, t = (student / temperature).softmax(1), (teacher.detach() / temperature).softmax(1)
    return temperature**2 * (t * (t / p).log()).sum(1).mean()


def scan_self_labelling(strong, weak):
    keep = scan_rows(weak)
    return functional.cross_entropy(strong[keep], weak.argmax(1)[keep], scan_class_weights(weak))


def clipped(p):
    return p.clamp(1e-7, 1 - 1e-7)


def foc_mean(row_losses, p, q, lambda_m):
    """Keras averages a head's rows, and the heads weigh the same. Axis 1 is the heads'."""
    joint = (p[..., :, None] * q[..., None, :]).sum(0)
    joint = (joint + joint.mT) / (2 * len(p))
    entropy = -(joint * joint.sum(2, keepdim=True).log()).sum((1, 2))
    conditional_entropy = -(joint * (joint / joint.sum(1, keepdim=True)).log()).sum((1, 2))
    return (row_losses + lambda_m * (conditional_entropy - entropy)).mean()


def foc_overclustering(anchor, positive, negative, labels, lambda_t=1.0, lambda_m=1.0):
    p, q, other = anchor.softmax(2), positive.softmax(2), negative.softmax(2)
    apart = -((clipped(p) + clipped(q)) / 2 * (1 - clipped(other)).log()).sum(2)
    return foc_mean(lambda_t * (labels >= 0)[:, None].double() * apart, p, q, lambda_m)


def foc_classification(anchor, positive, labels, lambda_s=1.0, lambda_m=1.0):
    p, q = anchor.softmax(2), positive.softmax(2)
    truth = (labels[:, None, None] == torch.arange(CLASSES)).double()
    return foc_mean(-lambda_s * (clipped(truth) * clipped(p).log()).sum(2), p, q, lambda_m)


class EpochEnsemble:
    """Collects an epoch's outputs, and renews all targets when the epoch ends."""

    def __init__(self, samples, classes):
        self.outputs, self.average, self.targets = torch.zeros(3, samples, classes).double()
        self.seen = 0

    def exchange(self, index, outputs):
        targets = self.targets[index]
        self.outputs[index] = outputs.detach()
        self.seen += len(index)
        finished, rest = divmod(self.seen, len(self.outputs))
        if not rest:
            self.average = blend(self.average, self.outputs, 0.6)
            self.targets = self.average / (1 - 0.6**finished)
        return targets


def temporal_ensembling(ensemble, scores, index, labels, weight):
    p = scores.softmax(1)
    distance = (p - ensemble.exchange(index, p)).square().mean()
    return labelled_losses(scores, labels).sum() / len(labels) + weight * distance


def temporal_ensembling_of_logits(ensemble, scores, index, labels, weight):
    distance = (scores.softmax(1) - ensemble.exchange(index, scores).softmax(1)).square().mean()
    return labelled_losses(scores, labels).mean() + weight * distance


# The calls that a user would try first.


def by_mask(choose_rows):
    def loss(strong, weak, *rest):
        return fk.consistency_loss(strong, weak, kind="pseudo_label", mask=choose_rows(weak, *rest))

    return loss


def one_hot(weak):
    return functional.one_hot(weak.argmax(1), CLASSES)


def by_sample_weight(strong, weak, *rest):
    weights = softmatch_weights(weak, *rest)
    return fk.soft_cross_entropy(strong, one_hot(weak), sample_weight=weights)


def by_class_weight(strong, weak):
    weights, keep = scan_class_weights(weak), scan_rows(weak)
    return fk.soft_cross_entropy(strong, one_hot(weak), class_weight=weights, mask=keep)


def by_temperature(student, teacher, temperature):
    distance = fk.consistency_loss(student, teacher.detach(), kind="kl", temperature=temperature)
    return temperature**2 * distance


def by_labelled_mean(student, teacher, labels, weight):
    supervised = functional.cross_entropy(student, labels, ignore_index=-1)
    return supervised + weight * fk.consistency_loss(student, teacher.detach())


def by_overclustering_weights(anchor, positive, negative, labels, lambda_t=1.0, lambda_m=1.0):
    weights = {"supervised_weight": lambda_t, "unsupervised_weight": lambda_m}
    return fk.overclustering_loss(anchor, positive, negative, mask=labels >= 0, **weights).total


def by_classification_weights(anchor, positive, labels, lambda_s=1.0, lambda_m=1.0):
    weights = {"supervised_weight": lambda_s, "unsupervised_weight": lambda_m}
    return fk.classification_loss(anchor, positive, labels, **weights).total


def by_total(ensemble, *arguments):
    return ensemble(*arguments).total


class Case(NamedTuple):
    restatement: Callable
    calls: Callable
    obvious: Callable | None = None
    restated_calls: Callable | None = None  # where the restatement has another type of state

    def published(self):
        return results(self.restatement, self.restated_calls or self.calls)


# At the published momentum, a few steps would leave the moving averages near their start.
moving_quickly = partial(views_with_state, 0.5)
LOSSES = {
    "fixmatch": Case(fixmatch, views, by_mask(fixmatch_rows)),
    "flexmatch": Case(flexmatch, indexed_views, by_mask(flexmatch_rows)),
    "freematch": Case(freematch, moving_quickly, by_mask(freematch_rows)),
    "fairness": Case(fairness, kept_rows),
    "softmatch": Case(softmatch, moving_quickly, by_sample_weight),
    "unimatch": Case(unimatch, mixed_images),
    "dino": Case(dino, crops),
    "ibot": Case(ibot, masked_patches),
    "mean_teacher": Case(mean_teacher, student_and_teacher, by_labelled_mean),
    "distillation": Case(distillation, temperatures, by_temperature),
    "scan_self_labelling": Case(scan_self_labelling, views, by_class_weight),
    "foc_overclustering": Case(
        foc_overclustering, partial(heads, 3, 12), by_overclustering_weights
    ),
    "foc_classification": Case(
        foc_classification, partial(heads, 2, CLASSES), by_classification_weights
    ),
    "temporal_ensembling": Case(
        temporal_ensembling,
        partial(epochs, fk.TemporalEnsemble),
        by_total,
        partial(epochs, EpochEnsemble),
    ),
}


def seeded(calls):
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return list(calls())


def results(loss, calls):
    """Each call's value, and its gradients as one vector, with zeros for a teacher's."""
    steps = []
    for arguments in seeded(calls):
        scores = [each for each in arguments if getattr(each, "requires_grad", False)]
        value = loss(*arguments)
        gradients = torch.autograd.grad(value, scores, materialize_grads=True)
        steps.append((value.item(), torch.cat([each.flatten() for each in gradients])))
    return steps


def assert_same(actual, published):
    assert any(gradient.any() for _, gradient in published)
    for (value, gradient), (expected, expected_gradient) in zip(actual, published, strict=True):
        assert value == pytest.approx(expected, rel=TOLERANCE)
        bound = TOLERANCE * expected_gradient.abs().max().item()
        torch.testing.assert_close(gradient, expected_gradient, rtol=0, atol=bound)


def test_every_recipe_has_a_restatement():
    # The two that are not losses each have a test of their own below.
    assert set(recipes()) == {*LOSSES, "update_teacher", "ensembling_weight"}


@pytest.mark.parametrize("name", LOSSES)
def test_a_recipe_matches_the_published_computation(name):
    assert_same(results(recipes()[name], LOSSES[name].calls), LOSSES[name].published())


@pytest.mark.parametrize("name", ["freematch", "softmatch"])
def test_the_default_momentum_is_the_published_one(name):
    recipe, restatement = recipes()[name], LOSSES[name].restatement
    assert inspect.signature(recipe).parameters["momentum"].default == 0.999
    assert_same(results(recipe, views_with_state), results(restatement, views_with_state))


@pytest.mark.parametrize("name", [name for name, case in LOSSES.items() if case.obvious])
def test_the_obvious_call_has_a_larger_gradient(name):
    case = LOSSES[name]
    steps = zip(results(case.obvious, case.calls), case.published(), strict=True)
    assert max(ours.norm() / theirs.norm() for (_, ours), (_, theirs) in steps) > 1.1


@pytest.mark.parametrize(
    ("name", "weigh"),
    [
        ("fixmatch", fixmatch_rows),
        ("flexmatch", flexmatch_rows),
        ("freematch", freematch_rows),
        ("softmatch", softmatch_weights),
        ("scan_self_labelling", scan_rows),
    ],
)
def test_the_thresholds_split_the_rows(name, weigh):
    shares = [(weigh(*rest) == 1).double().mean() for _, *rest in seeded(LOSSES[name].calls)]
    # FlexMatch's thresholds start at 0, and take a few steps to rise.
    assert all(0.1 < share < 0.9 for share in shares[STEPS // 2 :])


def test_fixmatch_takes_the_logarithms_of_probabilities():
    def of_probabilities(strong, weak):
        return recipes()["fixmatch"](strong, weak.softmax(1).log())

    assert_same(results(of_probabilities, views), results(fixmatch, views))


@pytest.mark.parametrize("name", ["fixmatch", "scan_self_labelling"])
def test_no_confident_row_gives_zero(name):
    ((value, gradient),) = results(recipes()[name], lambda: [(logits(), logits(scale=0.1))])
    assert value == 0
    assert not gradient.any()


@pytest.mark.parametrize("name", ["freematch", "softmatch"])
def test_moving_averages_are_float32_constants(name):
    strong, weak, state = seeded(views_with_state)[0]
    recipes()[name](strong.bfloat16(), weak.bfloat16(), state)
    assert {(each.dtype, each.requires_grad) for each in state.values()} == {(torch.float32, False)}


def test_averaging_logits_matches_the_pytorch_version_of_temporal_ensembling():
    assert_same(
        results(by_total, partial(epochs, partial(fk.TemporalEnsemble, average="logits"))),
        results(temporal_ensembling_of_logits, partial(epochs, EpochEnsemble)),
    )


def test_ensembling_weight_follows_the_published_ramp():
    rising = [math.exp(-5 * ((80 - epoch) / 80) ** 2) for epoch in range(1, 80)]
    expected = [30 * 4000 / 50_000 * ramp for ramp in [0, *rising, *[1] * 220]]
    weights = [recipes()["ensembling_weight"](epoch, 4000 / 50_000) for epoch in range(300)]
    assert weights == pytest.approx(expected, rel=1e-12)


def test_update_teacher_is_a_plain_mean_until_that_is_slower_than_the_decay():
    student = torch.nn.BatchNorm1d(CLASSES, dtype=torch.float64)
    teacher, expected = copy.deepcopy(student), student.weight.detach().clone()
    for step, (scores, _) in enumerate(seeded(views), 1):
        student(scores)
        student.weight.data = scores[0].detach()
        recipes()["update_teacher"](teacher, student, step, 0.8)
        expected = blend(expected, student.weight.detach(), min(step / (step + 1), 0.8))
        torch.testing.assert_close(teacher.weight.detach(), expected)
    assert not teacher.running_mean.any()
