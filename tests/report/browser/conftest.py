"""A real Chromium, with the network cut off."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from pages import content_of
from PIL import Image

from fuzzykernels.train import train

LONG = "Crustacea Maxillopoda Copepoda Calanoida Metridinidae Pleuromamma abdominalis"
NAMES = ["copepod", "diatom", "珪藻の群体", "カイアシ類", *(f"{LONG} {n}" for n in range(11))]


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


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
