"""Which clusters are alike, and where each lies on the map."""

import numpy as np
from sklearn.manifold import TSNE
from sklearn.preprocessing import minmax_scale, normalize

_SIMILAR = 3
_FEWEST_FOR_A_LAYOUT = 4


def arrange(directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From each cluster's weights in its head: its most alike others, and a place in 0 to 1."""
    points, count = normalize(directions - directions.mean(0)), len(directions)
    alike = points @ points.T
    np.fill_diagonal(alike, -np.inf)
    similar = np.argsort(-alike, axis=1, kind="stable")[:, : min(_SIMILAR, count - 1)]
    if count < _FEWEST_FOR_A_LAYOUT or points.shape[1] < 2 or not points.any():
        return similar, np.stack([(np.arange(count) + 0.5) / count, np.full(count, 0.5)], 1)
    layout = TSNE(perplexity=min(15, (count - 1) / 3), max_iter=400, random_state=0)
    return similar, minmax_scale(layout.fit_transform(points))
