"""Each row's most probable class, and its probability."""

import triton.language as tl
from torch import Tensor

from fuzzykernels.backends.interface import Call
from fuzzykernels.backends.triton.blocks import streaming
from fuzzykernels.backends.triton.blocks.labels import store_top_class, top_class
from fuzzykernels.backends.triton.blocks.softmax import load_scores
from fuzzykernels.backends.triton.blocks.tiles import WIDEST, item_of, tile_at
from fuzzykernels.backends.triton.launching import kernel, launch, plan_rows


@kernel("labels", "confidence", "batch", "images")
def top_class_rows(
    logits: tl.tensor,
    strides: tl.tuple,
    labels: tl.tensor,
    confidence: tl.tensor,
    batch: tl.int64,
    images: tl.int64,
    T: tl.constexpr,
) -> None:
    tile, entry, is_present = tile_at(tl.program_id(0).to(tl.int64), batch, images, T)
    if T.classes > WIDEST:
        found = streaming.normaliser(((logits,), (strides,), tile, is_present), 0, 1.0, -1, T)
        top = found[3], found[2]
    else:
        top = top_class(load_scores(logits, strides, tile, is_present, True, T), T)
    store_top_class(labels, confidence, item_of(tile, entry, T), is_present, top)


def top_classes_of_rows(call: Call, confidence: Tensor) -> None:
    plan, (strides,), *sizes = plan_rows(call, call.anchor)
    arguments = call.anchor, strides, call.labels, confidence, *sizes, plan.tiling
    launch(top_class_rows, confidence, plan.tiles, plan.options, *arguments)
