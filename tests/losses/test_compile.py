"""torch.compile, and the registered operators that it goes through."""

import pytest
import torch
from parity import distillation, losses, upsampling
from parity.cases import case_for
from parity.losses import assert_exact, differentiate, each
from parity.tolerances import assert_near
from torch.utils._python_dispatch import TorchDispatchMode

import fuzzykernels as fk

pytestmark = pytest.mark.traces


@pytest.fixture(autouse=True)
def _forget_graphs():
    yield
    torch.compiler.reset()


def compiled(function, backend="aot_eager", **options):
    return torch.compile(function, fullgraph=True, backend=backend, **options)


@each()
def test_compiles_as_one_graph(target, loss):
    case = case_for(loss, target)
    results = differentiate(compiled(loss.bind(case, target.backend)), case.views)
    assert_exact(loss, case, *results)


@pytest.mark.parametrize(
    ("loss", "recipe", "options"),
    [
        (losses.INVERSE, {"from_logits": False, "heads": None}, {"reduction": "none"}),
        (losses.INFORMATION, {"classes": 200}, {"reduction": "none", "marginal_weight": 1.5}),
        (losses.CLASSIFICATION, {"dtype": torch.bfloat16, "layouts": ("sliced",) * 4}, {}),
    ],
)
def test_compiles_with_other_options(target, loss, recipe, options):
    case = case_for(loss, target, **recipe)
    results = differentiate(compiled(loss.bind(case, target.backend, **options)), case.views)
    assert_exact(loss, case, *results, **options)


def test_batch_size_and_weight_change_without_recompiling(target):
    def total(anchor, positive, negative, weight):
        return fk.overclustering_loss(
            anchor, positive, negative, supervised_weight=weight, backend=target.backend
        )

    function = compiled(total, dynamic=True)
    for number, rows in enumerate((19, 26, 40)):
        case = case_for(losses.OVERCLUSTERING, target, rows=rows, counted=None)
        weight = target.tensor(0.5 * number)
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            results = differentiate(lambda *views, w=weight: function(*views, w), case.views)
        assert_exact(losses.OVERCLUSTERING, case, *results, supervised_weight=weight)


@pytest.mark.parametrize("as_tensors", [False, True], ids=["floats", "tensors"])
def test_a_schedule_of_threshold_and_temperatures_compiles_twice_at_most(target, as_tensors):
    case = case_for(losses.KL, target)

    def loss(student, teacher, threshold, temperature, student_temperature):
        numbers = {"temperature": temperature, "student_temperature": student_temperature}
        options = {"kind": "kl", "mask": case.mask, "backend": target.backend}
        return [fk.consistency_loss(student, teacher, threshold=threshold, **numbers, **options)]

    function = compiled(loss, "inductor" if target.backend == "cpu" else "aot_eager")
    for step in range(11):
        numbers = {
            "threshold": 0.3 + step / 20,
            "temperature": 0.5 + step / 8,
            "student_temperature": 2.25 - step / 8,
        }
        given = [target.tensor(each) if as_tensors else each for each in numbers.values()]
        with torch.compiler.set_stance("fail_on_recompile" if step > 1 else "default"):
            results = differentiate(
                lambda *views, given=given: function(*views, *given), case.views
            )
        assert_exact(losses.KL, case, *results, **numbers)


def test_inductor(target):
    if not target.fused:
        pytest.skip("compiling the reference takes half a minute and tests torch")
    case = case_for(losses.OVERCLUSTERING, target, layouts=("transposed",) * 4)
    function = compiled(losses.OVERCLUSTERING.bind(case, target.backend), "inductor")
    assert_exact(losses.OVERCLUSTERING, case, *differentiate(function, case.views))


def test_a_compiled_ensemble_reads_and_then_updates(target):
    ensemble = fk.TemporalEnsemble(3, 2, backend=target.backend).to(target.device)
    function = compiled(ensemble, "inductor" if target.fused else "aot_eager")
    for probabilities in ([0.9, 0.1], [0.5, 0.5]):
        logits = target.tensor([probabilities]).log().requires_grad_()
        total = function(logits, target.tensor([2]), target.tensor([-1])).total
        total.backward()
    assert_near(total, 0.16)
    assert_near(logits.grad, [[-0.2, 0.2]])
    assert_near(ensemble.targets()[2], [0.65, 0.35])
    assert ensemble.counts.tolist() == [0, 0, 2]


@pytest.mark.parametrize(("index", "label"), [(3, 0), (-1, 0), (0, 2)])
def test_a_compiled_ensemble_is_not_updated_by_a_row_out_of_range(target, index, label):
    ensemble = fk.TemporalEnsemble(3, 2, backend=target.backend).to(target.device)
    batch = target.tensor([[0.0, 1.0]]), target.tensor([index]), target.tensor([label])
    # A traced reference cannot read values, so it behaves as it does on a GPU.
    if target.fused and target.checks_values:
        with pytest.raises(ValueError, match="labels" if label else "index"):
            compiled(ensemble)(*batch)
    else:
        assert compiled(ensemble)(*batch).total.isnan()
    assert not ensemble.counts.any()
    assert not ensemble.averages.any()


class Recorder(TorchDispatchMode):
    """Collects calls to the package's operators, so that no test spells out their arguments."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        if operator.namespace == "fuzzykernels":
            self.calls.append((operator, arguments, keywords))
        return operator(*arguments, **(keywords or {}))


@each()
def test_opcheck(target, loss):
    if not target.fused:
        pytest.skip("the reference registers no operators")
    case = case_for(loss, target, counted=1.0)
    with Recorder() as recorder:
        results = losses.run(loss, case, target)
    assert_exact(loss, case, *results)
    check_operators(*recorder.calls)


@pytest.mark.parametrize("pairs", [None, 30])
def test_opcheck_of_the_losses_that_store_no_logits(target, pairs):
    if target.backend != "cpu":
        pytest.skip("the backends share these operators")
    for check in (
        lambda: distillation.check(distillation.Heads(pairs=pairs), target),
        lambda: upsampling.check_loss(upsampling.Images(), target, reduction="none"),
    )[: 1 if pairs else 2]:
        with Recorder() as recorder:
            check()
        check_operators(*recorder.calls)
    with Recorder() as recorder:
        upsampling.check_top_classes(upsampling.Images(), target)
        fk.pseudo_labels(torch.randn(3, 2, 5))
    for call in recorder.calls:
        torch.library.opcheck(*call)


def check_operators(forward, *rest):
    assert rest
    torch.library.opcheck(*forward)
    for operator, arguments, keywords in rest:
        constants = [each.detach() if torch.is_tensor(each) else each for each in arguments]
        torch.library.opcheck(operator, tuple(constants), keywords)
