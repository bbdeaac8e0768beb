"""What has two meanings stops the command, and the flag that the error names gives each one."""

import numpy as np
import pytest

from fuzzykernels.data import sources
from fuzzykernels.data.options import DataOptions
from fuzzykernels.errors import UserError

ONE_EACH = {"a": {"cat": 1}, "b": {"dog": 1}}
TWICE = {"a": {"cat": 2}, "b": {"dog": 2}}
BY_R = '"image","rater1","rater2"\n"a","cat",NA\n"b",NA,"dog"'
MELTED = "image,label,value\na,cat,1\na,dog,9\nb,dog,4"
REVOTED = "image,annotator,label,{}\na,x,cat,{}\na,x,dog,{}"
TITLES = "image,book,p,q\na,Atlas A,1,1\nb,Atlas B,2,2"
NUMBERS = "image,x,y\na,1,1\nb,2,2\nc,0,0"
IN_GERMAN = "image,x,y,z\n" + "a,cat,cat,Katze\nb,dog,dog,Hund\n" * 5
FLAGGED = "image,cat,dog,note\na,2,0,0\nb,0,2,1\nc,0,3,0\nd,4,0,0"
WIDE = {"label_format": "wide-annotators"}
# The file, the settings given, the flag, which of its mentions, and the votes that follow.
CASES = {
    "NA is none": (BY_R, {}, "--no-label", 0, ONE_EACH),
    "NA is a class": (
        BY_R,
        {},
        "--classes",
        0,
        {"a": {"cat": 1, "NA": 1}, "b": {"dog": 1, "NA": 1}},
    ),
    "NA among numbers": (
        "image,rater1,rater2\na,1,NA\nb,NA,2",
        {},
        "--no-label",
        0,
        {"a": {"1": 1}, "b": {"2": 1}},
    ),
    "several marks": (
        "image,label\na,cat\nb,dog\nc,#N/A\nd,-\nd,None",
        {},
        "--no-label",
        0,
        ONE_EACH,
    ),
    "a dash": ("image,label\na,cat\nb,dog\nc,-", {}, "--no-label", 0, ONE_EACH),
    "minus one": (
        "image,label\na,0\nb,1\nc,-1",
        {},
        "--no-label",
        0,
        {"a": {"0": 1}, "b": {"1": 1}},
    ),
    "a column called NA": (
        "image,cat,dog,NA\na,2,0,0\nb,0,2,0\nc,0,0,2",
        {},
        "--no-label",
        0,
        TWICE,
    ),
    "a class with a comma": (
        'image,label\na,"big, red"\nb,nan',
        {},
        "--classes",
        0,
        {"a": {"big, red": 1}, "b": {"nan": 1}},
    ),
    "counts": (MELTED, {}, "--count-column", 0, {"a": {"cat": 1, "dog": 9}, "b": {"dog": 4}}),
    "no counts": (MELTED, {}, "--count-column", 1, {"a": {"cat": 1, "dog": 1}, "b": {"dog": 1}}),
    "a panel's counts": (
        REVOTED.format("count", 1, 9),
        {},
        "--count-column",
        0,
        {"a": {"cat": 1, "dog": 9}},
    ),
    "words for counts": ("image,label,n\na,cat,1\nb,dog,1.200", {}, "--count-column", 0, ONE_EACH),
    "animals": (
        "image,label,count\na,deer,2\na,fox,1\nb,empty,0",
        {},
        "--count-column",
        1,
        {"a": {"deer": 1, "fox": 1}, "b": {"empty": 1}},
    ),
    "Excel's errors": ("image,label\na,cat\nb,dog\nc,#REF!", {}, "--no-label", 0, ONE_EACH),
    "year first": (
        REVOTED.format("date", "24-06-01", "23-12-15"),
        {},
        "--date-order",
        2,
        {"a": {"cat": 1}},
    ),
    "another language": (
        REVOTED.format("wann", "7. Januar 2024", "1. Juni 2024"),
        {},
        "--time-column",
        0,
        {"a": {"dog": 1}},
    ),
    "milliseconds": (
        REVOTED.format("time_ms", 5300, 1200),
        {},
        "--time-column",
        1,
        {"a": {"dog": 1}},
    ),
    "day first": (
        REVOTED.format("date", "01/02/2024", "02/01/2024"),
        {},
        "--date-order",
        0,
        {"a": {"cat": 1}},
    ),
    "month first": (
        REVOTED.format("date", "01/02/2024", "02/01/2024"),
        {},
        "--date-order",
        1,
        {"a": {"dog": 1}},
    ),
    "a time is missing": (
        REVOTED.format("date", "2024-06-01", ""),
        {},
        "--time-column",
        0,
        {"a": {"dog": 1}},
    ),
    "seconds spent": (REVOTED.format("time", 9.5, 2.1), {}, "--time-column", 1, {"a": {"dog": 1}}),
    "book titles": (TITLES, WIDE, "--label-column", 0, {"a": {"1": 2}, "b": {"2": 2}}),
    "book titles, at first": (TITLES, {}, "--label-column", 0, {"a": {"1": 2}, "b": {"2": 2}}),
    "other words": (IN_GERMAN, {}, "--label-column", 0, TWICE),
    "a sparse column": ("image,x,y,z\na,cat,cat,\nb,dog,dog,wet", {}, "--label-column", 0, TWICE),
    "numbers as labels": (
        NUMBERS,
        {},
        "--label-column",
        0,
        {"a": {"1": 2}, "b": {"2": 2}, "c": {"0": 2}},
    ),
    "numbers as counts": (
        NUMBERS,
        {},
        "--classes",
        0,
        {"a": {"x": 1, "y": 1}, "b": {"x": 2, "y": 2}},
    ),
    "a measurement": (
        "image,cat,dog,depth\n" + "a,2,0,40\nb,0,2,41\n" + "c,0,0,50\n" * 8,
        {},
        "--classes",
        0,
        TWICE,
    ),
    "a batch": (
        "image,cat,dog,batch\n" + "a,5,0,0\nb,0,5,0\n" * 4 + "a,5,0,1\nb,0,5,1",
        {},
        "--classes",
        0,
        {"a": {"cat": 25}, "b": {"dog": 25}},
    ),
    "a flag": (FLAGGED, {}, "--classes", 0, TWICE | {"c": {"dog": 3}, "d": {"cat": 4}}),
    "words as counts": (
        "image,x,y\na,cat,cat\nb,dog,dog",
        {"label_format": "wide-counts"},
        "--label-format",
        0,
        TWICE,
    ),
    "no people": (
        "image,label,expert\na,cat,True\na,cat,True",
        {},
        "--label-format",
        0,
        {"a": {"cat": 2}},
    ),
    "people": (
        "image,label,expert\na,cat,True\na,cat,True",
        {},
        "--label-format",
        1,
        {"a": {"cat": 1}},
    ),
    "latin": ("image,label\na,é".encode("latin-1"), {}, "--encoding", 0, {"a": {"é": 1}}),
    "lines in .json": (
        '{"image": "a", "label": "cat"}\n{"image": "b", "label": "dog"}',
        {"name": "v.json"},
        "--label-format",
        0,
        ONE_EACH,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_tables_advice_gives_the_right_votes(read_labels, advised, tallies, case):
    content, given, flag, occurrence, expected = CASES[case]
    with pytest.raises(UserError) as caught:
        read_labels(content, **given)
    settings = given | advised(caught.value, flag, occurrence)
    assert tallies(read_labels(content, **settings)) == expected


TWO_TIMES = REVOTED.format("seen,sent", "2024-06-01,2024-01-01", "2024-01-01,2024-06-01")


@pytest.mark.parametrize(
    ("content", "settings", "expected"),
    [
        (TWO_TIMES, {"time_column": "seen"}, {"a": {"cat": 1}}),
        (REVOTED.format("time", 2, 1), {"time_column": "time"}, {"a": {"cat": 1}}),
        ("image,species,site\na,cat,north\nb,dog,south", {"label_column": "species"}, ONE_EACH),
        ("image,label,label 2\na,cat,cat\nb,dog,dog\nc,,x", {"label_column": "label"}, ONE_EACH),
        (
            "image,filename,label\nb.png,a.png,cat\na.png,b.png,dog",
            {"image_column": "filename"},
            ONE_EACH,
        ),
        (
            "image,variable,value\na,cat,2\na,dog,0\nb,cat,0\nb,dog,2",
            {"label_column": "variable", "count_column": "value"},
            TWICE,
        ),
    ],
)
def test_naming_the_column_that_an_error_asks_for(
    read_labels, tallies, content, settings, expected
):
    given = {}
    for name, value in settings.items():
        with pytest.raises(UserError, match=f"--{name.replace('_', '-')} "):
            read_labels(content, **given)
        given[name] = value
    assert tallies(read_labels(content, **given)) == expected


def test_labels_that_a_list_of_classes_leaves_out(read_labels, tallies):
    table = "image,label\na,cat\nb,dog\nc,blurred"
    with pytest.raises(UserError, match=r"leaves out.*--no-label.*\n  blurred"):
        read_labels(table, classes="dog,cat")
    data = read_labels(table, classes="dog,cat", no_label="blurred")
    assert data.classes == ("dog", "cat") and tallies(data) == ONE_EACH


@pytest.mark.parametrize(
    ("other", "both"),
    [
        ("image,species\nb,dog", ONE_EACH),
        ("image,annotator,label\nb,x,dog", ONE_EACH),
        ("image,x,y\nb,cat,dog", None),
        ("b.png,dog", None),
        ("image,species,length\nb,carp,3", None),
    ],
)
def test_a_sheet_of_another_layout(read_labels, advised, tallies, workbook, other, both):
    book = {
        "content": workbook({"all, May": "image,label\na,cat", "more": other}),
        "name": "v.xlsx",
    }
    with pytest.raises(UserError, match="'more'") as caught:
        read_labels(**book)
    assert tallies(read_labels(**book, **advised(caught.value, "--sheets"))) == {"a": {"cat": 1}}
    if both:
        assert tallies(read_labels(**book, sheets='"all, May",more')) == both
    else:
        with pytest.raises(UserError, match="--sheets"):
            read_labels(**book, sheets='"all, May",more')


@pytest.mark.parametrize(
    ("occurrence", "order"), [(0, ["1", "10", "2"]), (1, ["1", "2", "10"])], ids=["text", "natural"]
)
def test_the_order_of_a_count_matrix(read_labels, advised, tallies, occurrence, order):
    file = np.eye(3), ["1.png", "2.png", "10.png"], "v.npy"
    with pytest.raises(UserError, match=r"row 1 is 10\.png by characters") as caught:
        read_labels(*file)
    data = read_labels(*file, **advised(caught.value, "--row-order", occurrence))
    assert tallies(data) == {name: {str(at): 1} for at, name in enumerate(order)}


@pytest.mark.parametrize(
    ("tops", "occurrence"),
    [
        (["2013", "2014"], 1),
        (["Kiel", "Nice"], 1),
        (["2019_spring", "2020_spring"], 1),
        (["Kiel/2013", "Nice/2014", "Nice/2013", "Kiel/2014"], 2),
        (["train/fold1", "train/fold2", "test/fold1"], 1),
        (["2013/training", "2014/training", "2014/testing"], 1),
    ],
)
def test_folders_above_the_classes(make_images, advised, tops, occurrence):
    folder = make_images([f"{top}/{name}/1.png" for top in tops for name in ("cat", "dog")])
    with pytest.raises(UserError, match=f"--class-level {occurrence + 1} for cat, dog") as caught:
        sources.read(folder, DataOptions(), print)
    settings = advised(caught.value, "--class-level", occurrence)
    data = sources.read(folder, DataOptions(**settings), print)
    assert [data.classes[at] for at in data.truth] == [name.split("/")[-2] for name in data.names]


@pytest.mark.parametrize("tops", [["day 1", "day 3"], ["SiteA", "SiteB"], ["cat", "dog", "test"]])
def test_classes_that_are_named_like_places(make_images, advised, tops):
    folder = make_images([f"{top}/1.png" for top in tops])
    with pytest.raises(UserError, match="named like dates, places or splits") as caught:
        sources.read(folder, DataOptions(), print)
    settings = advised(caught.value, "--class-level")
    assert sources.read(folder, DataOptions(**settings), print).classes == tuple(tops)
