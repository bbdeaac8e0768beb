import copy
import io
import math
import pickle
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
from hypothesis import strategies as st
from parity import oracle, strategies
from parity.cases import DTYPES, LAYOUTS, Case, case_for, laid_out
from parity.losses import ENSEMBLE, assert_exact, differentiate
from parity.tolerances import Bounded, assert_near, assert_same, assert_within
from torch.utils.checkpoint import checkpoint

import fuzzykernels as fk

AVERAGES = ("probabilities", "logits")


def build(target, samples=4, classes=2, **options):
    return fk.TemporalEnsemble(samples, classes, backend=target.backend, **options).to(
        target.device
    )


def step(ensemble, probabilities, index):
    """One unlabelled batch."""
    device = ensemble.averages.device
    index = torch.tensor(index, device=device)
    logits = torch.tensor(probabilities, device=device).log()
    return ensemble(logits, index, torch.full_like(index, -1))


def snapshot(ensemble):
    return copy.deepcopy(ensemble.state_dict())


def follow(target, samples, rows, classes, momentum, average, dtype, layout, steps=4):
    """Train an ensemble beside the oracle's, comparing loss, gradient and state at every step."""
    ensemble = build(target, samples, classes, momentum=momentum, average=average)
    exact = oracle.Ensemble(samples, classes, momentum, average)
    random = torch.Generator().manual_seed(rows)
    for number in range(steps):
        recipe = {"rows": rows, "classes": classes, "dtype": dtype, "layouts": (layout,) * 4}
        case = case_for(ENSEMBLE, target, seed=number, **recipe)
        index = torch.randint(samples, case.labels.shape, generator=random)
        index = laid_out(index.to(target.device), layout)
        logits = case.views[0].cpu().double()
        results = differentiate(
            lambda view, index=index, case=case: ensemble(view, index, case.labels, 30.0),
            case.views,
        )
        read = Case(case.views, labels=case.labels, targets=exact.read(logits, index))
        assert_exact(ENSEMBLE, read, *results, weight=30.0)
        exact.update(logits, index)
        assert ensemble.counts.tolist() == exact.counts
        assert_within(ensemble.targets(), Bounded(exact.targets(), 2e-6), "targets")


def test_a_step_agrees_with_the_oracle(target):
    strategies.check_generated(ENSEMBLE, target, weight=strategies.weights(target))


def test_any_sampler_agrees_with_the_oracle(target):
    def agrees(settings):
        follow(target, *settings)

    settings = st.tuples(
        st.sampled_from([1, 5, 40]),
        st.sampled_from([1, 3, 17, 33]),
        st.sampled_from([2, 3, 10, 17, 70]),
        st.sampled_from([0.6, 0, 0.999, 1 - 1e-6]),
        st.sampled_from(AVERAGES),
        st.sampled_from(DTYPES),
        st.sampled_from(LAYOUTS),
    )
    strategies.for_all(target, agrees, settings=settings)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_is_refused_after_one_update(target, reentrant):
    ensemble, rows = build(target), target.tensor([0])
    logits = target.tensor([[0.0, 1.0]], requires_grad=True)

    def total():
        return checkpoint(
            lambda x: ensemble(x.tanh(), rows, rows).total, logits, use_reentrant=reentrant
        )

    with pytest.raises(RuntimeError, match="outside the checkpoint"):
        total().backward()
    assert ensemble.counts.tolist() == [1, 0, 0, 0]
    # Without updates, a repeated call does no harm.
    ensemble.eval()
    total().backward()
    assert_same(
        logits.grad, *torch.autograd.grad(ensemble(logits.tanh(), rows, rows).total, logits)
    )


@pytest.mark.parametrize("average", AVERAGES)
def test_duplicates_that_fall_to_different_threads(target, average):
    # GPU kernels find the duplicates of a long, narrow batch another way.
    for classes in (100, 3):
        follow(target, 500, 700, classes, 0.6, average, torch.float32, "contiguous", steps=3)


