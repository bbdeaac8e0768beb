"""Votes as a label file gives them, before its image names are matched to images."""

import re
from array import array
from bisect import bisect
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch

from fuzzykernels.data.labels.match import MISSING
from fuzzykernels.data.problems import Problems
from fuzzykernels.data.record import ANONYMOUS, Facts, Record, Votes
from fuzzykernels.errors import UserError

MAX_CLASSES = 4096
MAX_CELLS = 250_000_000  # images times classes: 1 GB of float32

_WHOLE_AS_FLOAT = re.compile(r"(0|-?[1-9]\d*)[.,]0")


def empty_votes(images: int, classes: int) -> np.ndarray:
    """Zeros, unless they are past the limits."""
    if classes > MAX_CLASSES:
        raise UserError(
            f"the label file has {classes:,} classes, and the limit is {MAX_CLASSES:,}; "
            "check that its label column holds classes"
        )
    if images * classes > MAX_CELLS:
        raise UserError(
            f"{images:,} images by {classes:,} classes is past the limit of {MAX_CELLS:,} "
            "vote counts; merge classes, or use fewer images"
        )
    return np.zeros((images, classes), np.float32)


class Ballots:
    """Texts are numbered as they first appear, so that a vote takes only a few bytes."""

    def __init__(self, problems: Problems, unit: str = "line") -> None:
        self.problems = problems
        self._units = [(0, unit)]  # each with the number of the first name that it has
        self.columns: dict[str, str] = {}  # the titles of those that were read, by their role
        self.facts = defaultdict[int, Facts](Facts)
        self.names: dict[str, int] = {}
        self.declared: list[str] | None = None  # the classes, where the file lists them
        self._first_lines = array("q")
        self._labels: dict[str, int] = {}
        self._annotators: dict[str, int] = {ANONYMOUS: 0}
        self._repeating: set[int] = set()  # annotators whose repeated votes all count
        self._votes = array("i")  # name, label, annotator and line of each
        self._weights = array("f")

    @property
    def unit(self) -> str:
        """What the number of a place counts, as "line"."""
        return self._units[-1][1]

    def go_on_in(self, unit: str) -> None:
        """Places are from now on counted in ``unit``, as the lines of another file."""
        self._units.append((len(self.names), unit))

    def image(self, name: str, line: int, **places: str) -> int | None:
        """Its number, or None if ``name`` is empty. ``places`` are its group and its split."""
        if not name:
            self.problems.note("Skipping rows with no image name", f"{self.unit} {line}")
            return None
        number = self.names.setdefault(name, len(self.names))
        if number == len(self._first_lines):
            self._first_lines.append(line)
        for kind, place in places.items():
            if place and (earlier := getattr(self.facts[number], kind)) not in ("", place):
                self.problems.error(
                    f"Images in two {kind}s; give each one {kind}",
                    f"{self.unit} {line}: {name} is in {place!r} and in {earlier!r}",
                )
            elif place:
                self.tell(number, **{kind: place})
        return number

    def tell(self, image: int, **facts: str) -> None:
        self.facts[image] = self.facts[image]._replace(**facts)

    def vote(
        self, image: int, label: str, line: int, annotator: str = "", weight: float = 1
    ) -> None:
        """An empty label is no vote. A named annotator has one vote on an image."""
        if label:
            number = self._labels.setdefault(label, len(self._labels))
            voter = self._annotators.setdefault(annotator, len(self._annotators))
            self._votes.extend((image, number, voter, line))
            self._weights.append(weight)

    def count_repeats(self, annotator: str) -> None:
        """Let every vote of ``annotator`` on an image count."""
        self._repeating.add(self._annotators.setdefault(annotator, len(self._annotators)))

    def place(self, name: str) -> str:
        """Where the file first has ``name``."""
        number = self.names[name]
        _, unit = self._units[bisect(self._units, number, key=lambda each: each[0]) - 1]
        return f"{unit} {self._first_lines[number]}: {name}"

    def tally(self, rows: np.ndarray, images: Sequence[str]) -> Record:
        """Add the votes up. ``rows`` has the row in ``images`` of each name, or MISSING."""
        names, labels, voters, lines = np.asarray(self._votes).reshape(-1, 4).T
        voted = rows[names]
        counts = (voted != MISSING) & ~self._superseded(voted, voters, lines, images)
        texts = list(self._labels) if self.declared else self._with_whole_numbers_merged()
        spelt = dict(zip(self._labels, texts, strict=True))
        facts = {
            int(rows[name]): each._replace(label=spelt.get(each.label, each.label))
            for name, each in self.facts.items()
            if rows[name] != MISSING
        }
        given = {texts[label] for label in np.unique(labels[counts])}
        classes = self.declared or sorted(given | {each.label for each in facts.values()} - {""})
        votes = empty_votes(len(images), len(classes))
        positions = {name: column for column, name in enumerate(classes)}
        columns = np.array([positions.get(text, 0) for text in texts], np.int64)
        cells, weights = (voted[counts], columns[labels[counts]]), np.asarray(self._weights)[counts]
        if not voters[counts].any():
            np.add.at(votes, cells, weights)
            return Record(tuple(classes), Votes.anonymous(torch.from_numpy(votes)), facts)
        present, places = np.unique(voters[counts], return_inverse=True)
        everybody = list(self._annotators)
        each = map(torch.from_numpy, (cells[0], places, cells[1], weights))
        return Record(tuple(classes), Votes(tuple(everybody[n] for n in present), *each), facts)

    def _with_whole_numbers_merged(self) -> list[str]:
        """The labels. pandas writes 1 as 1.0 in a column with gaps, and as 1 in a full one."""
        whole = {
            text: match[1] for text in self._labels if (match := _WHOLE_AS_FLOAT.fullmatch(text))
        }
        if self._labels.keys().isdisjoint(whole.values()):
            return list(self._labels)
        self.problems.note(
            "Reading whole numbers as one class, however they are written",
            *(f"{text} is {number}" for text, number in sorted(whole.items())),
        )
        return [whole.get(text, text) for text in self._labels]

    def _superseded(
        self, voted: np.ndarray, voters: np.ndarray, lines: np.ndarray, images: Sequence[str]
    ) -> np.ndarray:
        """Which votes the same annotator cast again, later, on the same image."""
        pairs = voted * len(self._annotators) + voters
        superseded = ~np.isin(voters, [0, *self._repeating]) & (voted != MISSING)
        superseded[len(pairs) - 1 - np.unique(pairs[::-1], return_index=True)[1]] = False
        annotators = list(self._annotators)
        for vote in superseded.nonzero()[0]:
            self.problems.note(
                "Votes that do not count, as their annotator labels the image again further down",
                f"{self.unit} {lines[vote]}: {annotators[voters[vote]]} on {images[voted[vote]]}",
            )
        return superseded
