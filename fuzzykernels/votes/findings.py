"""What a consensus says of each image, and the audit's ``labels.csv``."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from fuzzykernels.data.image_set import UNKNOWN, ImageSet
from fuzzykernels.data.labels.own_file import write_label_file
from fuzzykernels.data.record import CLUSTER, MODEL, NONE, PEOPLE, YES, Votes
from fuzzykernels.data.rounds import handed_on, has_learnt
from fuzzykernels.graph.neighbours import Graph
from fuzzykernels.graph.propagation import one_hot
from fuzzykernels.votes.consensus import consensus

_MACHINE = "\0"  # an annotator that no label file can name


@dataclass(frozen=True)
class Findings:
    """Each tensor has a row for each image."""

    data: ImageSet
    people: Votes
    posterior: Tensor
    given: Tensor  # the class with most votes, the likeliest of any tied; UNKNOWN with none
    is_tied: Tensor
    predicted: Tensor  # the class by the other images' votes alone

    @classmethod
    def of(cls, data: ImageSet, graph: Graph) -> Self:
        """What a person has typed, confirmed or ruled out stands."""
        people, classes = data.votes_on(graph.rows), len(data.classes)
        counts = people.counts(len(data.names), classes)
        stated, allowed = torch.full_like(data.truth, UNKNOWN), torch.ones_like(counts)
        numbers = {name: number for number, name in enumerate(data.classes)}
        for row, facts in data.facts.items():
            stated[row] = numbers.get(facts.label, UNKNOWN)
            allowed[row, [numbers[each] for each in facts.strikes if each in numbers]] = 0
        # A machine is one more annotator, but an audit's own label would count the votes twice.
        is_machine = data.where("is_by_machine") & ~counts.any(1)
        is_machine[[row for row, each in data.facts.items() if each.source == CLUSTER]] = True
        rows = is_machine.nonzero().flatten()
        everybody = people.joined(rows, stated[rows], _MACHINE)
        found = consensus(graph, everybody, classes, data.groups, has_learnt(data))
        posterior = functional.normalize(found.posterior.clamp(min=1e-12) * allowed, p=1, eps=1e-30)
        is_ruled = data.where("edited", "shown") & (stated != UNKNOWN)
        posterior[is_ruled] = one_hot(stated[is_ruled], classes)
        is_top = (counts == counts.amax(1, keepdim=True)) & (counts > 0)
        given = posterior.where(is_top, -1).argmax(1).where(is_top.any(1), UNKNOWN)
        given = stated.where(is_ruled | (is_machine & (given == UNKNOWN)), given)
        is_tied = (is_top.sum(1) > 1) & ~is_ruled
        return cls(data, people, posterior, given, is_tied, found.predicted.argmax(1))

    def image_model(self) -> dict[str, float]:
        """How often it predicts people's top class, beside always naming the commonest."""
        truth = self.data.truth[is_known := self.data.truth != UNKNOWN]
        hits, count = int((self.predicted[is_known] == truth).sum()), max(len(truth), 1)
        commonest = int(truth.bincount(minlength=1).max())
        return {"images": len(truth), "agreement": hits / count, "commonest": commonest / count}

    def doubt(self) -> Tensor:
        """The probability that the given label is wrong; 0 where there is none."""
        is_other = torch.arange(self.posterior.shape[1]) != self.given[:, None]
        return (self.posterior * is_other).sum(1).clamp(max=1) * (self.given != UNKNOWN)

    def label(self) -> Tensor:
        """The consensus; UNKNOWN where a person has ruled out every class."""
        probability, label = self.posterior.max(1)
        return label.where(probability > 0, UNKNOWN)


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