@pytest.mark.parametrize(
    ("average", "expected"), [("probabilities", [0.65, 0.35]), ("logits", [0.6951, 0.3049])]
)
def test_state_follows_the_sample_not_its_position(target, average, expected):
    ensemble = build(target, average=average)
    step(ensemble, [[0.9, 0.1], [0.2, 0.8]], [3, 0])
    step(ensemble, [[0.3, 0.7], [0.5, 0.5]], [1, 3])
    assert_near(ensemble.targets(), [[0.2, 0.8], [0.3, 0.7], [0.5, 0.5], expected], atol=5e-5)


@pytest.mark.parametrize("average", AVERAGES)
def test_targets_are_read_before_they_are_updated(target, average):
    ensemble = build(target, average=average)
    assert step(ensemble, [[0.9, 0.1]], [2]).unsupervised == 0
    assert_near(step(ensemble, [[0.5, 0.5]], [2]).unsupervised, 0.16)


def test_a_new_sample_counts_in_the_divisor(target):
    ensemble = build(target)
    step(ensemble, [[0.9, 0.1]], [2])
    assert_near(step(ensemble, [[0.5, 0.5], [0.99, 0.01]], [2, 0]).unsupervised, 0.08)


def test_duplicates_read_the_old_target_and_the_last_updates_it(target):
    ensemble = build(target)
    step(ensemble, [[0.9, 0.1]], [1])
    terms = step(ensemble, [[0.1, 0.9], [0.5, 0.5]], [1, 1])
    assert_near(terms.unsupervised, (0.64 + 0.16) / 2)
    assert_near(ensemble.targets()[1], [0.65, 0.35])
    assert ensemble.counts.tolist() == [0, 2, 0, 0]


@pytest.mark.parametrize("average", AVERAGES)
@pytest.mark.parametrize("bad", [[math.nan, 0.5], [0.5, math.inf], [0.0, 0.0]], ids=str)
def test_a_non_finite_row_updates_nothing(target, average, bad):
    ensemble = build(target, average=average)
    step(ensemble, [[0.9, 0.1]] * 3, [0, 1, 2])
    before = snapshot(ensemble)
    # Alone, last of its duplicates, first of them, and new.
    terms = step(ensemble, [bad, [0.5, 0.5], bad, bad, [0.9, 0.1], bad], [0, 1, 1, 2, 2, 3])
    assert terms.total.isnan()
    assert ensemble.counts.tolist() == [1, 1, 2, 0]
    assert_same(ensemble.averages[[0, 1, 3]], before["averages"][[0, 1, 3]])
    assert step(ensemble, [[0.5, 0.5]] * 4, [0, 1, 2, 3]).total.isfinite()


@pytest.mark.parametrize(("average", "count"), [("probabilities", 1), ("logits", 0)])
def test_a_masked_class_is_stored_only_as_a_probability(target, average, count):
    ensemble = build(target, average=average)
    assert step(ensemble, [[1.0, 0.0]], [0]).total == 0
    assert ensemble.counts[0] == count
    assert ensemble.averages.isfinite().all()


def test_eval_updates_nothing_and_no_grad_does(target):
    ensemble = build(target)
    with torch.no_grad():
        step(ensemble, [[0.9, 0.1]], [0])
    before = snapshot(ensemble)
    assert_near(step(ensemble.eval(), [[0.5, 0.5]], [0]).unsupervised, 0.16)
    assert_same(ensemble.state_dict(), before)


def test_a_later_step_does_not_change_an_earlier_gradient(target):
    def gradient(later_steps):
        ensemble, logits = build(target), target.tensor([[0.0, 0.0]], requires_grad=True)
        step(ensemble, [[0.9, 0.1]], [0])
        total = ensemble(logits, target.tensor([0]), target.tensor([-1])).total
        for _ in range(later_steps):
            step(ensemble, [[0.1, 0.9]], [0])
        assert not ensemble.averages.requires_grad
        return torch.autograd.grad(total, logits)[0]

    assert_near(gradient(0), [[-0.2, 0.2]])
    assert_same(gradient(2), gradient(0))


