"""What only a GPU can show: graphs, streams, syncs, a second device, launches, and `auto`.

`make gpu-check` also rehearses these on the CPU. There the functions that take a device do
nothing special, and the rest of each test still runs.
"""

import contextlib
import os
from dataclasses import replace
from functools import partial

import pytest
import torch
from parity import distillation, losses, upsampling
from parity.cases import case_for
from parity.losses import assert_exact, check, differentiate, each, upstream_for
from parity.processes import run_code
from parity.tolerances import assert_same

import fuzzykernels as fk
from fuzzykernels import backends
from fuzzykernels.backends import gpu

WEIGHTS = {
    losses.INFORMATION: "marginal_weight",
    losses.OVERCLUSTERING: "supervised_weight",
    losses.CLASSIFICATION: "unsupervised_weight",
    losses.TEMPORAL: "weight",
    losses.ENSEMBLE: "weight",
}
# One joint in our own kernels, and one in cuBLAS.
narrow_and_wide = pytest.mark.parametrize("classes", [7, 200])


@pytest.fixture(autouse=True)
def _only_fused_on_a_gpu(target):
    if not (target.fused and (target.device == "cuda" or os.environ.get("GPU_CHECK_REHEARSAL"))):
        pytest.skip("needs a fused backend on a GPU")


@contextlib.contextmanager
def side_stream(device):
    if device == "cpu":
        yield
        return
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        yield
    torch.cuda.synchronize()


def keep_stream_busy(device):
    if device != "cpu":
        torch.cuda._sleep(200_000_000)  # cycles: about a tenth of a second


def captured(device, step):
    """A function that replays ``step`` as a CUDA graph, and returns the tensors that it wrote."""
    with side_stream(device):
        step()
        if device == "cpu":
            return step
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
            results = step()

    def replay(step=step):  # which owns tensors that the graph reads
        graph.replay()
        return results

    return replay


@contextlib.contextmanager
def syncs_refused(device):
    set_mode = torch.cuda.set_sync_debug_mode if device != "cpu" else lambda mode: None
    set_mode("error")
    try:
        yield
    finally:
        set_mode("default")


def launches(device, step):
    """The names of the kernels, fills and copies that ``step`` queues on the GPU."""
    kinds = torch.profiler.ProfilerActivity
    activities = [kinds.CPU] if device == "cpu" else [kinds.CPU, kinds.CUDA]
    with side_stream(device), torch.profiler.profile(activities=activities) as profile:
        step()
    on_gpu = torch.autograd.DeviceType.CUDA
    names = [event.name for event in profile.events() if event.device_type == on_gpu]
    assert names or device == "cpu", "the profiler saw nothing on the GPU"
    return names


def step_of(loss, case, target, **options):
    """Forward and backward, with all that comes from the host made beforehand."""
    # Another call than the step's, as an ensemble would remember it.
    upstream = upstream_for(loss.bind(case, target.backend, **options)(*case.views))
    call = loss.bind(case, target.backend, **options)
    return lambda: differentiate(call, case.views, lambda outputs: upstream)


def overwrite(loss, case, other):
    for name, tensor in loss.arguments(case).items():
        if torch.is_tensor(tensor):
            tensor.copy_(loss.arguments(other)[name])


@each(losses.FUNCTIONS)
@narrow_and_wide
def test_a_graph_replays_with_new_inputs_and_weights(target, loss, classes):
    case, weight = case_for(loss, target, classes=classes), target.tensor(1.0)
    options = {WEIGHTS[loss]: weight} if loss in WEIGHTS else {}
    if loss is losses.EMA:
        options = {"step": (weight := target.tensor(1))}
    replay = captured(target.device, step_of(loss, case, target, **options))
    for seed in (1, 2):
        overwrite(loss, case, case_for(loss, target, classes=classes, seed=seed))
        weight.fill_(1 + seed if loss is losses.EMA else 1 + seed / 4)
        assert_exact(loss, case, *replay(), **options)


@pytest.mark.parametrize("rows", [19, 300])
@pytest.mark.parametrize("average", ["probabilities", "logits"])
def test_a_graph_replays_an_ensemble_and_updates_it(target, rows, average):
    loss, weight = losses.ENSEMBLE, target.tensor(1.0)
    case = case_for(loss, target, rows=rows)
    index = torch.zeros_like(case.labels)
    upstream = upstream_for([weight] * 3)
    graphed, eager = (
        fk.TemporalEnsemble(40, 7, average=average, backend=target.backend).to(target.device)
        for _ in range(2)
    )

    def step(ensemble):
        def call(logits):
            return ensemble(logits, index, case.labels, weight)

        return differentiate(call, case.views, lambda outputs: upstream)

    replay = captured(target.device, lambda: step(graphed))
    graphed.load_state_dict(eager.state_dict())
    for seed in range(4):
        overwrite(loss, case, case_for(loss, target, rows=rows, seed=seed))
        index.copy_(torch.randint(40, index.shape, generator=torch.Generator().manual_seed(seed)))
        weight.fill_(10.0 * seed)
        assert_same(replay(), step(eager))
        assert_same(graphed.state_dict(), eager.state_dict())
    assert graphed.counts.max() > 1


@each()
@narrow_and_wide
def test_a_side_stream(target, loss, classes):
    """The inputs arrive late on that stream, so a kernel on any other would read NaN."""
    case = case_for(loss, target, classes=classes)
    late = replace(case, views=tuple(torch.full_like(view, torch.nan) for view in case.views))
    with side_stream(target.device):
        # Compiling a kernel or growing the stream's pool would give the inputs time to arrive.
        step_of(loss, case, target)()
        step = step_of(loss, late, target)
        keep_stream_busy(target.device)
        for view, values in zip(late.views, case.views, strict=True):
            view.copy_(values)
        results = step()
    assert_exact(loss, case, *results)


