"""Where each label came from, which a label file hands on from one round to the next."""

from typing import NamedTuple

PEOPLE, CLUSTER, MODEL, NONE = "votes", "cluster", "model", "none"
SOURCES = (PEOPLE, CLUSTER, MODEL, NONE)


class Provenance(NamedTuple):
    """Of one image. The fields are also columns of the label files that this project writes."""

    source: str = PEOPLE
    shown: str = ""  # "yes" if a reviewer saw the image as its cluster's label was given
    object_id: str = ""
    exported_status: str = ""  # as EcoTaxa had it
    exported_label: str = ""
    people_voted: str = ""  # a JSON object of counts, where the label does not say it all

    @property
    def is_by_machine(self) -> bool:
        """Whether the label came from a cluster or a model."""
        return self.source in (CLUSTER, MODEL)
