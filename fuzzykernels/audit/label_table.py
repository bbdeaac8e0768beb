"""The audit's ``labels.csv``, which works as a label file."""

from pathlib import Path

from fuzzykernels.audit.findings import Findings
from fuzzykernels.data.labels.own_file import write_label_file
from fuzzykernels.data.record import MODEL, NONE, PEOPLE, YES
from fuzzykernels.data.rounds import handed_on


def write_labels(path: Path, found: Findings) -> None:
    """A label is people's only if a person has typed it, or all their votes were for it."""
    data, (probability, label) = found.data, found.posterior.max(1)
    counts, classes = found.people.counts(*found.posterior.shape), (*data.classes, "")
    cast, agreeing = counts.sum(1), counts.gather(1, label[:, None])[:, 0]
    facts, is_unanimous = handed_on(data), ((agreeing == cast) & (cast > 0)).tolist()
    for row, number in enumerate(found.label().tolist()):
        own, name = facts[row], classes[number]
        if name != own.label or (own.source == PEOPLE and not own.edited):
            source = PEOPLE if is_unanimous[row] else MODEL
            facts[row] = own._replace(label=name, source=source if name else NONE, shown="")
    more = {
        "probability": probability.tolist(),
        "votes": cast.round().long().tolist(),
        "doubt": found.doubt().tolist(),
        "given": [classes[number] for number in found.given.tolist()],
        "tied": [YES * each for each in found.is_tied.tolist()],
        "image_model": [classes[number] for number in found.predicted.tolist()],
    }
    write_label_file(path, data, facts, more)
