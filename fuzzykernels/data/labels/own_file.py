"""The label files that commands write. Reading one gives the record back, with people's edits."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch

from fuzzykernels.data.image_set import ImageSet
from fuzzykernels.data.labels.ballots import Ballots
from fuzzykernels.data.labels.label_file import LabelFile
from fuzzykernels.data.record import ANONYMOUS, NO_FACTS, NONE, PEOPLE, SOURCES, YES, Facts
from fuzzykernels.tables import write_csv

# Who voted for what, and a copy of the label, against which an edit shows.
_VOTERS, _WRITTEN = "voters", "as_written"
_OF_CLASSES = {_WRITTEN, "exported_label"}


def write_label_file(
    path: Path, data: ImageSet, facts: list[Facts], more: dict[str, list[Any]]
) -> None:
    """A row for each image, with its ``facts``, its votes and ``more`` columns."""
    votes = data.votes_on(torch.arange(len(facts)))
    cast: list[list[tuple[str, str, float]]] = [[] for _ in facts]
    columns = (each.tolist() for each in (votes.rows, votes.voters, votes.labels, votes.weights))
    for row, voter, label, weight in zip(*columns, strict=True):
        count = int(weight) if weight.is_integer() else weight
        cast[row].append((votes.annotators[voter], data.classes[label], count))

    def cells(row: int) -> list[Any]:
        own, named, counts = facts[row], "", dict[str, float]()
        for _, label, count in cast[row]:
            counts[label] = counts.get(label, 0) + count
        if data.before_records and (
            own.people_voted or data.facts.get(row, NO_FACTS).is_by_machine
        ):
            counts = {}  # What such a run read as a vote was the file's label.
        if counts:
            own = own._replace(people_voted=json.dumps(counts, ensure_ascii=False))
        if counts and any(voter != ANONYMOUS for voter, _, _ in cast[row]):
            named = json.dumps(cast[row], ensure_ascii=False)
        others = (column[row] for column in more.values())
        return [data.names[row], *own[:2], *others, *own[2:], named, own.label]

    header = ["image", *Facts._fields[:2], *more, *Facts._fields[2:], _VOTERS, _WRITTEN]
    write_csv(path, header, map(cells, range(len(facts))))


class OwnRows:
    """Reads the rows of a file that says where its labels came from."""

    def __init__(self, file: LabelFile, ballots: Ballots) -> None:
        names = {*Facts._fields, _VOTERS, _WRITTEN} - {"label", "split", "group"}
        self._columns = {name: at for name in names if (at := file.table.column(name)) is not None}
        self._ballots, self._restores_votes = ballots, not file.flags.before_records
        self._is_blank, self._no_label = file.is_blank, file.listed("no_label")
        self._seen, self._added = set[int](), defaultdict[int, set[str]](set)

    def is_vote(self, image: int, label: str, cells: list[str], line: int) -> bool:
        """Take in a row, and say whether its label is one more vote."""
        ballots, said = self._ballots, {name: cells[at] for name, at in self._columns.items()}
        # R writes NA into every column that was empty, but a class may have that name too.
        said |= {n: "" for n in said.keys() - _OF_CLASSES if self._is_blank(said[n])}
        said |= {n: "" for n in said.keys() & _OF_CLASSES if said[n] in self._no_label}
        source, is_vote = said.pop("source").lower(), True
        is_bare = not any(said.values())
        if is_bare and (source not in SOURCES or (source == PEOPLE and image in self._seen)):
            self._added[image] |= {label} - {""}
        elif image in self._seen:
            problem = (
                "Images with two rows that have a source; keep one, or empty all but its label"
            )
            ballots.problems.error(problem, ballots.place(line))
        else:
            self._seen.add(image)
            try:
                is_vote = self._restore(image, line, said | {"label": label, "source": source})
            except (ValueError, TypeError, AttributeError, RecursionError):
                problem = "Rows whose people_voted, voters or struck is damaged; undo that edit"
                ballots.problems.error(problem, ballots.place(line))
        facts, added = ballots.facts[image], self._added.get(image)
        if added and not (facts.edited and added == {facts.label}):  # The votes decide again.
            ballots.tell(image, label="", source=NONE, edited="", shown="")
        return is_vote

    def _restore(self, image: int, line: int, said: dict[str, str]) -> bool:
        ballots, label = self._ballots, said["label"]
        is_marked = _WRITTEN in said
        written, voters = said.pop(_WRITTEN, label), said.pop(_VOTERS, "")
        if ballots.facts[image].split != "test":  # A file may not say what its machine has learnt.
            said.setdefault("learnt", YES)
        facts = ballots.facts[image]._replace(**said)
        cast, strikes = _votes(voters, facts.people_voted), [*map(str.strip, facts.strikes)]
        ballots.settled.update(each for _, each, _ in cast)
        if written and (is_marked or facts.is_by_machine):
            ballots.settled.add(written)
        is_new = label not in ({each for _, each, _ in cast} or {facts.exported_label or label})
        is_typed = label != written or (
            is_new if facts.source == PEOPLE else not facts.is_by_machine
        )
        if not label:  # Whoever clears a label rules it out.
            strikes, facts = [*strikes, written], facts._replace(source=NONE, edited="", shown="")
        elif is_typed:
            strikes = [each for each in strikes if each != label]
            facts = facts._replace(source=PEOPLE, edited=YES, shown="")
        if self._restores_votes:
            facts = facts._replace(people_voted="")
            for voter, each, count in cast:
                ballots.count_repeats(voter)
                ballots.vote(image, each, line, voter, count)
        ballots.facts[image] = facts.with_strikes(strikes)
        return is_typed or (facts.source == PEOPLE and not cast)


def _votes(voters: str, counts: str) -> list[tuple[str, str, float]]:
    listed = json.loads(voters or "[]") or [
        (ANONYMOUS, *each) for each in json.loads(counts or "{}").items()
    ]
    if not all(0 < count < 1e38 for _, _, count in listed):
        raise ValueError("a count is out of range")
    return [(voter.strip(), label.strip(), count) for voter, label, count in listed]
