"""Results that explain themselves, on a screen and on paper."""

import io
import re
from collections import Counter

import pypdf
import pytest
from sklearn.metrics import precision_recall_fscore_support

from fuzzykernels import tables

expect = pytest.importorskip("playwright.sync_api").expect


@pytest.fixture
def scored(varied):
    rows = tables.read_csv(varied.run / "predictions.csv")
    return [row for row in rows if row["split"] == "unlabeled"]


def test_scores_curves_and_classes_say_what_they_rest_on(visit, varied, scored):
    page = visit(varied.run)
    expect(page.locator("header")).to_contain_text(re.compile(r"on images .* \d{4}-.*kernels \d"))
    expect(page.locator("#scores")).to_contain_text("They rest on 600 images")
    expect(page.locator(".phases").first.locator("span")).to_contain_text(["warm-up", "main"])
    pairs = ([row[key] for row in scored] for key in ("label", "predicted"))
    expected = precision_recall_fscore_support(*pairs, zero_division=0)[:3]
    for line, *own in zip(
        page.locator("#classes tbody tr").all_inner_texts(), *expected, strict=True
    ):
        found = [float(cell.replace("–", "0")) for cell in line.split("\t")[2:]]
        assert found == pytest.approx([100 * each for each in own], abs=0.051)


def test_paper_has_every_cell_and_cluster_in_dark_ink(visit, varied, scored):
    page = visit(varied.run)
    page.locator("#theme").click()
    paper = pypdf.PdfReader(io.BytesIO(page.pdf(format="A4")))
    text = "\n".join(each.extract_text() for each in paper.pages)
    printed = set(map(int, re.findall(r"Cluster\s+(\d+)", text)))
    assert printed == {each["number"] for each in varied.content["clusters"]}
    counts = Counter((row["label"], row["predicted"]) for row in scored)
    classes = varied.content["classes"]
    rows = (" ".join(str(n) for to in classes if (n := counts[known, to])) for known in classes)
    header = " ".join(map(str, range(1, 16)))
    assert re.search(r"\b.*?\b".join([header, *rows]), " ".join(text.split()))
    page.emulate_media(media="print")
    expect(page.locator("body")).to_have_css("color", "rgb(27, 32, 40)")


def test_names_stay_text(visit, voted):
    page = visit(voted.run)
    assert set(page.locator(".on-screen th span").all_inner_texts()) == set(voted.truth.values())
    assert page.locator("script").count() == 2
    alts = page.locator("img").evaluate_all("all => all.map(each => each.naturalWidth && each.alt)")
    assert set(alts) <= set(voted.truth)
