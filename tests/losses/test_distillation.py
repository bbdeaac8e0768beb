import math
from dataclasses import replace

import pytest
import torch
from hypothesis import strategies as st
from parity import strategies
from parity.cases import DTYPES, LAYOUTS
from parity.distillation import Heads, assert_exact, bind, check
from parity.losses import differentiate
from parity.targets import select
from parity.tolerances import assert_same

import fuzzykernels as fk
from fuzzykernels.bench.timing import peak_bytes
from fuzzykernels.losses import distillation

REFERENCE = select("reference")[0]
each_pairing = pytest.mark.parametrize("pairs", [None, 3, 30], ids=["rows", "few pairs", "many"])


@pytest.fixture(autouse=True)
def _pieces_of_four_rows(monkeypatch):
    monkeypatch.setattr(distillation, "_ROWS", 4)
    monkeypatch.setattr(distillation, "_GPU_LOGITS", 0)


def test_agrees_with_the_oracle(target):
    def agrees(heads, options):
        check(heads, target, **options)

    heads = st.builds(
        Heads,
        rows=st.sampled_from([9, 1, 4, 0]),
        classes=st.sampled_from([40] if target.fixed_shape else [40, 2, 7, 193, 300]),
        pairs=st.sampled_from([None, 30, 3, 0]),
        dtype=st.sampled_from((torch.float32, *DTYPES)),
        layout=st.sampled_from(LAYOUTS[:5]),
        extras=st.sets(st.sampled_from(Heads.extras)).map(sorted).map(tuple),
        seed=st.integers(0, 255),
    )
    options = {
        "reduction": strategies.reductions,
        "student_temperature": strategies.weights(target, (0.1, 1, 0.5)),
        "teacher_temperature": strategies.weights(target, (0.04, 1.0)),
    }
    strategies.for_all(
        target,
        agrees,
        heads=heads,
        options=st.fixed_dictionaries(options),
    )


@pytest.mark.parametrize("pairs", [None, 5])
def test_rows_longer_than_registers_hold(target, pairs):
    check(Heads(rows=2, classes=4100, pairs=pairs), target)


@each_pairing
def test_float64_is_exact(pairs):
    layers, options = Heads(pairs=pairs, dtype=torch.float64).build(REFERENCE)
    call = bind(layers, replace(REFERENCE, backend="auto"), **options)
    assert_exact(layers, differentiate(call, layers[:2]), **options)
    assert torch.autograd.gradcheck(lambda f: call(f, layers[1]), layers[0].requires_grad_())


@each_pairing
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(target, pairs, dtype):
    cast = torch.autocast(target.device, dtype)
    (loss,), _ = check(Heads(pairs=pairs), target, cast, dtype)
    assert loss != check(Heads(pairs=pairs), target)[0][0]


def test_the_weights_gradient_adds_up_in_float32(target):
    """Equal pieces would stop adding to a bfloat16 sum at 256 times their size."""
    if target.backend != "cpu":
        pytest.skip("the backends share the sum, and a GPU's stand-ins are slow")
    layers, _ = Heads(rows=1).build(target)
    many = [layers[0].expand(4000, -1), layers[1], layers[2].expand(4000, -1), layers[3]]
    one, total = (
        differentiate(torch.autocast("cpu")(bind(each, target, reduction="sum")), each[:2])[1][1]
        for each in (layers, many)
    )
    torch.testing.assert_close(total, 4000 * one, rtol=1e-3, atol=0)


def test_float16_gradients_wait_for_their_scale(target):
    layers, _ = Heads(dtype=torch.float16).build(target)
    options = {"sample_weight": torch.full((9,), 1e-9, device=target.device), "reduction": "sum"}
    scaled = lambda outputs: [target.tensor(2.0**30)]  # noqa: E731
    results = differentiate(bind(layers, target, **options), layers[:2], scaled)
    assert_exact(layers, results, scaled, **options)


