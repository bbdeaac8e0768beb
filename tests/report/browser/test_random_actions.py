"""Whatever a person does, the page ends where a simple model of the decisions does."""

import json
import random

from pages import decisions_text, enter, export, press, upload

BLANK = {"name": "", "class": "", "rejected": False, "merged_into": None, "struck": []}


def merge(state, number, other):
    own, target = state[number], state[other]["merged_into"]
    target = other if target is None else target
    if target == number:
        return None
    state = {
        n: e | {"merged_into": target} if n == number or e["merged_into"] == number else e
        for n, e in state.items()
    }
    is_open = not state[target]["class"] and not state[target]["rejected"]
    if own["merged_into"] is None and own["class"] and not own["rejected"] and is_open:
        state[target] = state[target] | {
            "class": own["class"],
            "name": state[target]["name"] or own["name"],
        }
    return state


def act(page, content, state, chance):
    """Does one thing, and returns the state that it should lead to; None if it is no step."""
    cluster, other = chance.sample(content["clusters"][:5], 2)
    number, name = cluster["number"], chance.choice(content["classes"])
    own, card = state[number], page.locator(f"#cluster-{number}")
    kinds = ["strike", "merge", "import"] + ["class", "name", "reject"] * (
        own["merged_into"] is None
    )
    match chance.choice(kinds):
        case "merge" if own["merged_into"] is None:
            enter(card, "Merge into", other["number"])
            return merge(state, number, other["number"])
        case "merge":
            enter(card, "Merge into", "")
            change = {"merged_into": None}
        case "strike":
            card.locator(".typical .strike").first.click()
            change = {"struck": [] if own["struck"] else cluster["typical"][:1]}
        case "class" if name != own["class"]:
            enter(card, "Class, old or new", name)
            change = {"class": name, "rejected": False}
        case "reject":
            press(card, "Reject")
            change = {"rejected": not own["rejected"]}
        case "name":
            enter(card, "Name", text := f"name {chance.random()}")
            change = {"name": text}
        case "import" if name != own["class"]:
            upload(page, decisions_text(content, [{"cluster": number, "class": name}]))
            if own["class"] or own["rejected"] or own["merged_into"] is not None:
                press(page, answer := chance.choice(["Take all from the file", "Cancel"]))
                if answer == "Cancel":
                    return None
            change = {"class": name, "rejected": False, "merged_into": None}
        case _:
            return None
    return state | {number: own | change}


def test_the_export_is_what_the_model_predicts(visit, voted, tmp_path):
    page, chance = visit(voted.run), random.Random(1)
    states, at = [{each["number"]: BLANK for each in voted.content["clusters"]}], 0
    for _ in range(60):
        match chance.choices(["act", "undo", "redo", "reload"], [12, 4, 2, 1])[0]:
            case "undo":
                page.keyboard.press("Control+z")
                at = max(at - 1, 0)
            case "redo":
                page.keyboard.press("Control+y")
                at = min(at + 1, len(states) - 1)
            case "reload":
                page.reload()
            case _ if after := act(page, voted.content, states[at], chance):
                states, at = [*states[: at + 1], after], at + 1
        page.evaluate("queue")  # Actions finish in turn.
    found = dict.fromkeys(states[0], BLANK)
    for entry in json.loads(export(page, tmp_path / "decisions.json").read_text())["clusters"]:
        found[entry["cluster"]] = {key: entry[key] for key in BLANK}
    assert at > 10
    assert found == states[at]
