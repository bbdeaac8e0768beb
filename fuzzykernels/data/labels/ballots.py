"""Votes as a label file gives them, before its image names are matched to images."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence

import numpy as np
import torch

from fuzzykernels.data.labels import spellings
from fuzzykernels.data.labels.match import MISSING
from fuzzykernels.data.labels.table import LINES, Places
from fuzzykernels.data.problems import Problems
from fuzzykernels.data.record import ANONYMOUS, NONE, Facts, Record, Votes
from fuzzykernels.errors import UserError

MAX_CLASSES = 4096
MAX_CELLS = 250_000_000  # images times classes: 1 GB of float32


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

    def __init__(self, problems: Problems, place: Places = LINES) -> None:
        self.problems, self.place = problems, place
        self.columns: dict[str, str] = {}  # the titles of those that were read, by their role
        self.facts = defaultdict[int, Facts](Facts)
        self.names: dict[str, int] = {}
        self.labels: dict[str, int] = {}
        self.declared: list[str] | None = None  # the classes, where the file lists them
        self.settled: set[str] = set()  # labels that an earlier command has read as classes
        # Of each list of lines with one annotator's votes on one image, the line that counts.
        self.newest: Callable[[list[list[int]]], list[int]] = lambda repeats: [*map(max, repeats)]
        self._first_lines, self._lines = array("q"), array("q")  # of each name, and of each vote
        self._annotators: dict[str, int] = {ANONYMOUS: 0}
        self._repeating: set[int] = set()  # annotators whose repeated votes all count
        self._votes = array("i")  # name, label and annotator of each
        self._weights = array("f")

    def image(self, name: str, line: int, **places: str) -> int | None:
        """Its number, or None if ``name`` is empty. ``places`` are its group and its split."""
        if not name:
            self.problems.note("Skipping rows with no image name", self.place(line))
            return None
        number = self.names.setdefault(name, len(self.names))
        if number == len(self._first_lines):
            self._first_lines.append(line)
        for kind, place in places.items():
            if place and (earlier := getattr(self.facts[number], kind)) not in ("", place):
                self.problems.error(
                    f"Images in two {kind}s; give each one {kind}",
                    f"{self.place(line)}: {name} is in {place!r} and in {earlier!r}",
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
            number = self.labels.setdefault(label, len(self.labels))
            voter = self._annotators.setdefault(annotator, len(self._annotators))
            self._votes.extend((image, number, voter))
            self._lines.append(line)
            self._weights.append(weight)

    def count_repeats(self, annotator: str) -> None:
        """Let every vote of ``annotator`` on an image count."""
        self._repeating.add(self._annotators.setdefault(annotator, len(self._annotators)))

    def place_of(self, name: str) -> str:
        """Where the file first has ``name``."""
        return f"{self.place(self._first_lines[self.names[name]])}: {name}"

    def classes_of_labels(
        self, rows: np.ndarray, listed: Collection[str], no_label: Collection[str]
    ) -> dict[str, str]:
        """The class of each label that an image has, or "". The others are the flags' names."""
        names, labels, _ = np.asarray(self._votes).reshape(-1, 3).T
        is_found = rows[names] != MISSING
        sums = np.bincount(labels[is_found], np.asarray(self._weights)[is_found], len(self.labels))
        given = [each.label for name, each in self.facts.items() if rows[name] != MISSING]
        uses = dict.fromkeys([*(self.declared or ()), *filter(None, given)], 0.0)
        uses |= {label: float(sums[at]) for label, at in self.labels.items() if sums[at]}
        whole, left_out = self.whole_numbers(), {*map(spellings.folded, no_label)}
        counted = defaultdict[str, float](float)
        for label, count in uses.items():
            if left_out.isdisjoint([spellings.folded(label), whole.get(label)]) or label in listed:
                counted[whole.get(label, label)] += count
        kept = [*listed, *sorted(self.settled)]
        classes = spellings.merged(counted, kept, self.problems)
        spellings.check_marks(set(classes.values()), kept, self.problems)
        if listed and not self.declared:
            spellings.check_listed(listed, set(classes.values()), self.problems)
        return {label: classes.get(whole.get(label, label), "") for label in uses}

    def whole_numbers(self) -> dict[str, str]:
        """Labels such as 1.0, with the number that the file also writes them as."""
        whole = {} if self.declared else spellings.whole_numbers(self.labels)
        if whole:
            self.problems.note(
                "Reading whole numbers as one class, however they are written",
                *(f"{text} is {number}" for text, number in sorted(whole.items())),
            )
        return whole

    def tally(
        self, rows: np.ndarray, images: Sequence[str], spelt: dict[str, str], order: list[str]
    ) -> Record:
        """Add the votes up. ``rows`` has the row in ``images`` of each name, or MISSING.

        ``spelt`` has the classes of labels. Those in ``order`` come first, and the others by name.
        """
        names, labels, voters = np.asarray(self._votes).reshape(-1, 3).T
        texts = [spelt.get(label, label) for label in self.labels]
        numbers = {text: number for number, text in enumerate(texts)}
        labels, voted = np.array([numbers[text] for text in texts], np.int64)[labels], rows[names]
        counts = (voted != MISSING) & (labels != numbers.get("", MISSING))
        counts[self._superseded(counts, voted, voters, labels, images)] = False
        facts = {
            int(rows[name]): _respelt(each, spelt)
            for name, each in self.facts.items()
            if rows[name] != MISSING
        }
        given = {texts[label] for label in np.unique(labels[counts])}
        given |= {each.label for each in facts.values()}
        first = (
            spelt.get(name, name) for name in self.declared or filter(given.__contains__, order)
        )
        classes = [name for name in dict.fromkeys([*first, *sorted(given)]) if name]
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

    def _superseded(
        self,
        counts: np.ndarray,
        voted: np.ndarray,
        voters: np.ndarray,
        labels: np.ndarray,
        images: Sequence[str],
    ) -> list[int]:
        """The votes that their annotator has replaced by a newer one on the same image."""
        own = np.flatnonzero(counts & ~np.isin(voters, [0, *self._repeating]))
        pairs = voted[own] * len(self._annotators) + voters[own]
        _, pair, sizes = np.unique(pairs, return_inverse=True, return_counts=True)
        repeats, lines = defaultdict[int, list[int]](list), self._lines
        for vote, key in zip(
            own[sizes[pair] > 1].tolist(), pair[sizes[pair] > 1].tolist(), strict=True
        ):
            repeats[key].append(vote)
        changed = {key: each for key, each in repeats.items() if len({labels[v] for v in each}) > 1}
        newest = (
            self.newest([[lines[v] for v in each] for each in changed.values()]) if changed else []
        )
        counting, superseded = dict(zip(changed, newest, strict=True)), []
        annotators = list(self._annotators)
        for key, votes in repeats.items():
            last = max(vote for vote in votes if counting.get(key, lines[vote]) == lines[vote])
            superseded += [vote for vote in votes if vote != last]
        for vote in sorted(superseded):
            self.problems.note(
                "Votes that do not count, as their annotator has a newer one on the image",
                f"{self.place(lines[vote])}: {annotators[voters[vote]]} on {images[voted[vote]]}",
            )
        return superseded


def _respelt(facts: Facts, spelt: dict[str, str]) -> Facts:
    label, exported = (spelt.get(each, each) for each in (facts.label, facts.exported_label))
    if facts.label and not label:
        facts = facts._replace(source=NONE, edited="", shown="")
    return facts._replace(label=label, exported_label=exported)
