"""One recipe, measured in this package's trainer and in the plain one."""

from typing import Any

import torch

from fuzzykernels.bench import timing
from fuzzykernels.bench.training.plain import PlainTrainer
from fuzzykernels.bench.training.recipes import RECIPES, Trainer
from fuzzykernels.bench.training.split import shares
from fuzzykernels.train.precision import ieee_float32
from fuzzykernels.train.seeds import seeded

OURS, PLAIN = "fuzzykernels", "plain"


def compare_steps(name: str, device: torch.device, quick: bool) -> dict[str, Any]:
    """Time both trainers in turn, and then split each one's step into its parts."""
    recipe = RECIPES[name]
    with torch.enable_grad(), seeded(device, "benchmark"), ieee_float32(device):
        ours = Trainer.of(recipe, device, quick)
        preparing = timing.burst(lambda: ours.start(recipe.phase), 1, device)
        is_frozen = ours.epoch.phase.frozen
        plain = PlainTrainer(ours, 1 if is_frozen or quick else 5)
        trainers = {OURS: ours.train, PLAIN: plain.train}
        steps = {name: train() for name, train in trainers.items()}  # These allocate and record.
        timings = timing.interleaved(trainers, device, 0 if quick else 10, 3 if quick else 5)
        ours.stop_replaying()
        parts = {
            OURS: shares(ours.train, ours.state.network, ours.state.optimiser, device),
            PLAIN: shares(plain.train, plain.network, plain.optimiser, device),
        }
    cached = 1e6 * preparing / len(ours.images.store) if is_frozen else 0.0
    return {
        "recipe": name,
        "precision": ours.state.method.settings.precision,
        "caching_us_per_image": round(cached, 1),
        "contenders": {
            name: {
                **timing.Timing(*(each / steps[name] for each in timings[name])).stored(),
                "shares": {part: round(share, 4) for part, share in parts[name].items()},
            }
            for name in trainers
        },
    }
