"""The end of a run: the weights, every image's prediction, and the scores."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from fuzzykernels import scores
from fuzzykernels.data.image_set import UNKNOWN, ImageSet, Split
from fuzzykernels.data.splits import (
    CROSS_VALIDATION,
    excluded_images,
    folds,
    scored_split,
    unscored_classes,
)
from fuzzykernels.graph.clusters import kmeans, spectral_control
from fuzzykernels.graph.novelty import NoveltyMap
from fuzzykernels.progress import Progress
from fuzzykernels.seeds import derive, seeded
from fuzzykernels.trainer import assemble
from fuzzykernels.trainer.held_out import HeldOut, Trained
from fuzzykernels.trainer.loop import Loop
from fuzzykernels.trainer.prediction import choose, collapse, embeddings, majority_classes
from fuzzykernels.trainer.run_folder import RunFolder
from fuzzykernels.votes.soft_labels import vote_distributions

_HANDFUL = 100  # images
_CALIBRATION_ROUNDS = 6
_IMAGES_A_CLUSTER = 10  # With fewer, naming each after its own images makes any clusters look pure.
_SCORED = {
    "test": "the test split, which training never saw",
    "unlabeled": "the unlabeled split, which training saw without its classes",
    "holdout": "a random hold-out of the images that {}, which training never saw",
    CROSS_VALIDATION: "the images that {}, each predicted by a model that trained without it. "
    "They describe those images alone, and not the collection",
}
_TOO_FEW = "no label can be held out; give a class a second one"
_ALL_LEARNT = (
    "the labels are a machine's, or an earlier round has learnt them; label some new images and "
    "write `test` in their column `split`, or train on people's labels alone with no --start-from"
)
_FOLDS = 5


def write_results(trained: Trained, folder: RunFolder, progress: Progress) -> dict[str, Any]:
    """Write the weights and the predictions, and return the scores."""
    data, state = trained.data, trained.state
    if data.classes:
        rows, device = data.rows(Split.TRAIN, Split.UNLABELED), trained.features.images.device
        with seeded(device, "novelty"):
            state.network.novelty = NoveltyMap.of(
                trained.features.in_chunks, rows, data.labels[rows]
            )
    prediction = trained.prediction
    split, val = scored_split(data), data.rows(Split.VAL)
    val = val[data.votes_on(val).rows.unique()] if data.is_soft else data.scorable_rows(Split.VAL)
    held = None if split is None else trained.held_out(data.scorable_rows(split))
    out_of_fold = None
    if data.classes and (split is None or (not len(val) and trained.is_cheap)):
        out_of_fold = cross_validate(trained)
    heads = trained.heads
    if len(val):
        heads = heads._replace(temperature=_temperature(trained, val, prediction.logits[val]))
    elif out_of_fold is not None:
        heads = heads._replace(temperature=_temperature(trained, *out_of_fold[:2]))
    folder.write_history(state.history)
    folder.write_weights(state.network, heads)
    folder.write_predictions(prediction, heads, data)
    if held is None and (held := out_of_fold) is not None:
        folder.write_out_of_fold(held.rows, held.logits / heads.temperature, data)

    results: dict[str, Any] = {"split": None, "accuracy": None, "macro_f1": None}
    warnings = [excluded_images(data)]
    if held is not None:
        name, logits = CROSS_VALIDATION if split is None else str(split), prediction.logits.clone()
        logits[held.rows] = held.logits
        results = {"split": name, "describes": _describe(name, data)}
        results |= _of_classes(held, data, heads.temperature)
        rows = held.rows if split is None else data.rows(split)
        results |= _against_votes(logits / heads.temperature, data, rows)
        warnings += [unscored_classes(data, name, held.rows), _rests_on_few(len(held.rows))]
    elif data.classes:
        is_spent = data.learnt.any() or data.where("is_by_machine").any()
        warnings.append(f"there is no score, as {_ALL_LEARNT if is_spent else _TOO_FEW}")
    if heads.cluster is not None:
        assigned = prediction.cluster.output[:, heads.cluster]
        results["overcluster"] = _of_clusters(trained, assigned, held)
        warnings.append(collapse(assigned, state.method.clusters, len(data.classes)))
    for warning in filter(None, warnings):
        results.setdefault("warnings", []).append(warning)
        progress.note(f"Warning: {warning}")
    if state.lowest_loss_weights and split is not None:
        rows = data.scorable_rows(split)
        state.network.load_state_dict(state.lowest_loss_weights)
        predicted = choose(state.network, trained.features.in_chunks(rows)).normal.output
        earlier = scores.with_intervals(data.truth[rows], predicted[:, heads.normal])
        results["lowest_loss"] = {"epoch": state.lowest_loss_epoch(), **earlier}
    return results


def _temperature(trained: Trained, rows: Tensor, logits: Tensor) -> float:
    data, soft = trained.data, trained.state.method.soft
    if soft is None:
        return scores.fit_temperature(logits, data.targets(rows))
    votes, temperature = data.votes_on(rows), 1.0
    for _ in range(_CALIBRATION_ROUNDS):  # Which votes seem careless depends on the temperature.
        predicted = (logits / temperature).softmax(1)
        targets = vote_distributions(votes, predicted, soft.carelessness.cpu())
        temperature = scores.fit_temperature(logits, targets)
    return temperature


def _rests_on_few(images: int) -> str | None:
    if images >= _HANDFUL:
        return None
    return f"the scores rest on only {images} images; go by their intervals"


def _of_classes(held: HeldOut, data: ImageSet, temperature: float) -> dict[str, Any]:
    truth = data.truth[held.rows]
    results = {"images": len(truth), **scores.with_intervals(truth, held.logits.argmax(1))}
    results["calibration_error"] = scores.calibration_error(
        (held.logits / temperature).softmax(1), truth
    )
    baselines = {name: scores.with_intervals(truth, each) for name, each in held.baselines.items()}
    return results | ({"baselines": baselines} if baselines else {})


def _describe(split: str, data: ImageSet) -> str:
    is_mixed = split in ("holdout", CROSS_VALIDATION) and data.fuzzy.any()
    new = " in this round" * bool(split == CROSS_VALIDATION and data.learnt.any())
    return _SCORED[split].format(f"people labelled{new}" + ", disputed ones too" * bool(is_mixed))


def _against_votes(logits: Tensor, data: ImageSet, rows: Tensor) -> dict[str, Any]:
    """Disputed images that trained with no label count beside the scored ``rows``."""
    if data.votes is None:
        return {}
    is_scored = torch.zeros_like(data.fuzzy).index_fill(0, rows, True)
    is_free = data.within(Split.UNLABELED) & ~data.beside(data.learnt | (data.labels != UNKNOWN))
    disputed = data.fuzzy & (is_scored | is_free)
    chosen = {"fuzzy": disputed, "votes": is_scored & data.votes.any(1) & data.is_soft}
    results = {
        name: scores.vote_distances(logits[mask].softmax(1), data.votes[mask])
        for name, mask in chosen.items()
        if mask.any()
    }
    if (disputed := disputed & (data.truth != UNKNOWN)).any():
        found = scores.with_intervals(data.truth[disputed], logits[disputed].argmax(1))
        results["disputed"] = {"images": int(disputed.sum()), **found}
    return results


def _of_clusters(trained: Trained, assigned: Tensor, held: HeldOut | None) -> dict[str, Any]:
    if held is None:
        return {"clusters_used": len(assigned.unique())}
    rows, features, method = held.rows, trained.features, trained.state.method
    truth, clusters, seed = trained.data.truth[rows], method.clusters, method.settings.seed

    found = {}
    if len(rows) >= _IMAGES_A_CLUSTER * clusters:
        points = torch.cat(list(embeddings(features.network, features.in_chunks(rows))))
        found = {"": assigned[rows], "_kmeans": kmeans(points, clusters, seed)}
    if found and trained.is_cheap:
        graph, baselines = trained.baselines(rows)
        control = spectral_control(graph, baselines["linear_probe"], clusters, seed)
        found["_spectral"] = control[graph.nodes(rows)]
    mapped = {name: majority_classes(each, truth, clusters)[each] for name, each in found.items()}
    results: dict[str, Any] = {}
    intervals = {}
    for name, predicted in ({"_train_map": held.by_clusters} | mapped).items():
        scored, key = scores.with_intervals(truth, predicted), f"macro_f1{name or '_eval_map'}"
        results[key], intervals[key] = scored["macro_f1"], scored["intervals"]["macro_f1"]
        if name in mapped:
            key = f"purity{name}"
            results[key], intervals[key] = scored["accuracy"], scored["intervals"]["accuracy"]
    scored_rows = rows if scored_split(trained.data) is not None else torch.arange(len(assigned))
    return results | {"clusters_used": len(assigned[scored_rows].unique()), "intervals": intervals}


def cross_validate(final: Trained) -> HeldOut | None:
    """Where the backbone trains, one fold only. None if no label can be held out."""
    settings, data, images = final.state.method.settings, final.data, final.features.images
    dealt = folds(data, _FOLDS, derive(settings.seed, "folds"))[: _FOLDS if final.is_cheap else 1]
    frozen = final.state.network.backbone if final.is_cheap else None
    is_scorable = data.within(Split.TRAIN, Split.UNLABELED) & (data.truth != UNKNOWN)
    parts = []
    for number, held in enumerate(dealt, 1):
        final.progress.note(f"Cross-validation: training without fold {number} of {len(dealt)}")
        rest = replace(data, labels=data.labels.masked_fill(held, UNKNOWN))
        state = assemble.initial_state(rest, settings, images.device, final.module, shared=frozen)
        loop = Loop.unrecorded(state, images)
        if final.is_cheap:
            loop.features, loop.graphs = final.features.of(state.network), final.graphs
        with torch.enable_grad():
            loop.run(final.progress.track)
        trained = Trained(
            state, loop.features, loop.graphs, rest, Progress(quiet=True), final.module
        )
        parts.append(trained.held_out((held & is_scorable).nonzero().flatten()))
    return HeldOut.joined(parts) if parts else None
