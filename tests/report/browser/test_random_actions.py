"""Whatever two reviewers do, their label file is what a plain model of the decisions gives."""

import json
import random
import re

import pytest

from fuzzykernels.report import review

# A verdict is the class, whether it is rejected, and any merge: its target and whether it lends.
BLANK = {"verdict": ("", False, None), "name": "", "struck": False, "seen": False}


def links(state, number):
    merge = state[number]["verdict"][2]
    return [] if merge is None else [merge, *links(state, merge[0])]


def leader_of(state, number):
    return [(number,), *links(state, number)][-1][0]


def class_of(state, number):
    leader = leader_of(state, number)
    members = [n for n in sorted(state) if leader_of(state, n) == leader]
    lenders = [n for n in members if all(lends for _, lends in links(state, n))]
    verdicts = [state[n]["verdict"] for n in sorted(lenders, key=lambda n: len(links(state, n)))]
    offered = [label for label, rejected, _ in verdicts if label and not rejected]
    return "" if verdicts[0][1] or not offered else offered[0]


def is_decided(state, number):
    return bool(class_of(state, number)) or state[leader_of(state, number)]["verdict"][1]


class Reviewer:
    """Acts at the browser, and keeps the states that Undo and Redo should pass through."""

    def __init__(self, person, content, chance):
        self.person, self.content, self.chance, self.stored = person, content, chance, {}
        self.start({each["number"]: BLANK for each in content["clusters"]})

    def start(self, state):
        self.states, self.at = [state], 0

    @property
    def state(self):
        return self.states[self.at]

    def step(self):
        person, number = self.person, self.chance.choice(list(self.state)[:4])
        match self.chance.choices(["act", "undo", "redo", "reload", "type"], [12, 3, 2, 1, 2])[0]:
            case "undo" if self.at:
                person.press("Control+z")
                self.at -= 1
            case "redo" if self.at + 1 < len(self.states):
                person.click("#redo")
                self.at += 1
            case "reload":
                person.reload()
            case "type":
                is_free = self.state[number]["verdict"][2] is None
                person.type(f"#cluster-{number} .{'class' if is_free else 'merge'}", "99")
                way = self.chance.choice(["Escape", "Control+z", "#undo"])
                person.click(way) if way == "#undo" else person.press(way)
                if way != "Escape":  # Redo types it again, and a click elsewhere then drops it.
                    person.press("Control+y")
                    person.click(f"#cluster-{number} h3")
            case "act":
                self.do(number)

    def do(self, number, kind=None):
        """A ``kind`` that is given is also confirmed."""
        if (change := self.act(number, kind)) and self.confirms(kind):
            is_seen = change.pop("looks", False) or not class_of(self.state, number)
            own = self.state[number] | change | ({"seen": True} if is_seen else {})
            self.states = [*self.states[: self.at + 1], self.state | {number: own}]
            self.at += 1

    def act(self, number, kind):
        person, card, own = self.person, f"#cluster-{number}", self.state[number]
        label, rejected, target = own["verdict"]
        earlier = list(self.state)[: list(self.state).index(number)]
        name = self.chance.choice([*self.content["classes"][:2], "puff", "spike"])
        name = "last" if kind else name
        kinds = ["strike", "merge"] + ["class", "class", "name", "reject"] * (target is None)
        match kind or self.chance.choice(kinds):
            case "strike":
                person.click(f"{card} .typical .strike")
                return {"struck": not own["struck"]}
            case "merge" if target is not None or earlier:  # Only to earlier ones, so never a ring.
                target = self.chance.choice(earlier) if target is None else None
                person.enter(f"{card} .merge", "" if target is None else target)
                merge = None if target is None else (target, not is_decided(self.state, target))
                return {"verdict": (label, rejected, merge), "looks": target is not None}
            case "class" if name != class_of(self.state, number):
                person.enter(f"{card} .class", name)
                return {"verdict": (name, False, None), "looks": True}
            case "name":
                person.enter(f"{card} .name", text := str(self.chance.randrange(1000, 10**6)))
                return {"name": text}
            case "reject":
                person.click(f"{card} .reject")
                return {"verdict": (label, not rejected, None)}

    def confirms(self, surely):
        if not self.person.is_asked():
            return True
        way = "yes" if surely else self.chance.choice(["Escape", "Back", "outside", *["yes"] * 4])
        self.person.click("#question .primary") if way == "yes" else self.person.leave(way)
        return way == "yes"

    def take(self, path, theirs, base):
        """Returns how many conflicts there were."""
        person, state, conflicts = self.person, {}, 0
        takes_theirs = self.chance.random() < 0.5
        for number, own in self.state.items():
            state[number] = own | {"seen": own["seen"] or theirs[number]["seen"]}
            for part in ("verdict", "name", "struck"):
                mine, other, old = own[part], theirs[number][part], base[number][part]
                conflicts += (is_conflict := len({mine, other, old}) == 3)
                if mine == old or (is_conflict and takes_theirs):
                    state[number][part] = other
        person.take(path)
        titles = person.all("#question[open] legend")
        assert len([each for each in titles if " and " not in each]) == conflicts
        if conflicts:
            person.answer(
                "Take the file's for all" if takes_theirs else "Import with these choices"
            )
        if titles := person.all("#question[open] legend"):  # Merged clusters got different classes.
            for number in map(int, re.findall(r"\d+", " ".join(titles))):
                state[number]["verdict"] = self.state[number]["verdict"]
            person.answer("Import with these choices")
        if person.is_asked():
            person.click("#question .primary")
        self.start(state)
        return conflicts