@each()
@narrow_and_wide
@pytest.mark.parametrize("from_logits", [True, False])
def test_the_host_never_waits(target, loss, classes, from_logits):
    case = case_for(loss, target, classes=classes, from_logits=from_logits)
    weight = 1.5 if from_logits else target.tensor(1.5)
    options = {WEIGHTS[loss]: weight} if loss in WEIGHTS else {}
    step = step_of(loss, case, target, **options)
    with syncs_refused(target.device):
        results = step()
    assert_exact(loss, case, *results, **options)


@each()
@narrow_and_wide
def test_a_gpu_that_is_not_the_current_one(target, loss, classes):
    if target.device == "cuda":
        if torch.cuda.device_count() < 2:
            pytest.skip("needs a second GPU")
        target = replace(target, device="cuda:1")
    check(loss, case_for(loss, target, classes=classes), target)
    assert target.device == "cpu" or torch.cuda.current_device() == 0


@pytest.mark.spawns
def test_work_on_the_second_gpu_makes_no_context_on_the_first(target):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs a second GPU")
    code = (
        "import torch, fuzzykernels as fk\n"
        "fk.available_backends('cuda:1')\n"
        "p, q = torch.randn(2, 9, 7, device='cuda:1', requires_grad=True)\n"
        f"fk.inverse_cross_entropy(p, q, backend={target.backend!r}).backward()\n"
        "print(*map(torch._C._cuda_hasPrimaryContext, (0, 1)))"
    )
    assert run_code(code) == ["False True"]


@pytest.mark.parametrize(("rows", "classes"), [(130, 10), (390, 60), (8192, 70)])
def test_overclustering_takes_four_launches(target, rows, classes):
    whole = replace(target, max_elements=2**23)
    case = case_for(losses.OVERCLUSTERING, whole, rows=rows, heads=5, classes=classes)
    views, upstream = [view.requires_grad_() for view in case.views], target.tensor(1.0)

    def step():
        total = fk.overclustering_loss(*views, mask=case.mask, backend=target.backend).total
        torch.autograd.grad(total, views, upstream)

    # Or filling new tensors with NaN would count. The fixture sets it back.
    torch.use_deterministic_algorithms(False)
    step()
    names = launches(target.device, step)
    assert len(names) <= 4, names


@pytest.fixture
def chosen(target, monkeypatch):
    """The backends that calls were given, while the preferences name the target's."""
    monkeypatch.setattr(gpu, "PREFERENCES", {"default": target.backend, "losses": {}})
    names = []

    def recording(choose, *arguments):
        names.append(choose(*arguments))
        return names[-1]

    monkeypatch.setattr(backends, "choose", partial(recording, backends.choose))
    return names


@each()
def test_auto_takes_the_preferred_gpu_backend(target, loss, chosen):
    check(loss, case_for(loss, target), replace(target, backend="auto"))
    assert set(chosen) == {target.backend if target.device == "cuda" else "cpu"}


@each([losses.INVERSE, losses.TEMPORAL, losses.ENSEMBLE])
def test_auto_keeps_it_past_4096_classes(target, loss, chosen):
    case = case_for(loss, target, rows=3, heads=None, classes=4097)
    check(loss, case, replace(target, backend="auto"))
    assert set(chosen) == {target.backend if target.device == "cuda" else "cpu"}


def test_a_graph_follows_a_scheduled_threshold_and_temperatures(target):
    case = case_for(losses.KL, target)
    numbers = {
        name: target.tensor(0.2) for name in ("threshold", "temperature", "student_temperature")
    }
    replay = captured(target.device, step_of(losses.KL, case, target, **numbers))
    for number, value in zip(numbers.values(), (0.6, 0.5, 2.0), strict=True):
        number.fill_(value)
    assert_exact(losses.KL, case, *replay(), **numbers)


def test_a_graph_replays_upsampling_with_new_inputs(target):
    images, target = upsampling.Images(), replace(target, backend="auto")
    inputs, upstream = images.build(target), upstream_for([target.tensor(1.0)])

    def step():
        top = fk.pseudo_labels(inputs[0], size=images.size, class_dim=1)
        return top, differentiate(images.loss(inputs[1], target), inputs[:1], lambda _: upstream)

    replay = captured(target.device, step)
    for given, new in zip(inputs, replace(images, seed=1).build(target), strict=True):
        given.copy_(new)
    top, results = replay()
    upsampling.assert_top_classes(top, *images.rows(inputs[0], target))
    upsampling.assert_loss(images, target, inputs, results)


@pytest.mark.parametrize("pairs", [None, 3, 30])
def test_a_graph_replays_distillation_with_new_inputs(target, pairs):
    heads, upstream = distillation.Heads(pairs=pairs), upstream_for([target.tensor(1.0)])
    layers, options = heads.build(target)
    options["teacher_temperature"] = target.tensor(0.04)
    call = distillation.bind(layers, target, **options)
    replay = captured(target.device, lambda: differentiate(call, layers[:2], lambda _: upstream))
    others, more = replace(heads, seed=1).build(target)
    for given, new in zip((*layers, *options.values()), (*others, *more.values()), strict=False):
        given.copy_(new)
    options["teacher_temperature"].fill_(0.07)
    distillation.assert_exact(layers, replay(), **options)


@pytest.mark.traces
def test_auto_compiles_as_one_graph(target):
    case = case_for(losses.OVERCLUSTERING, target)
    call = losses.OVERCLUSTERING.bind(case, "auto")
    results = differentiate(torch.compile(call, fullgraph=True, backend="aot_eager"), case.views)
    torch.compiler.reset()
    assert_exact(losses.OVERCLUSTERING, case, *results)
