"""The report in a real Chromium, with the network cut off."""

import json
import shutil

import pytest

from fuzzykernels.cli import main
from fuzzykernels.train import train

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")

NEW = "=2+2 </script><img src=x>"


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser, voted):
    url, trouble = (voted.run / "report.html").as_uri(), []
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", trouble.append)
        page.on("request", lambda it: it.url.startswith((url, "data:")) or trouble.append(it.url))
        page.goto(url)
        yield page
    assert trouble == []


def enter(card, label, text):
    card.get_by_label(label).fill(str(text))
    card.get_by_label(label).press("Enter")


def export(page, path):
    with page.expect_download() as download:
        page.get_by_role("button", name="Export").click()
    download.value.save_as(path)
    return path


def test_review_reload_export_apply_and_retrain(page, voted, read_labels, tmp_path, capsys):
    clusters, cards = voted.content["clusters"], page.locator("article")
    first, second, third = (cards.nth(place) for place in range(3))
    enter(first, "Name", "<b>reds")
    enter(first, "Class, old or new", NEW)
    first.locator(".typical button").first.focus()
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Space")
    enter(second, "Merge into", clusters[0]["number"])
    third.get_by_role("button", name="Accept its class").click()
    page.get_by_role("button", name="Undo").click()
    expect(third.locator(".verdict")).to_have_text("")
    third.get_by_role("button", name="Reject").click()

    page.reload()
    expect(first.locator("h3")).to_have_text(f"Cluster {clusters[0]['number']}: <b>reds")
    expect(first.locator(".verdict")).to_have_text(f"Class: {NEW} 1 struck")
    expect(page.locator("#progress")).to_have_text(f"3 of {len(clusters)} decided")

    decisions, out = export(page, tmp_path / "decisions.json"), tmp_path / "labels.csv"
    assert main(["review", str(voted.run), str(decisions), "--out", str(out)]) == 0
    shown = [len(each["typical"] + each["borderline"]) for each in clusters[:3]]
    share = (shown[0] - 1 + shown[1]) / sum(shown)
    assert f"{share:.1%} of the {sum(shown)} images shown" in capsys.readouterr().out
    labels = read_labels(out)
    assert labels[voted.content["images"][str(clusters[0]["typical"][1])]["name"]]["label"] != NEW
    joined = {int(row["cluster"]) for row in labels.values() if row["label"] == NEW}
    assert joined == {clusters[0]["number"], clusters[1]["number"]}

    again = tmp_path / "again"
    train("foc", voted.images, again, labels=out, start_from=voted.run, epochs=1, device="cpu")
    retrained = read_labels(again / "predictions.csv")
    assert {name: retrained[name]["label"] for name in voted.truth} == {
        name: row["label"] for name, row in labels.items()
    }
    assert NEW in {row["predicted"] for row in retrained.values()}


def test_names_stay_text_and_a_phone_needs_no_scrolling_sideways(page, voted):
    assert set(page.locator("th[scope=row]").all_inner_texts()) == set(voted.truth.values())
    assert page.locator("script").count() == 2
    alts = page.locator("img").evaluate_all("all => all.map(each => each.naturalWidth && each.alt)")
    assert {alt.partition(", labelled")[0] for alt in alts} <= set(voted.truth)
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_import_restores_work_and_refuses_other_files(page, voted, tmp_path):
    first = page.locator("article").first
    enter(first, "Name", "kept")
    content = json.loads(export(page, tmp_path / "good.json").read_text())
    enter(first, "Name", "later")
    for text, cause in [
        (json.dumps(content | {"run": "0" * 32}), "belongs to another run"),
        (json.dumps(content | {"format": 2}), "has format 2"),
        (json.dumps(content | {"clusters": [{"cluster": 99}]}), "cluster 99 is damaged"),
        (json.dumps(content)[:-9], "is not JSON"),
    ]:
        (tmp_path / "bad.json").write_text(text)
        page.locator("#file").set_input_files(tmp_path / "bad.json")
        expect(page.locator("#message")).to_contain_text(cause)
        expect(first.get_by_label("Name")).to_have_value("later")
    page.locator("#file").set_input_files(tmp_path / "good.json")
    expect(first.get_by_label("Name")).to_have_value("kept")


def test_merges_never_form_a_chain_or_a_ring(page, voted):
    numbers = [each["number"] for each in voted.content["clusters"]]
    cards = page.locator("article").all()
    enter(cards[0], "Merge into", numbers[1])
    enter(cards[1], "Merge into", numbers[2])
    expect(cards[0].get_by_label("Merge into")).to_have_value(str(numbers[2]))
    enter(cards[2], "Merge into", numbers[0])
    expect(page.locator("#message")).to_contain_text("already part of")
    expect(cards[2].get_by_label("Merge into")).to_have_value("")