def expected_label(row, new, is_seen, is_struck, mapped, known):
    """``row`` is of the label file that a review with no decision gives."""
    label, is_by_cluster = row["label"], row["source"] == "cluster"
    if is_struck:
        return "" if is_by_cluster and (new in ("", label) or not row["shown"]) else label
    if not new or new in json.loads(row["struck"] or "[]"):
        return label
    if row["source"] == "votes":
        return new if is_seen and new not in known and label == mapped else label
    return label if row["shown"] and not is_seen else new


@pytest.mark.parametrize(
    ("person", "run"), [("chromium", "second_round"), ("firefox", "voted")], indirect=["person"]
)
def test_the_label_file_is_what_the_model_predicts(person, request, run, read_labels, tmp_path):
    run, chance = request.getfixturevalue(run), random.Random(request.node.name)
    content, top = run.content, run.content["clusters"][0]["number"]
    review(run.run, person.open(run.run).export(), tmp_path / "before.csv")
    first, second = (Reviewer(person, content, chance) for _ in range(2))
    for _ in range(2):
        base = first.state
        for _ in range(12):
            first.step()
        first.do(top, "name")
        sent = person.export()
        first.stored = person.become(second.stored)
        for _ in range(12):
            second.step()
        second.do(top, "name")
        assert second.take(sent, first.state, base)
        sent = person.export()
        second.stored = person.become(first.stored)
        assert first.take(sent, second.state, first.state) == 0
    first.do(top, "class")
    state, result = first.state, review(run.run, person.export(), tmp_path / "after.csv")
    before, after = (read_labels(tmp_path / f"{name}.csv") for name in ("before", "after"))
    assert before != after

    clusters = {each["number"]: each for each in content["clusters"]}
    for name, row in before.items():
        cluster = clusters[number := int(row["cluster"])]
        shown = [
            content["images"][str(at)]["name"] for at in cluster["typical"] + cluster["borderline"]
        ]
        looks = (
            state[number]["seen"] and name in shown,
            state[number]["struck"] and name == shown[0],
        )
        new = class_of(state, number)
        assert after[name]["label"] == expected_label(
            row, new, *looks, cluster["mapped"], content["classes"]
        )
    changed = sum(row["source"] == "votes" != after[name]["source"] for name, row in before.items())
    assert result["sure_changed"] == changed
    assert person.get("#exported").startswith(
        f"Exported; changes {changed} sure" if changed else "Exported"
    )
    assert person.get("#progress").startswith(f"{len(clusters) - result['undecided']} of")
    unsure = [
        sum(r["source"] != "votes" for r in before.values() if int(r["cluster"]) == n)
        for n in clusters
    ]
    assert [int(each.split()[2]) for each in person.all(".facts")] == unsure
