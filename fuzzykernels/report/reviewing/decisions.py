"""The decisions that a report exports, and the labels that follow from them."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fuzzykernels import formats
from fuzzykernels.data.labels.ecotaxa_import import JUDGED
from fuzzykernels.data.labels.text import one_spelling
from fuzzykernels.data.record import CLUSTER, NONE, PEOPLE, YES, Facts
from fuzzykernels.errors import UserError
from fuzzykernels.report.finished import FinishedRun

FORMAT = 2

_MAX_BYTES = 16 * 2**20
_DEFAULTS: dict[str, Any] = {
    "name": "",
    "class": "",
    "rejected": False,
    "merged_into": None,
    "lends": False,
    "shown": [],
    "struck": [],
    "history": {},  # for the page, which joins two people's files by it
}


@dataclass(frozen=True)
class Decision:
    """What holds for one cluster. Images go by their position in the data."""

    name: str = ""
    label: str = ""
    rejected: bool = False
    merged_into: int | None = None
    lends: bool = False  # whether that link hands its class and name on
    shown: frozenset[int] = field(default_factory=frozenset)
    struck: frozenset[int] = field(default_factory=frozenset)


def read_export(path: Path) -> dict[str, Any]:
    """The file's content, checked as far as it can be without its run."""
    if not path.is_file():
        cure = "; give the run first, and then the exported file" if path.is_dir() else ""
        raise UserError(f"the decisions are {path}, which is no file{cure}")
    if path.stat().st_size > _MAX_BYTES:
        raise UserError(f"{path} is past the limit of {_MAX_BYTES // 2**20} MiB for decisions")
    content = formats.read_json(path, FORMAT)
    if "run" not in content or not isinstance(content.get("clusters"), list):
        raise UserError(f"{path} is not a file of decisions; export one from the report")
    return content


def parse_decisions(content: dict[str, Any], path: Path, run: FinishedRun) -> dict[int, Decision]:
    """By cluster, with the name, class and rejection that its links give it."""
    if run.cluster is None:
        raise UserError(f"{run.folder.path} has no clusters to review; train foc or foc-light")
    if content["run"] != run.identity:
        raise UserError(
            f"{path} belongs to another run than {run.folder.path}; "
            "give the run whose report exported it"
        )
    in_use, found = set(run.cluster.tolist()), {}
    for place, entry in enumerate(content["clusters"], 1):
        try:
            number, decision = _parse(entry, run.cluster, in_use)
            if number in found:
                raise ValueError(f"repeats cluster {number}")
        except ValueError as error:
            raise UserError(f"{path} is damaged: entry {place} {error}") from error
        found[number] = decision
    return _linked(found, path)


def _parse(entry: Any, assigned: np.ndarray, in_use: set[int]) -> tuple[int, Decision]:
    match _DEFAULTS | entry if isinstance(entry, dict) else None:
        case {
            "cluster": int(number),
            "name": str(name),
            "class": str(label),
            "rejected": bool(rejected),
            "merged_into": int() | None as target,
            "lends": bool(lends),
            "shown": list(shown),
            "struck": list(struck),
            "history": dict(),
            **unknown,
        } if not unknown:
            pass
        case _:
            raise ValueError("has a field that is missing, unknown or of the wrong type")
    if strangers := {number, target} - in_use - {None}:
        raise ValueError(f"names cluster {strangers.pop()}, which has no images")
    for row in shown + struck:
        if type(row) is not int or not 0 <= row < len(assigned) or assigned[row] != number:
            raise ValueError(f"names image {row!r}, which is not in cluster {number}")
    name, label = (one_spelling(text).strip() for text in (name, label))
    return number, Decision(
        name, label, rejected, target, lends, frozenset(shown), frozenset(struck)
    )


def _linked(found: dict[int, Decision], path: Path) -> dict[int, Decision]:
    """The cluster that the links end at rules. Where it says nothing, the nearest that lends."""
    targets = {each.merged_into for each in found.values() if each.merged_into is not None}
    found, links = dict.fromkeys(targets, Decision()) | found, {}
    for number in sorted(found):
        links[number] = passed = [number]
        while (target := found[passed[-1]].merged_into) is not None:
            if len(passed) > len(found):
                raise UserError(f"{path} is damaged: the merges of cluster {number} form a ring")
            passed.append(target)
    rulings: dict[int, Decision] = {}
    for number in sorted(links, key=lambda each: len(links[each])):
        own = found[number] if all(found[at].lends for at in links[number][:-1]) else Decision()
        ruling = rulings.get(leader := links[number][-1], Decision(rejected=own.rejected))
        label = ruling.label or ("" if ruling.rejected or own.rejected else own.label)
        rulings[leader] = replace(ruling, name=ruling.name or own.name, label=label)
    linked = {
        number: replace(rulings[passed[-1]], shown=found[number].shown, struck=found[number].struck)
        for number, passed in links.items()
    }
    return {number: each for number, each in linked.items() if each != Decision()}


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
