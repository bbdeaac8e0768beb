"""What the unchecked images may truly be, given the checked ones.

Images with the same predicted class and cluster form a stratum. Its true classes have Dirichlet
shares, around a guess that depends on its novelty and confidence, and that is fitted to all checks.
Each sample then tilts those shares toward its own make-up.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fuzzykernels.errors import UserError
from fuzzykernels.survey.checks import Checks
from fuzzykernels.survey.collection import Collection

_SWEEPS, _WARM_UP = 2, 10  # of the Gibbs sampler for each draw, and draws that are dropped
_KINDS, _TRAITS = 4, 4
_CHAINS, _STEPS, _STEP_LENGTH, _MOST_FITTED = 128, 60, 0.55, 2000
_TRUST = 0.75  # A check's weight. The model is never quite right, and intervals must hold anyway.
_MOST_CHANCES = 50_000_000  # in a sweep, which then takes seconds
_TINY = 1e-12


class Posterior:
    """Of the images of the mask ``is_open`` that are not checked."""

    def __init__(
        self, collection: Collection, checks: Checks, groups: np.ndarray, is_open: np.ndarray
    ) -> None:
        self._random, self._groups = np.random.default_rng(0), groups
        classes, predicted = len(checks.classes), collection.predicted
        self._is_open = is_open.copy()
        keys = collection.cluster * classes + predicted
        kinds, self.strata = np.unique(keys, return_inverse=True)
        self.predicted = kinds % classes  # for each stratum
        self._is_open[checks.rows] = False
        self.unchecked = np.bincount(self.strata[self._is_open], minlength=len(kinds))
        self._guess = _Guess(collection, checks, self.strata, kinds, self._random)
        self._seen = np.zeros((len(kinds), classes))
        places = self.strata[checks.rows], checks.labels
        np.add.at(self._seen, places, _TRUST * _check_weights(groups, checks.rows))
        self._likeness = _likeness(groups, predicted)

    def shares(self) -> np.ndarray:
        """A draw of ``(strata, classes)``: the true classes' shares in each stratum."""
        return self._dirichlet(self._guess.draw() + self._seen)

    def by_stratum(self) -> np.ndarray:
        """A draw of ``(strata, classes)`` counts."""
        return self._random.multinomial(self.unchecked, self.shares())

    def by_group(self, settled: np.ndarray, draws: int) -> Iterator[np.ndarray]:
        """Draws of ``(groups, classes)`` counts, which include the ``settled`` ones."""
        count = len(self.predicted)
        cells, sizes = np.unique(
            (self._groups * count + self.strata)[self._is_open], return_counts=True
        )
        groups, strata = np.divmod(cells, count)
        present, starts = np.unique(groups, return_index=True)
        if len(cells) * settled.shape[1] > _MOST_CHANCES:
            raise UserError(
                f"{len(cells):,} kinds of image in all samples, times {settled.shape[1]:,} "
                f"classes, are past the limit of {_MOST_CHANCES:,}; count fewer samples at a time"
            )
        tilts = np.ones(settled.shape)
        for draw in range(_WARM_UP + draws):
            shares = self.shares()
            usual = self.unchecked @ shares + settled.sum(0) + _TINY
            usual /= usual.sum()
            for _ in range(_SWEEPS):
                chances = shares[strata] * tilts[groups] + _TINY
                found = self._random.multinomial(sizes, chances / chances.sum(1, keepdims=True))
                counts = settled.copy()
                counts[present] += np.add.reduceat(found, starts) if len(cells) else 0
                tilts = self._dirichlet(self._likeness * usual + counts) / usual
            if draw >= _WARM_UP:
                yield counts

    def _dirichlet(self, weights: np.ndarray) -> np.ndarray:
        """One draw for each row."""
        draws = self._random.gamma(weights) + _TINY * weights
        return draws / draws.sum(1, keepdims=True)


