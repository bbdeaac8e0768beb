"""The end of a run: the weights, every image's prediction, and the scores."""

from typing import Any

import torch
from torch import Tensor

from fuzzykernels.data.image_set import ImageSet
from fuzzykernels.data.splits import scored_split, unscored_classes
from fuzzykernels.train.features.computed import Features
from fuzzykernels.train.metrics import scores
from fuzzykernels.train.metrics.kmeans_baseline import kmeans_clusters
from fuzzykernels.train.metrics.scores import ChosenHeads
from fuzzykernels.train.models.prediction import Prediction, choose, embeddings, probabilities
from fuzzykernels.train.progress import Progress
from fuzzykernels.train.runs.folder import RunFolder
from fuzzykernels.train.steps.state import State


def predict_all(features: Features, progress: Progress) -> Prediction:
    """Every head's choice for every image."""
    count = len(features.images.store)
    progress.note(f"Predicting {count:,} images")
    chunks = progress.track(features.in_chunks(torch.arange(count)), "Predicting", count, len)
    return choose(features.network, chunks)


def write_results(
    state: State, features: Features, data: ImageSet, folder: RunFolder, progress: Progress
) -> dict[str, Any]:
    """Write the weights and the predictions, and return the scores."""
    network, split = state.network, scored_split(data)
    prediction = predict_all(features, progress)
    heads = scores.choose_heads(prediction, data, network.architecture.clusters)
    folder.write_history(state.history)
    folder.write_weights(network, heads)
    folder.write_predictions(prediction, heads, data)

    rows = torch.arange(len(data.names)) if split is None else data.scorable_rows(split)
    results: dict[str, Any] = {"split": None, "accuracy": None, "macro_f1": None}
    if split is not None:
        predicted = prediction.normal.output[rows, heads.normal]
        results = {"split": str(split), **scores.classification_scores(data.truth[rows], predicted)}
        results |= _against_votes(features, heads, data, data.rows(split))
    warnings = [unscored_classes(data)]
    if heads.cluster is not None:
        assigned = prediction.cluster.output[:, heads.cluster]
        results["overcluster"] = _of_clusters(state, features, heads, data, rows, assigned[rows])
        warnings.append(scores.collapse(assigned, network.architecture.clusters, len(data.classes)))
    for warning in filter(None, warnings):
        results.setdefault("warnings", []).append(warning)
        progress.note(f"Warning: {warning}")
    if state.lowest_loss_weights:
        network.load_state_dict(state.lowest_loss_weights)
        predicted = choose(network, features.in_chunks(rows)).normal.output[:, heads.normal]
        earlier = scores.classification_scores(data.truth[rows], predicted)
        results["lowest_loss"] = {"epoch": state.lowest_loss_epoch(), **earlier}
    return results


def _against_votes(
    features: Features, heads: ChosenHeads, data: ImageSet, rows: Tensor
) -> dict[str, Any]:
    rows = rows[data.fuzzy[rows]]
    if data.votes is None or not len(rows):
        return {}
    chunks = probabilities(features.network, features.in_chunks(rows))
    predicted = torch.cat([chunk.normal[:, heads.normal].clone() for chunk in chunks])
    return {"fuzzy": scores.vote_distances(predicted, data.votes[rows])}


def _of_clusters(
    state: State,
    features: Features,
    heads: ChosenHeads,
    data: ImageSet,
    rows: Tensor,
    assigned: Tensor,
) -> dict[str, Any]:
    used = {"clusters_used": len(assigned.unique())}
    if not data.classes:
        return used
    network, truth = state.network, data.truth[rows]
    clusters, seed = network.architecture.clusters, state.method.settings.seed
    baseline = kmeans_clusters(
        lambda some: embeddings(network, features.in_chunks(some)), rows, clusters, seed
    )
    return {
        "macro_f1_train_map": scores.macro_f1(truth, torch.tensor(heads.cluster_classes)[assigned]),
        "macro_f1_eval_map": scores.self_mapped_f1(assigned, truth, clusters),
        "macro_f1_kmeans": scores.self_mapped_f1(baseline, truth, clusters),
        **used,
    }
