"""The clusters: the images that stand for each, which are alike, and their places on the map."""

from typing import Any

import numpy as np
import torch
from sklearn.manifold import TSNE
from sklearn.preprocessing import minmax_scale, normalize
from torch.nn import functional

from fuzzykernels.data.rounds import has_learnt
from fuzzykernels.report.finished import FinishedRun
from fuzzykernels.report.reviewing.decisions import is_sure

_PER_KIND, _MOST_OTHERS, _MOST_IMAGES = 12, 36, 8192
_MIX_CLASSES = 4
_USUAL_SHARE = 0.8  # of the images, whose novelty a possible new class is above
_SIMILAR = 3
_FEWEST_FOR_A_LAYOUT = 4


def describe_clusters(run: FinishedRun) -> list[dict[str, Any]]:
    """Those in use: possible new classes first, and then the ones that need most attention."""
    if (assigned := run.cluster) is None:
        return []
    # A scored image's votes must not reach the next round's labels through a suggestion.
    sure, may_steer = np.array(list(map(is_sure, run.facts))), has_learnt(run.data)
    if run.data.before_records:  # Such a run read a machine's label as a vote.
        may_steer = may_steer & ~run.data.where("is_by_machine")
    numbers, sizes = np.unique(assigned, return_counts=True)
    by_sureness = np.lexsort((-run.cluster_confidence, assigned))
    room, random = _MOST_IMAGES // len(numbers), np.random.RandomState(0)
    is_labelled, unusual = sure & may_steer.numpy(), np.quantile(run.novelty, _USUAL_SHARE)
    clusters = []
    similar, positions = arrange(run.cluster_directions[numbers])
    for place, members in enumerate(np.split(by_sureness, sizes.cumsum()[:-1])):
        number = numbers[place]
        each = min(_PER_KIND, room // 2, -(-len(members) // 2))
        typical, rest = members[:each], members[each:][::-1]
        others = random.permutation(rest[each:])[: min(_MOST_OTHERS, room - 2 * each)]
        mix = _vote_mix(run, members[may_steer.numpy()[members]])
        unsure = int((~sure[members]).sum())
        agreement = mix[0][1] if mix else 0 if run.data.classes else 1
        confidence = float(run.cluster_confidence[members].mean())
        novelty = float(run.novelty[members].mean())
        guesses = np.bincount(run.predicted[members] + 1)  # UNKNOWN is counted first.
        clusters.append(
            {
                "number": int(number),
                "size": len(members),
                "unsure": unsure,
                "mapped": run.mapped_class(number),
                "mix": mix,
                "suggested": mix[0][0] if mix else int(guesses.argmax()) - 1,
                "similar": numbers[similar[place]].tolist(),
                "position": [round(float(each), 3) for each in positions[place]],
                "attention": round(unsure * (1 - agreement * confidence), 2),
                "novelty": round(novelty, 2),
                "is_novel": bool(novelty > unusual and not is_labelled[members].any()),
                "typical": typical.tolist(),
                "borderline": rest[:each].tolist(),
                "others": others.tolist(),
            }
        )
    return sorted(
        clusters,
        key=lambda each: (-each["is_novel"] * each["novelty"], -each["attention"], -each["size"]),
    )


def _vote_mix(run: FinishedRun, members: np.ndarray) -> list[tuple[int, float]]:
    """The leading classes and their shares. Each image with any vote has the same weight."""
    data, rows = run.data, torch.from_numpy(members)
    votes = data.targets(rows) if data.votes is None else data.votes[rows]
    totals = functional.normalize(votes, p=1).sum(0).numpy()
    leading = np.argsort(-totals, kind="stable")[:_MIX_CLASSES]
    return [
        (int(at), round(float(totals[at] / totals.sum()), 3))
        for at in leading
        if totals[at] > 0.005 * totals.sum()
    ]


def arrange(directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From each cluster's weights in its head: its most alike others, and a place in 0 to 1."""
    points, count = normalize(directions - directions.mean(0)), len(directions)
    alike = points @ points.T
    np.fill_diagonal(alike, -np.inf)
    similar = np.argsort(-alike, axis=1, kind="stable")[:, : min(_SIMILAR, count - 1)]
    if count < _FEWEST_FOR_A_LAYOUT or points.shape[1] < 2 or not points.any():
        return similar, np.stack([(np.arange(count) + 0.5) / count, np.full(count, 0.5)], 1)
    layout = TSNE(perplexity=min(15, (count - 1) / 3), max_iter=400, random_state=0)
    return similar, minmax_scale(layout.fit_transform(points))
