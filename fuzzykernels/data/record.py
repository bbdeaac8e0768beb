"""What is known of each image, from whichever file or round."""

import json
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

ANONYMOUS, YES = "", "yes"
PEOPLE, CLUSTER, MODEL, NONE = "votes", "cluster", "model", "none"
SOURCES = (PEOPLE, CLUSTER, MODEL, NONE)


class Facts(NamedTuple):
    """Of one image, beside its votes. They are the columns of the label files that are written."""

    label: str = ""  # It stands in front of the votes.
    source: str = NONE
    split: str = ""
    group: str = ""
    learnt: str = ""  # whether the file's machine labels were made with its label
    edited: str = ""  # whether a person typed the label
    shown: str = ""  # whether a reviewer saw the image as its cluster's label was given
    struck: str = ""  # a JSON list of the classes that a person has ruled out
    object_id: str = ""
    exported_status: str = ""  # as EcoTaxa had it
    exported_label: str = ""
    people_voted: str = ""  # a JSON object of counts, unless they are among the record's votes

    @property
    def is_by_machine(self) -> bool:
        return self.source in (CLUSTER, MODEL)

    @property
    def is_dubious(self) -> bool:
        return self.exported_status == "dubious" and not self.edited

    @property
    def strikes(self) -> list[str]:
        return json.loads(self.struck) if self.struck else []

    def with_strikes(self, classes: list[str]) -> Self:
        kept = sorted(set(classes) - {""})
        return self._replace(struck=json.dumps(kept, ensure_ascii=False) if kept else "")


NO_FACTS = Facts()


@dataclass(frozen=True)
class Votes:
    """Each tensor has an entry a vote. Anonymous votes for one class are one entry."""

    annotators: tuple[str, ...]
    rows: Tensor  # of the images
    voters: Tensor  # positions in ``annotators``
    labels: Tensor
    weights: Tensor  # 1, or a count or a share

    @classmethod
    def anonymous(cls, counts: Tensor) -> Self:
        """From ``(images, classes)``."""
        rows, labels = counts.nonzero().unbind(1)
        return cls((ANONYMOUS,), rows, torch.zeros_like(rows), labels, counts[rows, labels].float())

    def on(self, rows: Tensor, images: int) -> Self:
        """Those on ``rows`` of so many ``images``, which are numbered again in that order."""
        places = torch.full((images,), -1).index_put_((rows,), torch.arange(len(rows)))[self.rows]
        kept = places >= 0
        each = self.voters[kept], self.labels[kept], self.weights[kept]
        return type(self)(self.annotators, places[kept], *each)

    def joined(self, rows: Tensor, labels: Tensor, annotator: str) -> Self:
        """With one more vote by ``annotator`` on each of ``rows``."""
        annotators = tuple(dict.fromkeys((*self.annotators, annotator)))
        more = (
            rows,
            torch.full_like(rows, annotators.index(annotator)),
            labels,
            torch.ones(len(rows)),
        )
        own = self.rows, self.voters, self.labels, self.weights
        return type(self)(annotators, *map(torch.cat, zip(own, more, strict=True)))

    def counts(self, images: int, classes: int, *, weights: Tensor | None = None) -> Tensor:
        """``(images, classes)``: the sums of their ``weights``, or of their own."""
        weights = self.weights if weights is None else weights
        return torch.zeros(images, classes).index_put_((self.rows, self.labels), weights, True)

    def by_annotator(self, values: Tensor | float) -> Tensor:
        """Each annotator's weighted sum of a value for each vote."""
        return torch.zeros(len(self.annotators)).index_add_(0, self.voters, self.weights * values)


class Record(NamedTuple):
    """What a label file says of a data set's images."""

    classes: tuple[str, ...]
    votes: Votes  # people's alone
    facts: dict[int, Facts]  # by row, where there are any
