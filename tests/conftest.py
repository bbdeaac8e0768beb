import csv
import gc
import os
import zlib

# Threads that spin while they wait make the suite four times slower on a busy machine.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

import numpy as np
import pytest
import torch

# Triton reads this as it loads. Where there is a GPU, the kernels run on that instead.
if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")

pytest.register_assert_rewrite("parity")

from parity.targets import select, thinning  # noqa: E402

from fuzzykernels.losses.dispatch import PASSED  # noqa: E402

COLOURS = {"=red": (200, 40, 40), "green, pale": (90, 200, 90), "blé": (40, 40, 200)}
COUNTS = {"train": 6, "val": 3, "unlabeled": 8}


def pytest_addoption(parser):
    parser.addoption(
        "--targets",
        help="backends or targets for the parity tests, such as cpu,reference or cpu-avx2; "
        "cpu/4 runs a fixed quarter of the tests on each of its targets",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "spawns: starts another process")
    config.addinivalue_line("markers", "traces: runs a tracer or compiler, which takes seconds")
    config.addinivalue_line("markers", "large: takes seconds, and far longer under a sanitizer")


def _is_shared(test):
    """Whether it tests the Python around a backend, which its instruction sets share."""
    return any(test.get_closest_marker(name) for name in ("spawns", "traces"))


def pytest_generate_tests(metafunc):
    if "target" in metafunc.fixturenames:
        targets = select(metafunc.config.getoption("--targets"))
        if _is_shared(metafunc.definition):
            targets = list({(each.backend, each.device): each for each in targets[::-1]}.values())
        metafunc.parametrize("target", targets, ids=lambda each: each.name, indirect=True)


def pytest_collection_modifyitems(config, items):
    """With ``name/N``, a backend's targets take each test in turn, so that few tests have none."""
    names = config.getoption("--targets")
    targets = select(names)
    turns = {target.name: turn for turn, target in enumerate(targets)}

    def is_kept(item):
        if not (target := getattr(item, "callspec", None) and item.callspec.params.get("target")):
            return True
        number = zlib.crc32(item.nodeid.replace(target.name, "").encode()) % 1009
        # The one target of a shared test stands for its whole backend, so it takes all their turns.
        served = [each for each in targets if each.backend == target.backend]
        one_in = thinning(names, target)
        return any(
            (number + turns[each.name]) % one_in == 0
            for each in (served if _is_shared(item) else [target])
        )

    items[:] = filter(is_kept, list(items))


def pytest_collection_finish():
    # Otherwise every full collection walks all of torch and thousands of test items.
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def image_cache(tmp_path_factory):
    """Keeps tests out of the user's own cache folder, and away from the data sets' real hosts."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FUZZYKERNELS_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("FUZZYKERNELS_MIRROR", tmp_path_factory.mktemp("empty-mirror").as_uri())
        yield


@pytest.fixture(scope="session")
def read_csv():
    def read(path):
        with path.open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file))

    return read


@pytest.fixture(autouse=True)
def _no_remembered_calls():
    """They hold a choice of backend, and tests change what there is to choose from."""
    PASSED.clear()


@pytest.fixture
def target(request):
    """Each backend in turn. New tensors start as NaN, so that an unwritten element shows."""
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True, warn_only=True)
    threads = torch.get_num_threads()
    if request.param.backend == "cpu":
        # Large inputs must be shared among threads, whatever OMP_NUM_THREADS says.
        torch.set_num_threads(max(threads, 2))
    with request.param.activate():
        yield request.param
    torch.set_num_threads(threads)
    torch.use_deterministic_algorithms(before)


@pytest.fixture(scope="session")
def squares(tmp_path_factory):
    """Three classes of coloured squares on noise, in the FOC layout. A stored run depends on it."""
    from PIL import Image  # The losses' tests run without the train extra.

    root = tmp_path_factory.mktemp("squares")
    random = np.random.RandomState(0)
    number = 0
    for split, count in COUNTS.items():
        for name, colour in COLOURS.items():
            (root / split / name).mkdir(parents=True)
            for _ in range(count):
                pixels = random.randint(0, 60, (8, 8, 3)).astype(np.uint8)
                top, left = random.randint(0, 4, 2)
                pixels[top : top + 5, left : left + 5] = colour
                number += 1
                Image.fromarray(pixels).save(root / split / name / f"{number:02d}.png")
    return root


@pytest.fixture(scope="session")
def quick(squares):
    """``train`` with settings that take a moment and download nothing."""
    from fuzzykernels.train import train

    def run(method, out, data=squares, **settings):
        small = {"backbone": "small-cnn", "image_size": 8, "epochs": 2, "device": "cpu"}
        return train(method, data, out, **small | settings)

    return run


@pytest.fixture
def answering_hub(monkeypatch):
    """For a test that stands in for the download itself, so that the real hub is never asked."""
    monkeypatch.setattr("fuzzykernels.features.timm_models._knock", lambda timeout: None)
