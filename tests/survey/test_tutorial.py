import re
import runpy
import shlex
from collections import Counter
from pathlib import Path

import pytest

from fuzzykernels.cli import main

ROOT = Path(__file__).parents[2]


@pytest.mark.large
def test_the_tutorial_ends_with_the_true_counts(tmp_path, monkeypatch, read_csv):
    monkeypatch.chdir(tmp_path)
    person = runpy.run_path(str(ROOT / "examples" / "survey_images.py"))
    page = (ROOT / "docs" / "tutorial-survey.md").read_text("utf-8")
    for line in "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).splitlines():
        match shlex.split(line):
            case ["python", _, command, *arguments]:
                person[command](*arguments)
            case ["tail", "-n", "+2", more, ">>", labels]:
                first = {row["label"] for row in read_csv(Path(labels))}
                with Path(labels).open("a") as file:
                    file.writelines(Path(more).read_text().splitlines(True)[1:])
            case ["fuzzykernels", *arguments]:
                assert main(arguments) == 0
            case _:
                pytest.fail(f"the test cannot run {line}")
    assert first < {row["label"] for row in read_csv(Path("labels.csv"))} == set(person["TAXA"])
    names = [row["image"] for row in read_csv(Path("predictions.csv"))]
    true = Counter((name.partition("/")[0], person["taxon_of"](name)) for name in names)
    counts = {(row["group"], row["class"]): row for row in read_csv(Path("counts.csv"))}
    held = [int(counts[key]["low"]) <= n <= int(counts[key]["high"]) for key, n in true.items()]
    assert len(held) == 25 and sum(held) >= 22
    assert sum(abs(float(counts[key]["count"]) - n) for key, n in true.items()) < 100
    assert len(list(Path("sorted").rglob("*.png"))) == len(names) == 1000