@each_pairing
@pytest.mark.parametrize("learner", [0, 1])
def test_a_frozen_side_a_second_backward_and_a_moving_center(target, pairs, learner):
    expected = check(Heads(pairs=pairs), target)[0]
    layers, options = Heads(pairs=pairs).build(target)
    both = differentiate(
        bind(layers, target, **options), layers[:2], lambda _: [target.tensor(1.0)]
    )
    for constant in (*layers[2:], options["center"]):
        constant.requires_grad_()
    (loss,) = bind(layers, target, **options)(*[
        each.requires_grad_(n == learner) for n, each in enumerate(layers[:2])
    ])  # fmt: skip
    options["center"].data.add_(torch.arange(40, device=target.device))
    loss.backward(retain_graph=True)
    loss.backward()
    assert_same([loss], expected)
    torch.testing.assert_close(layers[learner].grad, 2 * both[1][learner])
    assert [each.grad for each in (*layers[2:], options["center"])] == [None] * 3


def test_more_rows_take_no_more_memory(target):
    if target.backend != "cpu":
        pytest.skip("the backends share their pieces")

    def beyond_gradients(rows):
        layers, _ = Heads(rows, 20_000).build(target)
        peak = peak_bytes(lambda: differentiate(bind(layers, target), layers[:2]), layers[0].device)
        return peak - layers[0].nbytes - layers[1].nbytes

    assert beyond_gradients(80) < 1.01 * beyond_gradients(8) < 80 * 20_000 * 4 / 4


def test_a_pair_out_of_range_is_nan_where_it_cannot_be_read(target, monkeypatch):
    monkeypatch.setattr(distillation, "is_free_to_read", lambda _: False)
    layers, options = Heads(pairs=30).build(target)
    options["pairs"][4, 1], options["pairs"][7, 0] = 5, -1
    (losses,) = bind(layers, target, reduction="none", **options)(*layers[:2])
    assert losses.isnan().nonzero().flatten().tolist() == [4, 7]


(F, W, G, V), _ = Heads().build(REFERENCE)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"student": F[None]}, r"student has shape .* expected \(rows, dim\)"),
        ({"student": None}, "student is a NoneType"),
        ({"student_weight": torch.nn.Linear(6, 40)}, "student_weight is a Linear"),
        ({"student_weight": W.T}, r"student_weight has shape \(6, 40\)"),
        ({"teacher_weight": V[1:]}, r"teacher_weight has shape .* expected \(40, 5\)"),
        ({"student_weight": W[:1], "teacher_weight": V[:1]}, "expected 2 to"),
        ({"teacher": G.half()}, "cast them to one type"),
        ({"teacher": G.to("meta")}, "move them to one device"),
        ({"teacher": G[1:]}, "pass pairs="),
        ({"center": torch.zeros(5)}, r"center has shape .* expected \(40,\)"),
        ({"pairs": torch.zeros(2, 3, dtype=torch.int64)}, r"expected \(n, 2\)"),
        ({"pairs": torch.zeros(3, 2)}, "expected integers"),
        ({"pairs": torch.tensor([[0, 0], [8, 9]])}, r"pairs holds \[8, 9\]"),
        ({"pairs": torch.tensor([[-1, 0]])}, r"pairs holds \[-1, 0\]"),
        ({"sample_weight": torch.ones(8)}, r"expected \(9,\), for each pair"),
        ({"sample_weight": -torch.ones(9)}, "sample_weight has negative values"),
        ({"student_temperature": 0}, "student_temperature is 0"),
        ({"teacher_temperature": torch.tensor(math.nan)}, "teacher_temperature is nan"),
        ({"reduction": "avg"}, "reduction"),
        ({"group": "all"}, "group"),
    ],
)
def test_bad_input(changes, message):
    given = {"student": F, "student_weight": W, "teacher": G, "teacher_weight": V}
    with pytest.raises((TypeError, ValueError), match=message):
        fk.linear_distillation_loss(**given | changes)


def test_its_module_takes_a_center_as_dino_keeps_it():
    center, settings = torch.randn(1, 40), {"teacher_temperature": 0.07}
    expected = fk.linear_distillation_loss(F, W, G, V, center=center[0], **settings)
    assert_same(fk.nn.LinearDistillationLoss(**settings)(F, W, G, V, center), expected)


@pytest.mark.traces
@pytest.mark.parametrize(("pairs", "reduction"), [(None, "mean"), (30, "none")])
def test_compiles_as_one_graph(target, pairs, reduction):
    def compiled(call):
        return torch.compile(call, fullgraph=True, backend="aot_eager")

    check(Heads(pairs=pairs), target, compiled, reduction=reduction)
    torch.compiler.reset()