def _check_weights(groups: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A sample that was checked more closely than the others must not speak for them."""
    sizes = np.bincount(groups)
    rates = np.bincount(groups[rows], minlength=len(sizes)) / sizes
    weights = 1 / (rates + len(rows) / len(groups))[groups[rows]]
    return weights * weights.sum() / (weights**2).sum()  # They add up to their effective number.


def _likeness(groups: np.ndarray, predicted: np.ndarray) -> float:
    """The Dirichlet concentration of the samples' make-ups, from the predicted ones."""
    table = np.zeros((groups.max() + 1, predicted.max() + 1))
    np.add.at(table, (groups, predicted), 1)
    table = table[:, table.any(0)]
    expected = np.outer(table.sum(1), table.sum(0)) / table.sum()
    freedom = (len(table) - 1) * (table.shape[1] - 1)
    excess = ((table - expected) ** 2 / expected).sum() / max(freedom, 1) - 1
    # Mistakes blur the samples' differences, so the true ones are larger.
    return float(np.clip(table.sum(1).mean() / max(2 * excess, _TINY), 1, 10 * table.shape[1]))


class _Guess:
    """Dirichlet weights for each stratum before its own checks, with the doubt in their fit.

    An image is of its predicted class, of another that its cluster has, of any known class, or of
    one that the run lacks. The odds of those are log-linear in the stratum's traits.
    """

    def __init__(
        self,
        collection: Collection,
        checks: Checks,
        strata: np.ndarray,
        keys: np.ndarray,
        random: np.random.Generator,
    ) -> None:
        known, classes = len(collection.record.classes), len(checks.classes)
        sizes, (clusters, predicted) = np.bincount(strata), np.divmod(keys, classes)
        doubt = np.log(1.001 - collection.confidence)
        traits = [np.bincount(strata, each) / sizes for each in (collection.novelty, doubt)]
        traits.append(np.log(np.bincount(predicted, sizes)[predicted]))
        scaled = [(each - each[strata].mean()) / (each[strata].std() + 1e-6) for each in traits]
        self._traits = torch.tensor(np.stack([np.ones(len(sizes)), *scaled], 1)).clamp(-3, 3)

        own = np.eye(classes)[predicted]
        anyone = (sizes @ own + 1) ** 0.75 * (np.arange(classes) < known)
        mates = np.zeros((clusters.max() + 1, classes))
        np.add.at(mates, clusters, sizes[:, None] * own)
        lacking = (np.bincount(checks.labels, minlength=classes) + 0.5) * (
            np.arange(classes) >= known
        )
        lacking[-1] += lacking[-1] == 0  # where the run itself has a class of that name
        kinds = (
            own,
            (mates[clusters] + anyone / anyone.sum()) * (1 - own),
            anyone * (1 - own),
            lacking + 0 * own,
        )
        self._kinds = functional.normalize(torch.tensor(np.stack(kinds, 1)), p=1, dim=2)

        fitted = random.permutation(len(checks.rows))[:_MOST_FITTED]
        self._rows = torch.tensor(strata[checks.rows[fitted]])
        self._labels, self._random = torch.tensor(checks.labels[fitted]), random
        self._earlier = _earlier(self._rows), _earlier(self._rows * classes + self._labels)
        self._fits = self._sampled()

    def draw(self) -> np.ndarray:
        """``(strata, classes)``, by one of the fits."""
        odds, strength = self._unpacked(self._fits[self._random.integers(_CHAINS)], self._traits)
        return (strength * (odds[:, :, None] * self._kinds).sum(1)).numpy()

    @torch.enable_grad()
    def _sampled(self) -> Tensor:
        """Metropolis's chains, from Laplace's approximation. That alone overrates rare mistakes."""
        best = torch.zeros((_KINDS - 1) * _TRAITS + 1, dtype=torch.float64, requires_grad=True)
        solver = torch.optim.LBFGS([best], max_iter=100, line_search_fn="strong_wolfe")

        def cost() -> Tensor:
            solver.zero_grad()
            (value := self._cost(best)).backward()
            return value

        solver.step(cost)
        curvatures, axes = torch.linalg.eigh(torch.autograd.functional.hessian(self._cost, best))
        normal = self._random.normal(size=(_STEPS, _CHAINS, len(best)))
        first, *moves = torch.tensor(normal) @ (axes / curvatures.clamp(min=0.1).sqrt()).T
        fits, costs_of = best.detach() + first, torch.vmap(self._cost)
        costs = costs_of(fits)
        for move in moves:
            new = costs_of(tried := fits + _STEP_LENGTH * move)
            is_taken = new - costs < torch.tensor(self._random.exponential(size=_CHAINS))
            fits, costs = tried.where(is_taken[:, None], fits), new.where(is_taken, costs)
        return fits

    def _cost(self, fit: Tensor) -> Tensor:
        """The negative log posterior. As in Pólya's urn, each check is drawn after the earlier."""
        odds, strength = self._unpacked(fit, self._traits[self._rows])
        chances = (odds * self._kinds[self._rows, :, self._labels]).sum(1)
        in_stratum, alike = self._earlier
        likelihood = ((strength * chances + alike + _TINY) / (strength + in_stratum)).log().sum()
        deviations = torch.tensor([*[2.0, 1.0, 1.0, 1.0] * (_KINDS - 1), 1.0])
        return (fit / deviations).square().sum() / 2 - _TRUST * likelihood

    @staticmethod
    def _unpacked(fit: Tensor, traits: Tensor) -> tuple[Tensor, Tensor]:
        logits = traits @ fit[:-1].view(_KINDS - 1, _TRAITS).T - 2
        return functional.pad(logits, (1, 0)).softmax(1), (fit[-1] + 0.5).exp()


def _earlier(keys: Tensor) -> Tensor:
    """For each key, how many like it come before it."""
    ordered, order = keys.sort(stable=True)
    return (torch.arange(len(keys)) - torch.searchsorted(ordered, ordered))[order.argsort()]
