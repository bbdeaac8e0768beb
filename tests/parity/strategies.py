"""Hypothesis strategies, and a runner that gives each target the examples it has time for."""

from dataclasses import replace

import torch
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from parity.cases import DTYPES, KINDS, LAYOUTS, Recipe
from parity.losses import check

# Around the widths of vectors and tiles, where remainders are handled.
_EDGES = (2, 3, 4, 5, 7, 8, 9, 10, 15, 16, 17, 31, 32, 33, 60, 63, 64, 65, 70, 127, 129)

reductions = st.sampled_from(["mean", "sum", "none"])


def recipes(kinds=tuple(KINDS)):
    return st.builds(
        Recipe,
        rows=st.sampled_from((1, 0, *_EDGES)),
        heads=st.sampled_from([None, 1, 2, 5]),
        classes=st.sampled_from(_EDGES),
        dtype=st.sampled_from((torch.float32, *DTYPES)),
        kind=st.sampled_from(kinds),
        layouts=st.tuples(*[st.sampled_from(("contiguous",) * 3 + LAYOUTS)] * 4),
        counted=st.sampled_from([None, 0.7, 0.7, 0.2, 1.0, 0.0]),
        from_logits=st.sampled_from([True, True, False]),
        seed=st.integers(0, 255),
    )


def weights(target, values=(1.0, 0.0, 0.25, 30.0, -2.0, 3)):
    """A number, or the same as a 0-d tensor."""
    numbers = st.sampled_from(values)
    return numbers | numbers.map(target.tensor)


def _with_fixed_shape(recipe):
    dtype = torch.bfloat16 if recipe.dtype == torch.float16 else recipe.dtype
    return replace(recipe, heads=Recipe.heads, classes=Recipe.classes, dtype=dtype)


def for_all(target, test, **strategies):
    """Run ``test`` on seeded examples."""
    if target.fixed_shape and "recipe" in strategies:
        strategies["recipe"] = strategies["recipe"].map(_with_fixed_shape)
    configured = settings(
        max_examples=target.examples,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        phases=[Phase.generate, Phase.shrink],
        suppress_health_check=list(HealthCheck),
    )
    seed(0)(configured(given(**strategies)(test)))()


def check_generated(loss, target, kinds=tuple(KINDS), **options):
    """Compare a loss with the oracle over recipes, and over strategies for its options."""

    def agrees(recipe, options):
        check(loss, recipe.build(loss, target), target, **options)

    for_all(target, agrees, recipe=recipes(kinds), options=st.fixed_dictionaries(options))
