"""Features of four classes, and the votes of simulated annotators."""

from types import SimpleNamespace

import numpy as np

from fuzzykernels.tables import write_csv

CLASSES = ["ant", "bee", "=cod", "dace"]
CARELESSNESS = {"careful": 0.0, "steady": 0.05, "<b>careless": 0.7}


def simulate(folder, images=360, voters=CARELESSNESS):
    """Everybody takes a fifth of the bees for ants. The last tenth of the images has no vote."""
    random, truth = np.random.RandomState(0), np.arange(images) % 4
    np.save(folder / "x.npy", 4 * np.eye(12)[truth] + random.randn(images, 12))
    votes = []
    for image in range(images * 9 // 10):
        for name in random.permutation(list(voters))[: random.randint(1, 4)]:
            label = 0 if truth[image] == 1 and random.rand() < 0.2 else truth[image]
            label = random.randint(4) if random.rand() < voters[name] else label
            votes.append((image, name, CLASSES[label]))
    write_csv(folder / "votes.csv", ["image", "annotator", "label"], votes)
    names = [CLASSES[each] for each in truth]
    return SimpleNamespace(
        data=folder / "x.npy", file=folder / "votes.csv", votes=votes, truth=names
    )
