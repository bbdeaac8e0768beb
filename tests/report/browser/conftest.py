"""A real Chromium and a real Firefox, with the network cut off."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from browsers import Chromium, Firefox
from pages import content_of
from PIL import Image

from fuzzykernels.report import review
from fuzzykernels.train import train

LONG = "Crustacea Maxillopoda Copepoda Calanoida Metridinidae Pleuromamma abdominalis"
NAMES = ["copepod", "diatom", "珪藻の群体", "カイアシ類", *(f"{LONG} {n}" for n in range(11))]


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture(scope="session")
def firefox(tmp_path_factory):
    if not shutil.which("firefox-esr"):
        pytest.skip("needs firefox-esr on PATH")
    marionette = pytest.importorskip("marionette_driver")
    yield (found := Firefox(marionette, tmp_path_factory.mktemp("firefox")))
    found.close()


@pytest.fixture(scope="module")
def chromium(browser, tmp_path_factory):
    yield (found := Chromium(browser, tmp_path_factory.mktemp("chromium")))
    found.close()


@pytest.fixture(params=["chromium", "firefox"])
def person(request):
    """At either browser. Any message on the console fails."""
    yield (found := request.getfixturevalue(request.param))
    assert found.errors() == []


@pytest.fixture
def visit(browser):
    """Opens the report in a folder. Any other request, and any message on the console, fails."""
    trouble = []
    with browser.new_context(offline=True) as context:
        context.set_default_timeout(15_000)

        def open_page(folder):
            url, page = (folder / "report.html").as_uri(), context.new_page()
            own = (url, "data:")
            page.on("console", lambda message: trouble.append(message.text))
            page.on("pageerror", lambda error: trouble.append(error))
            page.on("request", lambda it: it.url.startswith(own) or trouble.append(it.url))
            page.goto(url)
            return page

        yield open_page
    assert trouble == []


@pytest.fixture(scope="session")
def varied(tmp_path_factory):
    """A poor run with 15 classes, two pages of clusters, and files larger than training saw."""
    root, random = tmp_path_factory.mktemp("varied"), np.random.RandomState(0)
    for name in NAMES:
        colour = random.randint(40, 216, 3)
        for split, count in (("train", 22), ("unlabeled", 40)):
            (folder := root / "images" / split / name).mkdir(parents=True)
            for number in range(count):
                pixels = np.tile(colour + random.randint(-30, 30, 3), (24, 40, 1))
                Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")
    network = {"backbone": "small-cnn", "image_size": 8, "clusters": 50, "augmentation": "none"}
    settings = {"epochs": 3, "steps": 30, "warm_up": True, "spectral_weight": 1, "device": "cpu"}
    train("foc", root / "images", run := root / "run", **network | settings)
    return SimpleNamespace(run=run, content=content_of(run / "report.html"))


@pytest.fixture(scope="session")
def second_round(voted, tmp_path_factory):
    """After a review of ``voted`` that saw a few images of a cluster, and made a class of them."""
    root = tmp_path_factory.mktemp("second-round")
    first = max(voted.content["clusters"], key=lambda each: each["unsure"])
    shown = first["typical"][::3]
    entry = {"cluster": first["number"], "class": "tuft", "shown": shown, "struck": shown[:1]}
    content = {"format": 2, "run": voted.content["run"], "clusters": [entry]}
    (root / "d.json").write_text(json.dumps(content))
    review(voted.run, root / "d.json", labels := root / "labels.csv")
    settings = {"labels": labels, "start_from": voted.run, "clusters": 6, "epochs": 1, "steps": 4}
    train("foc", voted.images, run := root / "run", **settings, device="cpu")
    return SimpleNamespace(run=run, content=content_of(run / "report.html"))
