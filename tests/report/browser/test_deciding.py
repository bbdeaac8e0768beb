"""No work is lost, or changed unseen."""

import json

import pytest
from pages import decisions_text, enter, export, press, upload

from fuzzykernels.cli import main
from fuzzykernels.report import review
from fuzzykernels.train import train

expect = pytest.importorskip("playwright.sync_api").expect

NEW, CLASS = "=2+2 </script><img src=x>", "Class, old or new"


@pytest.fixture
def page(visit, voted):
    return visit(voted.run)


@pytest.fixture
def numbers(voted):
    return [each["number"] for each in voted.content["clusters"]]


def test_review_reload_export_apply_and_retrain(page, voted, read_labels, tmp_path, capsys):
    clusters, cards = voted.content["clusters"], page.locator("article")
    first, second, third = (cards.nth(place) for place in range(3))
    enter(first, "Name", "<b>reds")
    enter(first, CLASS, NEW)
    press(page, "Create the class")
    first.locator(".typical button").first.focus()
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Space")
    press(third, "Reject")
    enter(second, "Merge into", clusters[0]["number"])
    press(page, "Change them")
    expect(page.locator("#exported")).to_contain_text("Not exported")

    page.reload()
    expect(first.locator("h3")).to_have_text(f"Cluster {clusters[0]['number']}: <b>reds")
    expect(first.locator(".verdict")).to_have_text(f"Class: {NEW}; 1 struck")
    expect(page.locator("#progress")).to_have_text(f"3 of {len(clusters)} decided")

    decisions, out = export(page, tmp_path / "decisions.json"), tmp_path / "labels.csv"
    expect(page.locator("#exported")).to_contain_text("Exported")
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
    assert all(row["label"] in ("", retrained[name]["label"]) for name, row in labels.items())
    assert NEW in {row["predicted"] for row in retrained.values()}


def test_undo_takes_back_a_whole_step_wherever_the_cursor_is(page, numbers):
    first, second = page.locator("article").all()[:2]
    enter(first, CLASS, "=1+1")
    enter(first, "Merge into", numbers[1])
    expect(page.locator("#message")).to_contain_text("which takes its class =1+1")
    second.get_by_label("Name").press_sequentially("half a wo")
    expect(second.get_by_label("Name")).to_have_value("half a wo")
    page.keyboard.press("Control+z")
    expect(second.get_by_label("Name")).to_have_value("")
    expect(page.locator("#progress")).to_contain_text("2 of")
    page.keyboard.press("Control+z")
    expect(page.locator("#message")).to_contain_text(f"Took back: Cluster {numbers[0]} is merged")
    expect(second.get_by_label(CLASS)).to_have_value("")
    expect(first.get_by_label(CLASS)).to_have_value("=1+1")
    page.reload()
    page.keyboard.press("Control+Shift+z")
    expect(second.get_by_label(CLASS)).to_have_value("=1+1")


def test_a_class_lifts_a_rejection_and_says_so(page):
    first = page.locator("article").first
    press(first, "Reject")
    enter(first, CLASS, "=1+1")
    expect(page.locator("#message")).to_contain_text("no longer rejected")
    expect(first.locator(".verdict")).to_have_text("Class: =1+1")


def test_a_new_class_is_asked_about_with_the_count_that_review_gives(visit, varied, tmp_path):
    page = visit(varied.run)
    first, question = page.locator("article").first, page.locator("#question")
    for typed, meant in (("Copepod", "copepod"), ("diatoms", "diatom")):
        enter(first, CLASS, typed)
        press(question, f"Use “{meant}”")
        expect(first.locator(".verdict")).to_have_text(f"Class: {meant}")
    enter(first, CLASS, "tuft")
    press(question, "Cancel")
    expect(first.get_by_label(CLASS)).to_have_value("diatom")
    enter(first, CLASS, "tuft")
    expect(question).to_be_visible()
    asked = question.inner_text()
    press(question, "Create the class")
    result = review(varied.run, export(page, tmp_path / "d.json"), tmp_path / "labels.csv")
    assert result["sure_changed"] > 0
    assert f"This changes {result['sure_changed']} sure label" in asked


def test_other_files_are_refused_with_their_cause(page, tmp_path):
    enter(first := page.locator("article").first, "Name", "kept")
    content = json.loads(export(page, tmp_path / "good.json").read_text())
    for text, cause in [
        (json.dumps(content | {"run": "0" * 32}), "belongs to another run"),
        (json.dumps(content | {"format": 3}), "has format 3"),
        (json.dumps(content | {"clusters": [{"cluster": 99}]}), "cluster 99 is damaged"),
        (json.dumps(content)[:-9], "is not JSON"),
    ]:
        upload(page, text)
        expect(page.locator("#message")).to_contain_text(cause)
        expect(first.get_by_label("Name")).to_have_value("kept")


def test_work_that_an_earlier_page_stored_loads_and_tabs_share_it(page, visit, voted, numbers):
    entry = {"cluster": numbers[0], "name": "old", "class": "tuft", "rejected": False}
    text = decisions_text(voted.content, [entry | {"merged_into": None, "shown": [], "struck": []}])
    key = f"fuzzykernels-review-{voted.content['run']}"
    page.evaluate("([key, text]) => localStorage.setItem(key, text)", [key, text])
    page.reload()
    expect(page.locator(".verdict").first).to_have_text("Class: tuft")
    press(visit(voted.run).locator("article").nth(1), "Reject")
    expect(page.locator("#progress")).to_contain_text("2 of")


def test_merges_never_form_a_ring(page, numbers):
    cards = page.locator("article").all()
    enter(cards[0], "Merge into", numbers[1])
    enter(cards[1], "Merge into", numbers[2])
    enter(cards[2], "Merge into", numbers[0])
    expect(page.locator("#message")).to_contain_text("already part of")
    expect(cards[2].get_by_label("Merge into")).to_have_value("")
