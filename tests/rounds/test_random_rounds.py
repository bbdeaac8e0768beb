"""Random sequences of commands and edits on random labels, against a model of what people did."""

import json
import random
from collections import Counter, defaultdict

import numpy as np
import pytest

from fuzzykernels.audit import audit
from fuzzykernels.report.page import run_page


class Project:
    def __init__(self, desk, seed):
        self.desk, self.chance, self.values = desk, random.Random(seed), np.empty((0, 8))
        self.has_groups, self.has_test = seed % 2, seed % 3 == 0
        self.votes, self.strikes, self.edits = defaultdict(Counter), defaultdict(set), {}
        self.groups, self.tests, self.file, self.turn = {}, set(), None, 0
        self.runs = {}  # what each has learnt, with those before it
        self.behind_labels = set()  # the images whose labels have shaped the file's machine labels
        self.add(self.chance.choice([40, 150]))

    def side(self, images):
        """With their copies and their groups."""
        while True:
            contents = {self.values[int(n)].tobytes() for n in images}
            groups = {self.groups[n] for n in images} - {""}
            wider = {
                n
                for n, group in self.groups.items()
                if group in groups or self.values[int(n)].tobytes() in contents
            }
            if wider == images:
                return images
            images = wider

    def add(self, count=20):
        start, chance = len(self.values), self.chance
        self.values = np.concatenate([self.values, self.desk.random.randn(count, 8)])
        self.values[-1] = self.values[chance.randrange(len(self.values))]
        np.save("x.npy", self.values)
        rows = self.desk.read(self.file) if self.file else []
        blank = dict.fromkeys(rows[0] if rows else (), "")
        for number in range(start, start + count):
            image, is_test = str(number), self.has_test and number // 3 % 7 == 0
            self.groups[image] = f"g{number // 3}" * self.has_groups
            self.tests |= {image} if is_test else set()
            for label in chance.choices("ab", k=chance.choice([0, 1, 1, 1, 3])) or [""]:
                own = {
                    "image": image,
                    "label": label,
                    "group": self.groups[image],
                    "split": "test" * is_test,
                }
                rows.append(blank | own)
                self.votes[image].update(label)
        self.file = self.desk.write(self.file or "votes.csv", rows)

    def reading(self):
        return {
            "labels": self.file,
            "groups": "group" if self.has_groups and self.file == "votes.csv" else None,
        }

    def inherited(self):
        is_guess = [
            row.get("source") in ("cluster", "model") and row["split"] in ("", "train")
            for row in self.desk.read(self.file)
        ]
        return self.behind_labels if any(is_guess) else set()

    def train(self):
        start, run = self.chance.choice([None, *self.runs]), f"run{self.turn}"
        learnt = self.inherited() | self.runs.get(start, set())
        self.desk.train(run, "foc-light", start_from=start, seed=self.turn, **self.reading())
        scored, splits = self.desk.scored(run), self.desk.splits(run)
        trained = {image for image, split in splits.items() if split in ("train", "val")}
        is_folded = (self.desk.folder / run / "cross-validation.csv").exists()
        assert not scored.keys() & self.side(learnt if is_folded else learnt | trained)
        assert all(self.votes[image][label] for image, label in scored.items())
        assert all(splits[image] in ("test", "excluded") for image in self.tests)
        self.runs[run] = learnt | trained
        return run

    def review(self):
        run, chance, before = self.train(), self.chance, self.desk.read(self.file)
        shown = chance.sample(range(len(self.values)), 20)
        struck, label = [row for row in shown[:8] if not self.votes[str(row)]], chance.choice("ab")
        self.desk.review(run, out := f"reviewed{self.turn}.csv", label, shown, struck)
        for row in struck:
            self.strikes[str(row)].add(label)
        self.written(out, self.runs[run], before)

    def audit(self):
        before, learnt = self.desk.read(self.file), self.inherited()
        audit("x.npy", out := f"audit{self.turn}", **self.reading())
        rows = self.desk.read(f"{out}/labels.csv")
        taught = {r["image"] for r in rows if self.votes[r["image"]] and r["learnt"]}
        self.written(f"{out}/labels.csv", learnt | taught, before)

    def edit(self):
        rows = self.desk.read(self.file)
        for row in self.chance.sample(rows, 5):
            if (
                row.get("source")
                and row["label"] == row["as_written"]
                and Counter(r["image"] for r in rows)[row["image"]] == 1
            ):
                label = self.edits[row["image"]] = row["label"] = (
                    "b" if row["label"] == "a" else "a"
                )
                self.votes[row["image"]][label] += 1
                self.strikes[row["image"]].discard(label)
        self.desk.write(self.file, rows)

    def written(self, file, learnt, before):
        self.file, self.behind_labels = file, learnt
        held = {row["image"]: row["split"] for row in before if row["split"]}
        rows = self.desk.read(file)
        assert len(rows) == len(self.values)
        for row in rows:
            image, label = row["image"], row["label"]
            votes = json.loads(row["people_voted"] or "{}") or Counter(
                label * (row["source"] == "votes")
            )
            assert votes == self.votes[image] and row["group"] == self.groups[image]
            assert set(json.loads(row["struck"] or "[]")) == self.strikes[image] - {label}
            assert label not in self.strikes[image] and row["split"] == held.get(
                image, row["split"]
            )
            assert image not in self.edits or (label, row["source"]) == (self.edits[image], "votes")


@pytest.mark.parametrize("seed", range(8))
def test_nothing_scored_was_learnt_and_nothing_is_lost(desk, monkeypatch, seed):
    monkeypatch.setattr(run_page, "write_report", lambda *arguments: None)
    project = Project(desk, seed)
    for step in [
        *project.chance.choices(["train", "audit", "review", "edit", "edit", "add"], k=7),
        "review",
    ]:
        project.turn += 1
        getattr(project, step)()
