"""A batch in pieces has the loss and the gradients of the whole, in the memory of one piece."""

import copy
import datetime
import gc
import os
import random
import sys
import weakref

import pytest
import torch
import torch.distributed as dist
from parity.processes import run_together
from parity.tolerances import assert_same, assert_within, information_gradients, information_value
from torch import nn

import fuzzykernels as fk

in_pieces = fk.micro_batched_mutual_information_loss
# Checkpointing imports torch's compiler, and the kernels under it are tested in their own files.
pytestmark = pytest.mark.traces
SIZES = [9, 0, 1, 20]


def network(*middle, shape=(3, 7)):
    torch.manual_seed(0)
    last = nn.Linear(16, torch.Size(shape).numel())
    nn.init.normal_(last.weight)
    return nn.Sequential(nn.Linear(5, 16), *middle, nn.Tanh(), last, nn.Unflatten(1, shape))


def inputs(sizes=SIZES, device="cpu"):
    first, noise = torch.randn(2, sum(sizes), 5, generator=torch.Generator().manual_seed(1))
    views = first.to(device), (first + 0.3 * noise).to(device)
    return list(zip(*(view.split(sizes) for view in views), strict=True))


def each_input(model, pair):
    return model(pair[0]), model(pair[1])


def whole(model, pieces, views=each_input, **options):
    """One graph over all pieces, with the loss in float64."""
    x, y = (
        torch.cat(view) for view in zip(*(views(model, piece) for piece in pieces), strict=True)
    )
    return fk.mutual_information_loss(x.double(), y.double(), **options)


def results(model, loss):
    upstream = torch.arange(2, 2 + loss.numel()).view_as(loss).to(loss)
    return loss.detach(), torch.autograd.grad(loss, list(model.parameters()), upstream)


def in_float64(model, pieces, **options):
    model = copy.deepcopy(model).cpu().double()
    pieces = [[view.cpu().double() for view in piece] for piece in pieces]
    return results(model, whole(model, pieces, **options))


def assert_agree(actual, expected, marginal_weight=1.0):
    assert_within(actual[0], information_value(expected[0].cpu().double()))
    exact = [gradient.cpu().double() for gradient in expected[1]]
    bounds = information_gradients(exact, sum(SIZES), marginal_weight)
    for gradient, bound in zip(actual[1], bounds, strict=True):
        assert_within(gradient, bound)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((7,), {}),
        ((3, 7), {"marginal_weight": 1.5}),
        ((3, 7), {"reduction": "none"}),
        ((2, 7), {"reduction": "sum", "from_logits": False}),
        ((200,), {}),
    ],
)
def test_equals_the_whole_batch(target, shape, options):
    model, pieces = network(shape=shape).to(target.device), inputs(device=target.device)
    if "from_logits" in options:
        # Rows that do not sum to 1, so that pieces cannot be weighted by their lengths.
        model.append(nn.Sigmoid())
    loss = in_pieces(model, iter(pieces), backend=target.backend, **options)
    assert loss.dtype == torch.float32
    expected = in_float64(model, pieces, **options)
    assert_agree(results(model, loss), expected, options.get("marginal_weight", 1.0))


def test_float64_stays_float64():
    model, pieces = network().double(), [(x.double(), y.double()) for x, y in inputs()]
    actual = results(model, in_pieces(model, pieces, marginal_weight=torch.tensor(1.5)))
    expected = in_float64(model, pieces, marginal_weight=1.5)
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-13)


def test_the_mean_of_the_pieces_losses_is_another_loss():
    model, pieces = network(), inputs([2] * 15)
    mean = torch.stack([whole(model, [piece]) for piece in pieces]).mean()
    exact = in_pieces(model, pieces)
    assert abs(mean - exact) > 0.05
    wrong, right = (results(model, loss)[1][0] for loss in (mean, exact))
    assert (wrong - right).norm() > 0.3 * right.norm()


def test_no_rows_give_zero(target):
    model, pieces = network().to(target.device), inputs([0, 0], target.device)
    loss, gradients = results(model, in_pieces(model, pieces, backend=target.backend))
    assert not any(result.any() for result in (loss, *gradients))


def test_random_numbers_repeat_and_buffers_update_once(target):
    def views(model, piece):
        # The pieces stay on the CPU, and random numbers are drawn on both devices.
        images = (piece[0] + 0.1 * torch.randn_like(piece[0])).to(target.device)
        return model(images), model(images + 0.3 * torch.randn_like(images))

    def step(loss_of, **options):
        # Spectral norm reads the buffers that it updates.
        torch.manual_seed(0)
        normed = nn.utils.parametrizations.spectral_norm(nn.Linear(16, 16))
        model = network(nn.BatchNorm1d(16), nn.Dropout(), normed).to(target.device)
        loss = loss_of(model, inputs([9, 2, 19]), views=views, **options)
        return results(model, loss), model.state_dict(), torch.rand(3, device=target.device)

    actual, expected = step(in_pieces, backend=target.backend), step(whole)
    assert_agree(actual[0], expected[0])
    assert_same(actual[1:], expected[1:])


