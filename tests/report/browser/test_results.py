"""Results that explain themselves, on a screen and on paper."""

import io
import re
from collections import Counter

import pypdf
import pytest
from sklearn.metrics import precision_recall_fscore_support

from fuzzykernels import tables
from fuzzykernels.audit import audit
from fuzzykernels.train import train

expect = pytest.importorskip("playwright.sync_api").expect


@pytest.fixture
def scored(varied):
    rows = tables.read_csv(varied.run / "predictions.csv")
    return [row for row in rows if row["split"] == "unlabeled"]


def test_scores_curves_and_classes_say_what_they_rest_on(visit, varied, scored):
    page = visit(varied.run)
    expect(page.locator("header")).to_contain_text(re.compile(r"on images .* \d{4}-.*kernels \d"))
    for score in page.locator(".scores p").all_inner_texts():
        assert "600 images" in score
        assert "Higher is better" in score
        assert ("reads the answers" in score) == ("mapped on this split" in score)
    expect(page.locator(".phases").first.locator("span")).to_contain_text(["warm-up", "main"])
    pairs = ([row[key] for row in scored] for key in ("label", "predicted"))
    expected = precision_recall_fscore_support(*pairs, zero_division=0)[:3]
    for line, *own in zip(
        page.locator("#classes tbody tr").all_inner_texts(), *expected, strict=True
    ):
        found = [float(cell.replace("–", "0")) for cell in line.split("\t")[2:]]
        assert found == pytest.approx([100 * each for each in own], abs=0.051)


def test_a_cell_opens_its_images_and_a_phone_keeps_the_names_in_view(visit, varied, scored):
    page = visit(varied.run)
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    (cell := page.locator(".on-screen .miss button").last).click()
    expect(cell.locator("xpath=ancestor::tr/th")).to_be_in_viewport(ratio=0.9)
    known, guess = cell.get_attribute("title").split(", predicted as ")
    names = [row["image"] for row in scored if (row["label"], row["predicted"]) == (known, guess)]
    assert cell.inner_text() == str(len(names))
    assert all(name in page.locator("#cell").inner_text() for name in names)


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


def test_a_run_with_no_labels_shows_only_what_it_used(visit, voted, tmp_path):
    train("foc", voted.images, tmp_path, backbone="small-cnn", image_size=8, epochs=1, steps=2)
    page = visit(tmp_path)
    caption = page.locator("#doubtful figcaption").first
    expect(caption).to_contain_text(re.compile(r"cluster \d+, \d+%.*unlabeled.*\.png"))
    assert not re.search("cross.entropy|supervised", page.locator("main").inner_text())


def test_the_audit_shows_doubtful_images_beside_their_votes(visit, voted, tmp_path):
    votes = [(name, "<i>ann", label) for name, label in voted.truth.items()]
    votes[0] = (votes[0][0], "bo", "=1+1")
    tables.write_csv(file := tmp_path / "votes.csv", ["image", "annotator", "label"], votes)
    audit(voted.images, tmp_path / "out", labels=file, backbone="small-cnn", image_size=8)
    page = visit(tmp_path / "out")
    expect(page.locator("#annotators td:first-child")).to_have_text(["bo", "<i>ann"])
    expect(first := page.locator("#doubtful figure").first).to_contain_text("=1+1 (bo)")
    first.locator("button").click()
    expect(page.locator("#viewer h3")).to_have_text(votes[0][0])
