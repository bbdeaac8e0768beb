"""The audit's ``labels.csv``, which works as a label file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fuzzykernels.audit.findings import Findings
from fuzzykernels.data.image_set import UNKNOWN
from fuzzykernels.data.labels.provenance import MODEL, Provenance
from fuzzykernels.tables import write_csv


def write_labels(path: Path, found: Findings) -> None:
    """A label is people's only if all their votes were for it. Else their votes go beside it."""
    groups = [] if found.data.groups is None else ["group"]
    header = ["image", "label", "probability", "votes", "doubt", "given", *groups]
    write_csv(path, [*header, *Provenance._fields], _rows(found))


def _rows(found: Findings) -> Iterator[list[Any]]:
    data = found.data
    probability, label = found.posterior.max(1)
    counts = found.people.counts(*found.posterior.shape)
    cast, agreeing = counts.sum(1), counts.gather(1, label[:, None])[:, 0]
    columns = label, probability, cast, agreeing, found.doubt(), found.given
    for row, cells in enumerate(zip(*(each.tolist() for each in columns), strict=True)):
        number, chance, votes, for_it, doubt, given = cells
        origin = data.provenance.get(row, Provenance())
        is_as_given = number == given and for_it == votes
        if not origin.people_voted and (votes > 1 or (votes and not is_as_given)):
            origin = origin._replace(people_voted=data.counts_as_json(row))
        if not is_as_given:
            origin = origin._replace(source=MODEL, shown="")
        text = "" if given == UNKNOWN else data.classes[given]
        group = [] if data.groups is None else [int(data.groups[row])]
        own = [data.names[row], data.classes[number], chance, round(votes), doubt, text]
        yield [*own, *group, *origin]
