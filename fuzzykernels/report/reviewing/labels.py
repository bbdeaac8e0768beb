"""Each image's label after a review."""

from collections.abc import Iterator
from typing import NamedTuple

from fuzzykernels.data.record import CLUSTER, NONE, PEOPLE, YES, Facts
from fuzzykernels.report.finished import FinishedRun
from fuzzykernels.report.reviewing.decisions import Decision

JUDGED = ("validated", "dubious", "discarded")


class Label(NamedTuple):
    """An image's facts, and what the review did to a sure label there."""

    facts: Facts
    replaces_sure: bool
    is_unseen_in_split: bool  # It would have been replaced, had it been shown.


def is_sure(facts: Facts) -> bool:
    """Whether people agree on its label, even if ``--labeled`` hid it. Test images are apart."""
    return facts.source == PEOPLE and not facts.is_dubious and facts.split != "test"


def reviewed_labels(run: FinishedRun, decisions: dict[int, Decision]) -> Iterator[Label]:
    """What a person has judged changes only if it was shown.

    A sure label even then yields only to a new class that is split off from its own.
    """
    assert run.cluster is not None
    known, undecided = set(run.data.classes), Decision()
    images = zip(run.cluster.tolist(), run.facts, strict=True)
    for row, (cluster, facts) in enumerate(images):
        decision, mapped = decisions.get(cluster, undecided), run.mapped_class(cluster)
        new, is_shown = "" if decision.rejected else decision.label, row in decision.shown
        was_sure = is_sure(facts)
        is_judged = facts.source == PEOPLE or facts.shown or facts.exported_status in JUDGED
        if is_struck := row in decision.struck:
            facts = _struck(facts, new or (facts.label if facts.is_by_machine else mapped or ""))
        applies = bool(new) and not is_struck and facts.split != "test" and new not in facts.strikes
        applies &= not was_sure or (new not in known and facts.label == mapped)
        is_news = new != facts.label or facts.is_by_machine
        if applies and (is_shown or not is_judged) and is_news:
            facts = facts._replace(label=new, source=CLUSTER, shown=YES * is_shown, edited="")
        yield Label(facts, was_sure and applies and is_shown, was_sure and applies and not is_shown)


def _struck(facts: Facts, ruled_out: str) -> Facts:
    """A strike takes off a machine's label, unless a reviewer has seen it and rules out another."""
    if facts.source == PEOPLE and facts.label == ruled_out:
        return facts
    if facts.is_by_machine and (facts.label == ruled_out or not facts.shown):
        facts = facts._replace(label="", source=NONE, shown="")
    return facts.with_strikes([*facts.strikes, ruled_out])
