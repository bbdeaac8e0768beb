"""What autograd keeps between the passes, when something else gets at it."""

import dataclasses

import pytest
import torch
from parity import losses
from parity.cases import case_for, laid_out
from parity.losses import assert_exact, differentiate, each

SAVING = [loss for loss in losses.ALL if loss is not losses.EMA]


@each(SAVING)
@pytest.mark.parametrize(
    "change",
    [lambda tensor: tensor[:1].clone(), lambda tensor: tensor.to(torch.float16)],
    ids=["rows", "type"],
)
def test_replaced_data_is_refused(target, loss, change):
    if not target.fused:
        pytest.skip("the reference's saved tensors are torch's own affair")
    original = case_for(loss, target)
    for position in range(len(original.views) + 3):
        case = original.map(torch.clone)
        victim = (*case.views, case.mask, case.labels, case.targets)[position]
        # Outside the fast path, an alias of the targets is saved, which keeps their memory.
        is_alias = loss is losses.ENSEMBLE or target.backend == "triton"
        if victim is None or (victim is case.targets and is_alias):
            continue
        outputs = loss.bind(case, target.backend)(*[view.requires_grad_() for view in case.views])
        victim.data = change(victim.detach())
        # Every output has a gradient, so that none from the forward pass can serve.
        slopes = losses.upstream_for(outputs)
        if target.backend == "cpu" and len(outputs) == 1:
            slopes = [torch.zeros_like(slope) for slope in slopes]
        with pytest.raises(RuntimeError, match=r"leave its \.data alone"):
            torch.autograd.backward(outputs, slopes)


@each()
@pytest.mark.parametrize("classes", [7, 200])
@pytest.mark.parametrize("layout", ["sliced", "transposed"])
def test_a_hook_may_return_other_strides(target, loss, classes, layout):
    case = case_for(loss, target, classes=classes)

    def unpack(tensor):
        return laid_out(tensor, layout) if tensor.dim() else tensor

    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, unpack):
        results = differentiate(loss.bind(case, target.backend), case.views)
    assert_exact(loss, case, *results)


@each(SAVING)
def test_constants_made_under_inference_mode(target, loss):
    case = case_for(loss, target)
    with torch.inference_mode():
        constants = case.map(torch.clone)
    losses.check(loss, dataclasses.replace(constants, views=case.views), target)


def test_a_view_made_under_inference_mode(target):
    case = case_for(losses.INVERSE, target)
    _, (expected, _) = losses.run(losses.INVERSE, case, target)
    with torch.inference_mode():
        q = case.views[1].clone()
    call = losses.INVERSE.bind(case, target.backend)
    _, (gradient,) = differentiate(lambda p: call(p, q), case.views[:1])
    torch.testing.assert_close(gradient, expected)


@each()
@pytest.mark.parametrize("batching", ["is_grads_batched", "vmap"])
def test_batched_gradients_are_right_or_name_the_reference(target, loss, batching):
    case = case_for(loss, target)
    views = [view.requires_grad_() for view in case.views]
    output = loss.bind(case, target.backend)(*views)[0]
    slopes = torch.stack([torch.full_like(output, value) for value in (1.0, -2.0)])

    def gradient(slope, **options):
        return torch.autograd.grad(output, views[0], slope, retain_graph=True, **options)[0]

    def batched():
        return (
            torch.vmap(gradient)(slopes)
            if batching == "vmap"
            else gradient(slopes, is_grads_batched=True)
        )

    if target.fused:
        with pytest.raises(RuntimeError, match='backend="reference"'):
            batched()
    else:
        torch.testing.assert_close(batched(), torch.stack([gradient(slope) for slope in slopes]))
