"""The audit's ``report.html``."""

from pathlib import Path
from typing import Any

from fuzzykernels.audit import habits
from fuzzykernels.audit.findings import Findings
from fuzzykernels.data.image_set import UNKNOWN
from fuzzykernels.data.originals import Originals
from fuzzykernels.data.record import ANONYMOUS
from fuzzykernels.report.page.images import describe_images, tally_title
from fuzzykernels.report.page.render import render

_SHOWN, _LEAST_DOUBT = 300, 0.1


def write_page(path: Path, found: Findings, originals: Originals, **variables: Any) -> None:
    """``variables`` are the audit's result, with a ``title`` and the ``data``'s name."""
    data, doubt = found.data, found.doubt()
    doubted = int((doubt >= _LEAST_DOUBT).sum())
    rows = doubt.argsort(descending=True, stable=True)[: min(doubted, _SHOWN)]
    shown, votes = rows.tolist(), data.votes_on(rows)
    images = describe_images(data, originals, shown, found.posterior[rows].numpy())
    for row in shown:
        images[row] |= {"given": int(found.given[row]), "doubt": round(float(doubt[row]), 3)}
        images[row] |= {"tied": bool(found.is_tied[row]), "voters": []}
    columns = (each.tolist() for each in (votes.rows, votes.voters, votes.labels, votes.weights))
    for place, voter, label, weight in zip(*columns, strict=True):
        if (name := votes.annotators[voter]) != ANONYMOUS:
            images[shown[place]]["voters"].append((name + f" ×{weight:g}" * (weight != 1), label))
    cast = found.people.counts(*found.posterior.shape).sum(1)
    render(
        "audit.html",
        path,
        content={
            "classes": data.classes,
            "tally": tally_title(data),
            "doubtful": shown,
            "images": images,
        },
        carelessness=habits.carelessness(variables["annotators"]),
        enough_votes=habits.ENOUGH_VOTES,
        by_machine=int(((found.given != UNKNOWN) & (cast == 0)).sum()),
        lone_share=float((cast == 1).sum() / cast.sum().clamp(min=1)),
        doubted=doubted,
        least_doubt=_LEAST_DOUBT,
        **variables,
    )
