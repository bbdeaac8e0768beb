"""Nothing changes a label but a deliberate act on something in view, in either browser."""

import json

import pytest
from pages import decisions_text

from fuzzykernels.report import review

FIRST, SECOND, THIRD = (f"article:nth-child({place})" for place in (1, 2, 3))


def entries(person):
    return json.loads(person.export().read_text())["clusters"]


def with_sure_labels(content, least=1):
    """Cards that show sure labels of their mapped class."""

    def count(cluster):
        rows = cluster["typical"] + cluster["borderline"]
        return sum(content["images"][str(row)]["sure"] == cluster["mapped"] for row in rows)

    return [each for each in content["clusters"] if count(each) >= least]


def test_every_question_is_cancelled_by_escape_back_and_a_click_outside(person, voted, tmp_path):
    a, b = (each["number"] for each in with_sure_labels(voted.content)[:2])
    person.open(voted.run).enter(f"#cluster-{a} .class", "tuft")
    person.answer("Create the class")
    before = entries(person)
    files = {
        "conflict": [{"cluster": a, "rejected": True}],
        "new class": [{"cluster": b, "class": "puff"}],
    }
    for name, clusters in files.items():
        (tmp_path / f"{name}.json").write_text(decisions_text(voted.content, clusters))
    questions = [
        ("is a new class", lambda: person.enter(f"#cluster-{b} .class", "spike")),
        ("Use “tuft”", lambda: person.enter(f"#cluster-{b} .class", "tufts")),
        ("Change them", lambda: person.enter(f"#cluster-{b} .merge", a)),
        ("disagree on 1 point", lambda: person.take(tmp_path / "conflict.json")),
        ("“puff” is a new class", lambda: person.take(tmp_path / "new class.json")),
    ]
    for text, ask in questions:
        for way in ("Escape", "Back", "outside"):
            ask()
            assert text in person.get("#question")
            person.leave(way)
            assert person.get("#progress").startswith("1 of") and not person.is_asked()
            assert person.all(f"#cluster-{b} input", "value") == [""] * 3
    assert entries(person) == before


def test_back_closes_one_view_at_a_time_and_keeps_the_place(person, voted):
    person.open(voted.run).click("#doubtful .enlarge")
    person.leave("Escape")
    person.click(".on-screen .hit button")
    place = person.js("() => scrollY")
    person.click("#cell .enlarge")
    for left in (["cell"], []):
        person.leave("Back")
        assert person.all("dialog[open]", "id") == left
    assert person.js("() => scrollY") == place


def test_undo_takes_back_typing_first(person, voted):
    person.open(voted.run).click(f"{FIRST} .reject")
    person.type(f"{SECOND} .class", "mistyped")
    person.click("#undo")
    assert not person.is_asked() and person.get(f"{SECOND} .class", "value") == ""
    for field in ("#search", "#jump"):
        person.type(field, "12")
        person.press("Control+z")
        assert person.get(field, "value") == "" and person.get("#progress").startswith("1 of")
    person.press("Control+z")
    assert person.get("#progress").startswith("0 of")
    person.type(f"{SECOND} .class", "=1+1")
    person.press("Control+z", "Control+y")
    assert person.get(f"{SECOND} .class", "value") == "=1+1"
    person.reload()  # Text from an earlier visit waits for Enter.
    assert person.get(f"{SECOND} .class", "value") == "=1+1"
    person.click(f"{SECOND} h3")
    assert person.get("#progress").startswith("0 of")


def test_keys_decide_no_card_that_shows_only_its_foot(person, voted):
    person.open(voted.run).click(f"{FIRST} h3")
    room = person.box(f"{FIRST} .similar")["top"] - person.box(".toolbar")["height"] - 60
    person.js("(by) => scrollBy(0, by)", room)
    assert person.box(FIRST)["bottom"] > person.box(".toolbar")["bottom"] + 60
    person.press("r")
    assert person.all(".verdict")[:2] == ["", "Rejected"]
    person.js("() => scrollTo(0, 0)")
    person.press("a")
    assert person.get("#progress").startswith("1 of")
    person.click(f"{SECOND} .reject")
    person.js("() => scrollTo(0, 0)")
    person.settle()
    person.press(" ")
    assert person.get("#progress").startswith("0 of")


def test_a_merge_is_a_link_that_can_be_removed(person, voted):
    numbers = [each["number"] for each in voted.content["clusters"]]
    person.open(voted.run).enter(f"{FIRST} .class", "=1+1")
    person.enter(f"{THIRD} .merge", numbers[0])
    person.enter(f"{FIRST} .merge", numbers[1])
    assert person.all(".class", "value")[:3] == ["=1+1"] * 3
    person.enter("article:nth-child(4) .class", 'a"b')
    person.enter("article:nth-child(4) .merge", numbers[1])
    assert person.all(".class", "value")[:4] == ["=1+1"] * 4
    person.enter(f"{FIRST} .merge", "")
    assert person.all(".class", "value")[:3] == ["=1+1", "", "=1+1"]
    assert person.all(".merge", "value")[:3] == ["", "", str(numbers[0])]


