"""Every figure follows from the tables beside the page, and can be read on a phone and on paper."""

import io
import json
import re
from collections import Counter, defaultdict
from types import SimpleNamespace

import numpy as np
import pypdf
import pytest
from pages import content_of

from fuzzykernels import tables
from fuzzykernels.audit import audit
from fuzzykernels.train import train

CLASSES = [f"<i>class {n}" for n in range(6)]
CARELESS = "<b>eleven"


def audited(root, votes, truth, signal):
    features = signal * np.eye(8)[truth] + np.random.RandomState(0).randn(len(truth), 8)
    np.save(root / "x.npy", features)
    tables.write_csv(root / "votes.csv", ["image", "annotator", "label"], votes)
    audit(root / "x.npy", root / "out", labels=root / "votes.csv")
    return root


@pytest.fixture(scope="session")
def twelve(tmp_path_factory):
    """On each image, the last of them careless. 60 volunteers add one to three votes each."""
    random, truth, votes = np.random.RandomState(0), np.arange(90) % 6, []
    for image, (who, slips) in (
        (n, p) for n in range(90) for p in enumerate([0] + [0.04] * 10 + [0.5])
    ):
        is_hard = image < 4 and who
        label = random.randint(6) if random.rand() < slips else truth[image]
        label = (image + (who if image < 2 else who % 2)) % 6 if is_hard else label
        votes.append((image, CARELESS if who == 11 else f"person {who}", CLASSES[label]))
    for who in range(60):
        for image in random.choice(range(4, 90), 1 + who % 3, replace=False):
            label = (truth[image] + (who % 6 == 0)) % 6
            votes.append((image, f"volunteer {who}", CLASSES[label]))
    return audited(tmp_path_factory.mktemp("twelve"), votes, truth, 2)


@pytest.fixture(scope="session")
def lone(tmp_path_factory):
    """One vote an image. The first person makes no mistake."""
    random, truth, votes = np.random.RandomState(0), np.arange(300) // 4 % 6, []
    for image in range(300):
        label = (
            random.randint(6) if random.rand() < [0, 0.03, 0.03, 0.6][image % 4] else truth[image]
        )
        votes.append((image, CARELESS if image % 4 == 3 else f"person {image % 4}", CLASSES[label]))
    return audited(tmp_path_factory.mktemp("lone"), votes, truth, 5)


@pytest.mark.parametrize("crowd", ["twelve", "lone"])
def test_the_audits_figures_follow_from_its_tables(person, request, crowd):
    root = request.getfixturevalue(crowd)
    votes = [tuple(row.values()) for row in tables.read_csv(root / "votes.csv")]
    labels = {row["image"]: row for row in tables.read_csv(root / "out" / "labels.csv")}
    made, cast = defaultdict(Counter), defaultdict(lambda: defaultdict(list))
    for image, who, label in votes:
        made[who][labels[image]["label"], label] += 1
        cast[image][label].append(who)
    person.open(root / "out")

    first, *rest = person.all("#summary p")
    assert first.startswith(f"{CARELESS} seems careless") and "bad luck is under 0.1%" in first
    assert "seems careless" not in str(rest)
    changed = sum(row["label"] != row["given"] for row in labels.values())
    wrong = sum(float(row["doubt"]) for row in labels.values())
    assert (
        f"about {wrong:.0f} can be expected to be wrong, and the consensus changes {changed}."
        in str(rest)
    )
    known = [row for row in labels.values() if not row["tied"]]
    agreement = np.mean([row["image_model"] == row["given"] for row in known])
    assert f"for {agreement:.0%} of {len(known)} images" in str(rest)

    cells = np.array(person.all("#annotators td", "textContent")).reshape(-1, 5).tolist()
    assert cells[0][0] == f"{CARELESS} careless" and len(cells) == len(made)
    assert [int(row[1]) < 5 for row in cells] == sorted(int(row[1]) < 5 for row in cells)
    for name, count, accuracy, _, mistakes in cells:
        own = made[name.removesuffix(" careless")]
        right = sum(n for (true, label), n in own.items() if true == label)
        assert (count, accuracy) == (str(own.total()), f"{right / own.total():.1%}")
        for true, label, times in re.findall(r"(<i>class \d) as (<i>class \d) \((\d+)\)", mistakes):
            assert own[true, label] == int(times)
    everybody = sum(made.values(), Counter())
    pairs = np.array(person.all("#confusions td", "textContent")).reshape(-1, 3).tolist()
    for pair, count, share in pairs:
        one, other = pair.split(" ↔ ")
        on_either = sum(n for (true, _), n in everybody.items() if true in (one, other))
        swapped = everybody[one, other] + everybody[other, one]
        assert (count, share) == (str(on_either), f"{swapped / on_either:.1%}")

    captions = (
        np.array(person.all("#doubtful figcaption div", "textContent")).reshape(-1, 4).tolist()
    )
    assert pairs and captions
    assert {row[3] for row in captions} == {
        n for n, row in labels.items() if float(row["doubt"]) >= 0.1
    }
    for given, rival, tally, image in captions:
        row = labels[image]
        assert f": {row['given']}, " in given and " 0% likely" not in given
        assert rival.startswith(
            "Still" if row["label"] == row["given"] else f"Likelier: {row['label']}"
        )
        shown = re.findall(r"(<i>class \d): (\d+) \((.*?)\)", tally)
        expected = {(label, str(len(who)), ", ".join(who)) for label, who in cast[image].items()}
        assert set(shown) == expected