def test_autograd_learns_that_the_state_changed(target):
    ensemble, scale = build(target), target.tensor(1.0, requires_grad=True)
    uses_state = (ensemble.averages * scale).sum()
    step(ensemble, [[0.9, 0.1]], [0])
    with pytest.raises(RuntimeError, match="inplace"):
        uses_state.backward()


def test_works_in_inference_mode(target):
    with torch.inference_mode():
        ensemble = build(target)
        step(ensemble, [[0.9, 0.1]], [0])
        assert_near(step(ensemble, [[0.5, 0.5]], [0]).unsupervised, 0.16)


@pytest.mark.parametrize("cast", ["half", "bfloat16", "double"])
def test_state_stays_float32(target, cast):
    ensemble = build(target)
    step(ensemble, [[0.9, 0.1]], [0])
    before = snapshot(ensemble)
    getattr(torch.nn.Sequential(ensemble), cast)()
    assert_same(ensemble.state_dict(), before)
    assert_near(step(ensemble, [[0.5, 0.5]], [0]).unsupervised, 0.16)


def test_targets_are_uniform_at_first_and_a_copy(target):
    ensemble = build(target, classes=4)
    ensemble.targets().fill_(7)
    assert_near(ensemble.targets(), [[0.25] * 4] * 4)
    assert not ensemble.averages.any()


@pytest.mark.parametrize("average", AVERAGES)
def test_a_saved_ensemble_continues_with_the_same_bits(target, average):
    first, second, file = (
        build(target, average=average),
        build(target, average=average),
        io.BytesIO(),
    )
    step(first, [[0.9, 0.1], [0.4, 0.6]], [0, 2])
    torch.save(first.state_dict(), file)
    second.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    batch = [[0.5, 0.5], [0.3, 0.7]], [2, 1]
    assert_same(step(second, *batch), step(first, *batch))
    assert_same(second.state_dict(), first.state_dict())


def format_1(averages=((0.9, 0.1), (0.0, 0.0), (0.65, 0.35)), of_logits=False):
    """As release 0.1 wrote it. Never edit this: users hold such files."""
    return {
        "averages": torch.tensor(averages, dtype=torch.float32),
        "counts": torch.tensor([1, 0, 2], dtype=torch.int64),
        "format": torch.tensor(1),
        "of_logits": torch.tensor(of_logits),
    }


def test_loads_format_1(target):
    ensemble = build(target, samples=3)
    ensemble.load_state_dict(format_1())
    assert_near(ensemble.targets(), [[0.9, 0.1], [0.5, 0.5], [0.65, 0.35]])
    step(ensemble, [[0.5, 0.5], [0.2, 0.8], [0.16, 0.84]], [0, 1, 2])
    assert_near(ensemble.targets(), [[0.65, 0.35], [0.2, 0.8], [0.4, 0.6]])


def test_loads_format_1_of_logits(target):
    ensemble = build(target, samples=3, average="logits")
    ensemble.load_state_dict(format_1(((2.1972246, 0.0), (0.0, 0.0), (-1.0, 0.3862944)), True))
    assert_near(ensemble.targets(), [[0.9, 0.1], [0.5, 0.5], [0.2, 0.8]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": torch.tensor(2)}, "upgrade"),
        ({"of_logits": torch.tensor(True)}, "average='logits'"),
        ({"averages": torch.ones(3, 5)}, "size mismatch"),
        ({"counts": torch.ones(4, dtype=torch.int64)}, "size mismatch"),
    ],
)
def test_a_state_that_does_not_fit_is_refused_whole(change, message):
    ensemble = fk.TemporalEnsemble(3, 2)
    before = snapshot(ensemble)
    with pytest.raises((ValueError, RuntimeError), match=message):
        ensemble.load_state_dict(format_1() | change)
    assert_same(ensemble.state_dict(), before)


