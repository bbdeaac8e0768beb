"""A large result reuses memory only when nothing can still read it."""

import pytest
import torch

import fuzzykernels as fk
from fuzzykernels.backends import pool

LIKE = torch.empty(pool.SMALLEST // 4)


@pytest.fixture(autouse=True)
def _empty_pool():
    pool.clear()


def test_a_dropped_result_is_reused():
    first = pool.contiguous_like(LIKE).fill_(7)
    del first
    assert (pool.contiguous_like(LIKE) == 7).all()
    assert len(pool._blocks) == 1


@pytest.mark.parametrize(
    "hold",
    [
        lambda tensor: tensor,
        lambda tensor: tensor[5:9],
        torch.Tensor.detach,
        torch.Tensor.numpy,
        torch.Tensor.untyped_storage,
        torch.utils.dlpack.to_dlpack,
        lambda tensor: torch.ones(1, requires_grad=True) * tensor,
    ],
    ids=["itself", "a view", "detached", "numpy", "its storage", "dlpack", "saved for backward"],
)
def test_memory_that_something_holds_is_left_alone(hold):
    first = pool.contiguous_like(LIKE)
    address, held = first.data_ptr(), hold(first)
    del first
    assert pool.contiguous_like(LIKE).data_ptr() != address
    assert held is not None


def test_memory_shared_with_other_processes_is_never_reused():
    pool.contiguous_like(LIKE).share_memory_()
    assert not pool.contiguous_like(LIKE).is_shared()


def test_changing_shapes_and_held_results_do_not_pile_up():
    for extra in range(20):
        pool.contiguous_like(torch.empty(len(LIKE) + extra))
    assert len(pool._blocks) == 1
    held = [pool.contiguous_like(LIKE) for _ in range(20)]
    assert len(pool._blocks) == pool.MOST_BLOCKS
    assert len({each.data_ptr() for each in held}) == 20


def test_an_earlier_gradient_keeps_its_values():
    student, teacher = torch.randn(2, 4096, 100)
    student.requires_grad_()
    (first,) = torch.autograd.grad(fk.consistency_loss(student, teacher), student)
    before = first.clone()
    fk.consistency_loss(student, -teacher).backward()
    assert torch.equal(first, before)
    assert not torch.equal(student.grad, before)
