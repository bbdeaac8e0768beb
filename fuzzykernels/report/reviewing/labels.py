"""Each image's label after a review."""

from collections.abc import Iterator
from typing import NamedTuple

from fuzzykernels.data.image_set import UNKNOWN, ImageSet, Split
from fuzzykernels.data.labels.provenance import CLUSTER, NONE, PEOPLE, Provenance
from fuzzykernels.report.finished import FinishedRun
from fuzzykernels.report.reviewing.decisions import Decision

JUDGED = ("validated", "dubious", "discarded")


class Label(NamedTuple):
    """A row of the label file, and what the review did to a sure label there."""

    image: str
    label: str
    origin: Provenance
    cluster: int
    name: str  # of the cluster
    replaces_sure: bool
    is_unseen_in_split: bool  # It would have been replaced, had it been shown.


def reviewed_labels(run: FinishedRun, decisions: dict[int, Decision]) -> Iterator[Label]:
    """What a person has judged changes only if it was shown.

    A sure label even then yields only to a new class that is split off from its own.
    """
    assert run.cluster is not None
    data, undecided = run.data, Decision()
    known, is_test = set(data.classes), (data.splits == Split.TEST).tolist()
    before = _before(data, run.sure_labels().tolist())
    for row, (cluster, (label, origin)) in enumerate(
        zip(run.cluster.tolist(), before, strict=True)
    ):
        decision = decisions.get(cluster, undecided)
        new, is_shown = (
            "" if decision.rejected or is_test[row] else decision.label,
            row in decision.shown,
        )
        is_sure = origin.source == PEOPLE and not data.fuzzy[row]
        is_judged = origin.source == PEOPLE or origin.shown or origin.exported_status in JUDGED
        applies = bool(new) and row not in decision.struck
        if is_sure:
            applies &= new not in known and label == run.mapped_class(cluster)
        if new == label and origin.is_by_machine and row in decision.struck:
            label, origin = "", origin._replace(source=NONE, shown="")
        elif applies and (is_shown or not is_judged) and (new != label or origin.is_by_machine):
            if is_sure and not origin.people_voted:
                origin = origin._replace(people_voted=data.counts_as_json(row))
            label, origin = new, origin._replace(source=CLUSTER, shown="yes" * is_shown)
        outcome = is_sure and applies and is_shown, is_sure and applies and not is_shown
        yield Label(data.names[row], label, origin, cluster, decision.name, *outcome)


def _before(data: ImageSet, sure: list[int]) -> Iterator[tuple[str, Provenance]]:
    """Each image's label as the run read it. Votes that disagree give none."""
    truth, fuzzy = data.truth.tolist(), data.fuzzy.tolist()
    totals = [0] * len(sure) if data.votes is None else data.votes.sum(1).tolist()
    for row, number in enumerate(sure):
        origin = data.provenance.get(row, Provenance())
        is_dubious = origin.exported_status == "dubious" and origin.source == PEOPLE
        if origin.is_by_machine or is_dubious:
            number = truth[row]
        elif not origin.people_voted and (fuzzy[row] or totals[row] > 1):
            origin = origin._replace(people_voted=data.counts_as_json(row))
        if number == UNKNOWN:
            yield "", origin._replace(source=NONE)
        else:
            yield data.classes[number], origin
