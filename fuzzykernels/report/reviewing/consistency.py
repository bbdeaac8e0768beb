"""The consistency of Schmarje et al.: the share of images that fit in with their cluster."""

import statistics
from typing import Any

from fuzzykernels.report.reviewing.decisions import Decision


def consistency(decisions: dict[int, Decision]) -> dict[str, Any] | None:
    """In percent of the images shown. Struck ones, and all of a rejected cluster, do not fit."""
    clusters: list[dict[str, Any]] = [
        {
            "cluster": number,
            "name": each.name or each.label,
            "shown": len(each.shown),
            "consistent": 0 if each.rejected else len(each.shown - each.struck),
        }
        for number, each in decisions.items()
        if each.shown
    ]
    if not clusters:
        return None
    shown = sum(each["shown"] for each in clusters)
    scores = [100 * each["consistent"] / each["shown"] for each in clusters]
    return {
        "shown": shown,
        "overall": 100 * sum(each["consistent"] for each in clusters) / shown,
        "mean": statistics.fmean(scores),
        "deviation": statistics.pstdev(scores),
        "clusters": clusters,
    }
