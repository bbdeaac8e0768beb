"""Each image's label after a review."""

from collections.abc import Iterator
from typing import NamedTuple

from fuzzykernels.data.image_set import UNKNOWN, Split
from fuzzykernels.report.finished import FinishedRun
from fuzzykernels.report.reviewing.decisions import Decision


class Label(NamedTuple):
    """A row of the label file."""

    image: str
    label: str
    source: str  # votes, cluster or none
    cluster: int
    cluster_name: str


def reviewed_labels(run: FinishedRun, decisions: dict[int, Decision]) -> Iterator[Label]:
    """A sure label stays, unless its cluster is split off from that very class as a new one."""
    assert run.cluster is not None
    classes, undecided = dict(enumerate(run.data.classes)) | {UNKNOWN: ""}, Decision()
    known, is_test = set(run.data.classes), (run.data.splits == Split.TEST).tolist()
    columns = (run.data.names, run.cluster.tolist(), run.sure_labels().tolist())
    for row, (image, cluster, number) in enumerate(zip(*columns, strict=True)):
        decision, sure = decisions.get(cluster, undecided), classes[number]
        applies = decision.label and not (decision.rejected or row in decision.struck)
        refines = decision.label not in known and sure == run.mapped_class(cluster)
        if applies and not is_test[row] and (not sure or refines):
            yield Label(image, decision.label, "cluster", cluster, decision.name)
        else:
            yield Label(image, sure, "votes" if sure else "none", cluster, decision.name)