def test_autocast_sums_gradients_in_float32():
    model, pieces = network(), inputs([16])
    with torch.autocast("cpu"):
        once, often = in_pieces(model, pieces), in_pieces(model, pieces * 64)
    # A 64th of each gradient rounds alike, so only the sum over pieces could differ.
    assert_agree(results(model, often), results(model, once))


def test_a_scaler_and_another_term_share_the_backward_pass():
    def step(loss_of):
        model, pieces = network(nn.BatchNorm1d(16)), inputs([10, 20])
        optimiser, scaler = torch.optim.SGD(model.parameters()), torch.amp.GradScaler("cpu")
        loss = 0.01 * model(pieces[0][0]).square().mean() + 0.5 * loss_of(model, pieces)
        scaler.scale(loss).backward()
        scaler.unscale_(optimiser)
        return loss.detach(), [parameter.grad for parameter in model.parameters()]

    assert_agree(step(in_pieces), step(whole))


def test_one_piece_is_in_memory_at_a_time(target):
    model, storages, most = network().to(target.device), [], 0

    def alive():
        return sum(storage() is not None for storage in storages)

    def note(module, arguments, output):
        nonlocal most
        storages.append(weakref.ref(output.untyped_storage()))
        if alive() > 4 and target.name == "triton-interpreted":
            gc.collect()  # The interpreter leaves its arguments in reference cycles.
        most = max(most, alive())

    model[1].register_forward_hook(note)
    model[2].register_forward_hook(note)
    in_pieces(model, inputs([4] * 5, target.device), backend=target.backend).backward()
    # Two layers and two views, in each of two passes over five pieces.
    assert (len(storages), most) == (40, 4)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_evaluation_keeps_no_graph(mode):
    model = network(nn.BatchNorm1d(16)).eval()
    with mode():
        loss = in_pieces(model, inputs())
    assert not loss.requires_grad
    assert_within(loss, information_value(in_float64(model, inputs())[0]))


def test_random_numbers_that_do_not_repeat_are_refused():
    numbers = random.Random(0)
    loss = in_pieces(
        network(), inputs(), views=lambda model, p: (model(p[0]), model(p[1] + numbers.random()))
    )
    with pytest.raises(RuntimeError, match="other outputs in backward"):
        loss.backward()


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"model": torch.relu}, TypeError, "expected a torch.nn.Module"),
        ({"micro_batches": iter(())}, ValueError, "used up"),
        ({"micro_batches": torch.ones(4, 5)}, TypeError, "split"),
        ({"micro_batches": torch.ones(4, 5).split(2)}, TypeError, "inputs of two views"),
        ({"views": lambda model, pair: model(pair[0])}, TypeError, "expected two tensors"),
        ({"views": lambda model, pair: (model(pair[0]), pair[1])}, ValueError, "y has shape"),
        ({"views": lambda _, p: [torch.ones(1, 2 + len(p[0]))] * 2}, ValueError, "may differ"),
        ({"from_logits": False}, ValueError, "negative values"),
        ({"reduction": "max"}, ValueError, "reduction"),
        ({"marginal_weight": "1"}, TypeError, "marginal_weight"),
        ({"group": 0}, TypeError, "group"),
        ({"backend": "tpu"}, ValueError, "backend"),
    ],
)
def test_mistakes_are_named(change, error, message):
    with pytest.raises(error, match=message):
        in_pieces(**{"model": network(), "micro_batches": inputs()} | change)


def two_steps(pieces, loss_of, wrap=lambda model: model, **options):
    """DDP arranges its buckets anew after the first step. Frozen batch norm gives it buffers."""
    model = network(nn.BatchNorm1d(16)).eval()
    wrapped = wrap(model)
    for _ in range(2):
        model.zero_grad()
        loss = loss_of(wrapped, pieces, **options)
        loss.backward()
    return loss.detach(), [parameter.grad for parameter in model.parameters()]


@pytest.mark.spawns
def test_processes_with_unequal_numbers_of_pieces_train_as_one(tmp_path):
    run_together([__file__, str(rank), str(tmp_path)] for rank in range(2))
    for rank in range(2):
        for actual in torch.load(tmp_path / f"{rank}.pt"):
            assert_agree(actual, two_steps(inputs(), whole))


def main(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    store, timeout = dist.FileStore(f"{folder}/store", 2), datetime.timedelta(seconds=60)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=timeout)
    wrap, pieces = nn.parallel.DistributedDataParallel, inputs()
    shares = [(pieces[:1], pieces[1:]), (pieces, pieces[1:2])]
    saved = [two_steps(share[rank], in_pieces, wrap, group=dist.group.WORLD) for share in shares]
    with pytest.raises(ValueError, match="outermost"):
        in_pieces(nn.Sequential(wrap(network())), pieces)
    torch.save(saved, f"{folder}/{rank}.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