def test_each_export_has_a_name_of_its_own_and_outlasts_a_reload(person, voted):
    person.open(voted.run).click(f"{FIRST} .reject")
    first = person.export()
    person.click(f"{SECOND} .reject")
    assert person.get("#exported") == "Not exported"
    second = person.export()
    person.reload()
    assert person.get("#exported") == "Exported" and first.name != second.name
    assert f"review RUN {second.name} --out" in person.get("#clusters code")
    assert person.js("() => performance.getEntriesByType('resource').length") == 0


def test_sure_labels_that_stay_are_counted(person, second_round, read_labels, tmp_path):
    cluster = next(
        each for each in with_sure_labels(second_round.content) if each["mapped"] != "tuft"
    )
    person.open(second_round.run).enter(f"#cluster-{cluster['number']} .class", "tuft")
    review(second_round.run, person.export(), tmp_path / "out.csv")
    rows, images = read_labels(tmp_path / "out.csv"), second_round.content["images"]
    shown = [rows[images[str(row)]["name"]] for row in cluster["typical"] + cluster["borderline"]]
    staying = sum(row["source"] == "votes" for row in shown)
    assert staying and person.get(f"#cluster-{cluster['number']} .stays").startswith(
        f"{staying} sure"
    )


def test_enter_twice_makes_the_class_that_was_typed(person, varied):
    person.open(varied.run).enter(f"{FIRST} .class", "diatom_b")
    assert "Use “diatom”" in person.get("#question")
    person.press("Enter")
    assert person.get(f"{FIRST} .verdict") == "Class: diatom_b"


def test_a_double_click_reaches_nothing_that_its_first_half_opened(person, voted):
    person.open(voted.run).click(f"{FIRST} .enlarge")
    strike = person.box("#viewer .strike")
    person.leave("Escape")
    pin = """([css, { left, top }]) => (document.querySelector(css).style.cssText =
        `position: fixed; z-index: 9; width: 3rem; left: ${left}px; top: ${top}px`)"""
    person.js(pin, [f"{FIRST} .tile", strike])  # just where Strike will be
    for tile in (FIRST, SECOND):
        person.click(f"{tile} .enlarge", count=2)
        assert person.get("#viewer", "open") and person.get(f"{tile} .verdict") == ""
        person.leave("Escape")


def test_a_strike_among_the_random_members_changes_no_sure_label(person, varied):
    images = varied.content["images"]
    cluster = next(
        each
        for each in varied.content["clusters"][:20]
        if any(images[str(row)]["sure"] == each["mapped"] for row in each["others"][1:])
    )
    card = f"#cluster-{cluster['number']}"
    person.open(varied.run).enter(f"{card} .class", "tuft")
    person.answer("Create the class")
    before = person.get("#exported")
    person.click(f"{card} .more")
    person.click(f"{card} .others .strike")
    assert not person.is_asked() and person.get("#exported") == before
    person.reload()
    assert len(person.all(f"{card} .others .struck")) == 1


def test_next_passes_over_a_merged_cluster(person, voted):
    numbers = [each["number"] for each in voted.content["clusters"]]
    person.open(voted.run).enter(f"{SECOND} .merge", numbers[2])
    person.click(f"{FIRST} h3")
    person.press("n")
    assert person.get(".current", "id") == f"cluster-{numbers[2]}"


def test_keys_go_where_they_are_meant(person, varied):
    person.open(varied.run).type(f"{FIRST} .name", "half")
    person.press("Escape", "r")
    assert person.get(f"{FIRST} .name", "value") == "" and person.get(".verdict") == "Rejected"
    person.js("() => document.querySelector('#status').focus({ preventScroll: true })")
    person.press("r")
    assert person.get("#status", "value") == "" and person.get(".verdict") == ""
    card = "#cluster-{number}".format(
        **max(varied.content["clusters"][:20], key=lambda c: c["size"])
    )
    for width, across in ((1280, 12), (390, 4)):
        person.resize(width, 800)
        person.js("(css) => document.querySelector(css).focus()", f"{card} .enlarge")
        person.press("ArrowRight", "ArrowDown")
        titles = person.all(f"{card} .tile .enlarge", "title")
        assert person.js("() => document.activeElement.title") == titles[1 + across]


@pytest.fixture
def colleagues(person, voted):
    """Calls ``work`` in a second person's browser once that has a file, and gives their export."""
    stored = {}

    def visit(path, work):
        own = person.become(stored)
        person.take(path)
        work()
        answer = person.export()
        stored.update(person.become(own))
        return answer

    person.open(voted.run)
    return visit