@pytest.fixture(scope="session")
def small_runs(voted, tmp_path_factory):
    """Cross-validated on random labels; with a test folder; and with no label."""
    root, small = (
        tmp_path_factory.mktemp("small"),
        {"backbone": "small-cnn", "image_size": 8, "epochs": 1},
    )
    names = sorted(voted.truth)[::5]
    tables.write_csv(root / "few.csv", ["image", "label"], zip(names, "ab" * 16, strict=True))
    train("supervised", voted.images, root / "folded", labels=root / "few.csv", steps=4, **small)
    for at, name in enumerate(names):
        (folder := root / "tree" / ("train", "test")[at % 2] / "ab"[at // 16]).mkdir(
            parents=True, exist_ok=True
        )
        (folder / name).write_bytes((voted.images / name).read_bytes())
    train("supervised", root / "tree", root / "tested", steps=2, **small)
    train("foc", voted.images, root / "none", steps=2, **small)
    return SimpleNamespace(**{name: root / name for name in ("folded", "tested", "none")})


def facts(person):
    return dict(zip(person.all("#viewer dt"), person.all("#viewer dd"), strict=True))


def test_the_large_view_says_what_was_scored(person, small_runs):
    person.open(small_runs.folded).click(".on-screen .miss button")
    person.click("#cell .enlarge")
    rows = {
        row["image"]: row for row in tables.read_csv(small_runs.folded / "cross-validation.csv")
    }
    row = rows[tables.as_cell(person.get("#viewer h3"))]
    assert (
        facts(person)["Predicted when it was held out and scored"]
        == row["predicted"]
        != row["label"]
    )
    person.open(small_runs.tested).click(".on-screen td button")
    person.click("#cell .enlarge")
    assert facts(person)["Label"] == "a, kept for scoring" and "Votes" not in facts(person)


def test_a_newcomer_finds_the_scores_in_order_and_each_term_explained(
    person, varied, voted, small_runs
):
    person.open(varied.run)
    metrics, text = json.loads((varied.run / "metrics.json").read_text()), person.get("#scores")
    order = [f"Macro-F1 {metrics['macro_f1']:.1f}", "Macro-F1 is", "Always the commonest class"]
    order += [
        "Calibration error",
        "The clusters' scores",
        f"{metrics['overcluster']['purity']:.1f}",
        "Purity is",
    ]
    assert sorted(order, key=text.index) == order and person.box(".lead")["bottom"] < 800
    assert f"{100 / 15:.1f}" in person.all(".beside tr")[-1]
    assert all(person.all("#curves figure p"))
    flags = person.all("#settings dl:first-of-type dt")
    assert flags == sorted(flags) and "--image-reader" not in person.get("#settings")
    assert re.search(
        "KL divergence.*confident miss", person.open(voted.run).get("#scores"), re.DOTALL
    )
    text = person.open(small_runs.none).get("main")
    assert "no scores, as no image has a label" in text
    assert not re.search(r"cross.entropy|supervised|\b1 (clusters|images|errors)", text)


def is_cut(person, selector):
    widths = zip(
        *(person.all(selector, f"{kind}Width") for kind in ("scroll", "client")), strict=True
    )
    return any(whole > shown + 1 for whole, shown in widths)


def test_a_phone_shows_everything(person, varied, twelve):
    person.open(varied.run).resize(390, 700)
    assert not is_cut(person, "html, .accept, .similar span, .on-screen .matrix span, .list")
    assert person.box("#confusion")["top"] < person.box("#clusters")["top"]
    person.click("article:last-child .enlarge")
    assert person.box("#viewer img")["top"] > 0 and person.box("#viewer .primary")["bottom"] < 700
    person.leave("Escape")
    assert person.box("nav")["top"] == 0

    person.click(".on-screen tr:last-child .miss button")
    known, guess = person.get("#cell h3").partition(": ")[2].split(", predicted as ")
    rows = tables.read_csv(varied.run / "predictions.csv")
    own = [
        r["image"]
        for r in rows
        if (r["split"], r["label"], r["predicted"]) == ("unlabeled", known, guess)
    ]
    assert own and all(name in person.get("#cell") for name in own)
    person.open(twelve / "out").resize(390, 700)
    assert not is_cut(person, "html, section .card")


def printed(person):
    """Each page's text, and the smallest letters outside the map, in points."""
    sizes, pages = [], []

    def note(text, outer, inner, font, size):
        if re.search(r"[^\W\d]", text):
            sizes.append(abs(size * outer[3] * inner[3]))

    for page in pypdf.PdfReader(io.BytesIO(person.pdf())).pages:
        pages.append(" ".join(page.extract_text(visitor_text=note).split()))
    return pages, min(sizes)


def test_paper_keeps_headings_and_captions_with_their_pictures(person, voted, lone):
    for folder, heading, caption in (
        (voted.run, "Doubtful images", r"label: "),
        (lone / "out", "Labels most likely wrong", r"Likelier:|Still the"),
    ):
        pages, smallest = printed(person.open(folder))
        assert smallest > 7.9
        assert re.search(f"{heading}.*{caption}", next(page for page in pages if heading in page))
        ends = r"\.png" if folder == voted.run else "Votes:"
        counts = [[len(re.findall(each, page)) for page in pages] for each in (caption, ends)]
        assert counts[0] == counts[1]
        assert sum(counts[0]) == len(content_of(folder / "report.html")["doubtful"])
