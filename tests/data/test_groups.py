import pytest

from fuzzykernels.data import sources
from fuzzykernels.data.image_set import UNKNOWN, Split
from fuzzykernels.data.options import DataOptions
from fuzzykernels.data.splits import complete_splits, scored_split
from fuzzykernels.errors import UserError


def read(folder, groups, note=print):
    return sources.read(folder, DataOptions(image_size=8, groups=groups), note)


def sides(data, group_of):
    """The splits of each group. Training reads both train and unlabeled, so they are one."""
    found = {}
    for name, split in zip(data.names, data.splits.tolist(), strict=True):
        side = Split.TRAIN if split == Split.UNLABELED else split
        found.setdefault(group_of(name), set()).add(side)
    return found.values()


def test_a_group_in_paths_stays_in_one_split(make_images):
    names = [f"{c}/p{p}_{i}.png" for c in ("a", "b", "unlabeled") for p in range(20) for i in "xy"]
    whole = read(make_images(names), r"/p(\d+)_")
    for seed in range(5):
        data = complete_splits(whole, seed)
        assert all(len(each) == 1 for each in sides(data, lambda name: name.split("/")[1][:-6]))
        for split in (Split.VAL, Split.HOLDOUT):
            assert data.truth[data.scorable_rows(split)].bincount().tolist() == [4, 4]
            assert (data.labels[data.rows(split)] == UNKNOWN).all()
    assert not complete_splits(whole, 0).splits.equal(data.splits)


def test_with_votes_whole_groups_are_held_out_and_scored(read_labels):
    votes = {"a": "2,0", "b": "0,2", "f": "2,1"}
    rows = [f"{p}{kind},{counts},{p}" for p in range(10) for kind, counts in votes.items()]
    images = [f"{p}{kind}.png" for p in range(10) for kind in votes]
    table = "\n".join(["image,cat,dog,Sample ID", *rows])
    data = complete_splits(read_labels(table, images, groups="sample_id"), 0)
    assert data.classes == ("cat", "dog") and scored_split(data) == Split.HOLDOUT
    assert all(len(each) == 1 for each in sides(data, lambda name: name[0]))
    assert data.fuzzy[data.rows(Split.HOLDOUT)].tolist() == [False, False, True]


def test_large_groups_of_one_class_leave_every_class_in_every_split(make_images):
    names = [f"{c}/{c}{p}_{i}.png" for c in "ab" for p in range(4) for i in range(5)]
    data = complete_splits(read(make_images(names), r"\w\d_"), 0)
    for split, count in {Split.TRAIN: 10, Split.VAL: 5, Split.HOLDOUT: 5}.items():
        assert data.truth[data.rows(split)].bincount().tolist() == [count] * 2


@pytest.mark.parametrize(("shared", "excluded"), [("1", "train"), ("123", "test")])
def test_a_group_that_the_user_s_splits_divide_loses_a_side(make_images, shared, excluded):
    names = [f"train/{c}/p{p}.png" for c in "ab" for p in "1234"]
    folder = make_images(names + [f"test/a/p{p}.png" for p in shared + "5"])
    data = complete_splits(read(folder, r"p\d"), 0, "cross-validation")
    lost = {data.names[row] for row in data.rows(Split.EXCLUDED)}
    assert lost == {n for n in data.names if n.startswith(excluded) and n[-5] in shared}


@pytest.mark.parametrize(
    ("groups", "message"),
    [("(", "no regular expression"), ("patient", "matches no image"), ("png", "too few groups")],
)
def test_bad_groups_are_refused(make_images, groups, message):
    with pytest.raises(UserError, match=message):
        complete_splits(read(make_images(["a/1.png", "a/2.png", "b/3.png"]), groups), 0)


def test_an_image_in_two_groups_is_refused(read_labels):
    with pytest.raises(UserError, match="line 3: a is in '2' and in '1'"):
        read_labels("image,label,site\na,x,1\na,x,2", groups="site")