@pytest.mark.parametrize(
    ("name", "value"),
    [("index", 4), ("index", -1), ("index", 2**32), ("index", -(2**63)), ("labels", 2)],
)
def test_a_row_out_of_range_updates_nothing(target, name, value):
    ensemble = build(target)
    step(ensemble, [[0.9, 0.1]], [0])
    before = snapshot(ensemble)
    arguments = {"index": target.tensor([1, 0]), "labels": target.tensor([0, 1])}
    arguments[name][1] = value
    logits = target.tensor([[0.0, 0.0], [1.0, 0.0]])
    if target.checks_values:
        with pytest.raises(ValueError, match=rf"\b{name}\b"):
            ensemble(logits, **arguments)
    else:
        assert ensemble(logits, **arguments).total.isnan()
        before["averages"][1], before["counts"][1] = 0.5, 1
    assert_same(ensemble.state_dict(), before)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("logits", torch.zeros(2, 3)),
        ("logits", torch.zeros(2, 1, 2)),
        ("logits", torch.zeros(2, 2, dtype=torch.int64)),
        ("logits", torch.zeros(2, 2, device="meta")),
        ("index", torch.tensor([0])),
        ("index", torch.tensor([0.0, 1.0])),
        ("index", torch.tensor([True, False])),
        ("index", [0, 1]),
        ("labels", torch.tensor([[0], [1]])),
        ("labels", None),
        ("weight", torch.ones(2)),
        ("weight", "1"),
    ],
)
def test_a_refused_call_leaves_the_state_alone(target, name, value):
    ensemble = build(target)
    step(ensemble, [[0.9, 0.1]], [0])
    before = snapshot(ensemble)
    if isinstance(value, torch.Tensor) and not value.is_meta:
        value = value.to(target.device)
    rows = target.tensor([0, 1])
    arguments = {"logits": torch.zeros(2, 2, device=target.device), "index": rows, "labels": rows}
    with pytest.raises((TypeError, ValueError), match=rf"\b{name}\b"):
        ensemble(**arguments | {name: value})
    assert_same(ensemble.state_dict(), before)


@pytest.mark.parametrize(
    ("name", "replace"),
    [
        ("averages", lambda state: state[:2]),
        ("averages", lambda state: state.half()),
        ("averages", lambda state: state[:1].expand_as(state)),
        ("counts", lambda state: state.int()),
        ("counts", lambda state: state[:2]),
    ],
)
def test_replaced_state_is_refused_before_a_kernel_writes_to_it(target, name, replace):
    ensemble = build(target)
    setattr(ensemble, name, replace(getattr(ensemble, name)))
    with pytest.raises(ValueError, match=name):
        step(ensemble, [[0.9, 0.1]], [3])


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("samples", 0, ValueError),
        ("samples", 2.5, TypeError),
        ("classes", 1, ValueError),
        ("momentum", 1.0, ValueError),
        ("momentum", math.nan, ValueError),
        ("average", "mean", ValueError),
        ("group", "all", ValueError),
        ("backend", "gpu", ValueError),
    ],
)
def test_bad_settings(name, value, error):
    with pytest.raises(error, match=rf"\b{name}\b"):
        fk.TemporalEnsemble(**{"samples": 4, "classes": 2, name: value})


def test_under_torch_func_an_update_is_refused_with_its_cure():
    ensemble, logits, rows = fk.TemporalEnsemble(4, 2), torch.randn(2, 2), torch.arange(2)
    gradient = torch.func.grad(lambda x: ensemble(x, rows, rows).total)
    with pytest.raises(RuntimeError, match=r"torch\.func.*eval\(\)"):
        gradient(logits)
    assert not ensemble.counts.any()
    ensemble(-logits, rows, rows)
    ensemble.eval()
    total = ensemble(logits.requires_grad_(), rows, rows).total
    torch.testing.assert_close(gradient(logits), *torch.autograd.grad(total, logits))


@pytest.mark.parametrize("average", AVERAGES)
def test_rows_too_long_for_a_gpus_registers(target, average):
    follow(target, 3, 4, 4100, 0.6, average, torch.float32, "contiguous", steps=3)


def test_a_pickled_ensemble_has_a_state_of_its_own():
    ensemble = fk.TemporalEnsemble(4, 2).share_memory()
    twin = pickle.loads(ForkingPickler.dumps(ensemble))
    step(twin, [[0.9, 0.1]], [0])
    assert (ensemble.counts.sum(), twin.counts.sum(), list(twin.buffers())) == (0, 1, [])