def test_import_keeps_both_sides_and_gives_the_chosen_answer(person, colleagues):
    def work():
        person.enter(f"{FIRST} .class", "=1+1")
        person.enter(f"{SECOND} .class", "=1+1")
        for tile in (1, 2):
            person.click(f"{FIRST} .typical .tile:nth-child({tile}) .strike")

    person.enter(f"{FIRST} .name", "mine")
    theirs = colleagues(person.export(), work)
    person.click(f"{SECOND} .reject")
    person.take(theirs)
    sides = [each.strip() for each in person.all("#question label")]
    assert sides == ["Page: rejected", "File: class =1+1"]
    person.answer("Import with these choices")
    assert person.all(".verdict")[:2] == ["Class: =1+1; 2 struck", "Rejected"]
    assert person.get(f"{FIRST} .name", "value") == "mine"
    person.take(theirs)
    assert not person.is_asked() and person.all(".verdict")[1] == "Rejected"


def test_withdrawals_are_imported_and_an_import_can_be_undone(person, colleagues, voted):
    def withdraw():
        person.click(f"{FIRST} .reject")
        person.enter(f"{SECOND} .merge", "")
        person.enter(f"{THIRD} .name", "")

    def shown():
        return person.all(".verdict")[:2], person.get(f"{THIRD} .name", "value")

    person.click(f"{FIRST} .reject")
    person.enter(f"{SECOND} .merge", voted.content["clusters"][2]["number"])
    person.enter(f"{THIRD} .name", "mine")
    before, sent = shown(), person.export()
    theirs = colleagues(sent, withdraw)
    for _ in range(2):
        person.take(theirs)
        assert not person.is_asked() and shown() == (["", ""], "")
        person.take(sent)  # An older file takes nothing back.
        assert shown() == (["", ""], "")
        person.click("#undo")
        assert shown() == before


def test_merges_in_opposite_directions_are_a_conflict(person, colleagues, voted):
    a, b = (each["number"] for each in voted.content["clusters"][:2])
    theirs = colleagues(person.export(), lambda: person.enter(f"{SECOND} .merge", a))
    person.enter(f"{FIRST} .merge", b)
    person.take(theirs)
    person.leave("Escape")
    person.take(theirs)
    person.answer("Take the file's for all")
    assert person.all(".merge", "value")[:2] == ["", str(a)]


def test_an_older_file_that_may_withdraw_something_is_asked_about(person, voted, tmp_path):
    a, b, c = (each["number"] for each in voted.content["clusters"][:3])
    person.open(voted.run).click(f"{FIRST} .reject")
    person.export()
    clusters = [{"cluster": a}, {"cluster": b, "class": "=1+1", "merged_into": c}]
    (tmp_path / "old.json").write_text(decisions_text(voted.content, clusters))
    person.take(tmp_path / "old.json")
    person.answer("Take the file's for all")
    assert person.all(".verdict")[:3] == ["", f"Merged into {c}", ""]


def test_a_colleagues_like_decision_and_its_withdrawal_erase_nothing(person, colleagues):
    def change_their_mind():
        person.click(f"{FIRST} .reject")
        person.export()
        person.click("#undo")

    theirs = colleagues(person.export(), change_their_mind)
    person.click(f"{FIRST} .reject")
    person.export()
    person.take(theirs)
    person.answer("Import with these choices")
    assert person.get(".verdict") == "Rejected" and person.get("#exported") == "Not exported"


def test_an_undo_past_an_import_withdraws_what_was_exported_since(person, colleagues):
    person.take(colleagues(person.export(), lambda: person.enter(f"{FIRST} .class", "=1+1")))
    person.click(f"{FIRST} .reject")
    colleagues(person.export(), lambda: None)
    person.press("Control+z", "Control+z")
    person.take(colleagues(person.export(), lambda: None))
    assert person.get(".verdict") == ""


def test_a_class_that_came_through_a_merge_is_not_overruled_unasked(person, colleagues, voted):
    theirs = colleagues(person.export(), lambda: person.enter(f"{SECOND} .class", 'a"b'))
    person.enter(f"{FIRST} .class", "=1+1")
    person.enter(f"{FIRST} .merge", voted.content["clusters"][1]["number"])
    person.take(theirs)
    person.leave("Escape")
    person.take(theirs)
    person.answer("Import with these choices")
    assert person.all(".class", "value")[:2] == ["=1+1"] * 2


def test_work_that_an_earlier_page_stored_can_be_withdrawn(person, voted):
    entry = {"cluster": voted.content["clusters"][0]["number"], "rejected": True}
    stored = {f"fuzzykernels-review-{voted.content['run']}": decisions_text(voted.content, [entry])}
    person.open(voted.run, stored).click(f"{FIRST} .reject")
    theirs = person.export()
    person.become(stored)
    person.take(theirs)
    assert person.get(".verdict") == "" and not person.is_asked()
