"""What has one meaning is read, to the last cell that could change a label."""

import csv
import io
import json

import numpy as np
import openpyxl
import pytest

from fuzzykernels.data import sources
from fuzzykernels.data.image_set import Split
from fuzzykernels.data.labels.own_file import write_label_file
from fuzzykernels.data.options import DataOptions
from fuzzykernels.data.rounds import handed_on
from fuzzykernels.errors import UserError

COUNTED = {"a": {"cat": 1, "dog": 9}, "b": {"dog": 10}}
CORRECTED = {"a": {"dog": 1}, "b": {"cat": 1}}


@pytest.mark.parametrize("header", ["label,count", "Species,N Votes", "class,n", "label,Freq"])
def test_a_column_of_counts_holds_the_votes(read_labels, tallies, header):
    rows = "a,cat,1\na,dog,9\nb,cat,0\nb,dog,10\nc,cat,0\nc,dog,NA"
    assert tallies(read_labels(f"image,{header}\n{rows}")) == COUNTED


def test_a_count_of_animals_takes_no_label_away(read_labels, tallies):
    votes = read_labels("image,label,n_votes\na,cat,3\na,cat,3\na,dog,3")
    assert tallies(votes) == {"a": {"cat": 2, "dog": 1}}
    data = read_labels("image,label,count\na,fox,3\nb,empty,0")
    assert tallies(data) == {"a": {"fox": 1}, "b": {"empty": 1}}


def history(title, june, january):
    rows = f"a,x,dog,{june}\nb,x,dog,{january}\na,x,cat,{january}\nb,x,cat,{june}"
    return f"image,annotator,label,{title}\n{rows}"


@pytest.mark.parametrize(
    "column",
    [
        ("timestamp", "2024-06-01T08:00:00Z", "2024-01-07T09:00:00Z"),
        ("created_at", "2024-06-01 08:00:00 UTC", "2024-01-07 09:00:00 UTC"),
        ("when", "2024-06-01T09:30:00+00:00", "2024-06-01T10:00:00+02:00"),
        ("Zeitpunkt", "01.06.2024 08:00", "31.01.2024 09:00"),
        ("date", "6/1/2024", "1/31/2024"),
        ("date", "6/6/2024", "1/1/2024"),
        ("done", "Sat Jun 01 08:00:00 PDT 2024", "Sun Jan 07 09:00:00 PST 2024"),
        ("done", "1 June 2024", "7 January 2024"),
        ("shot", "2024:06:01 09:00:00", "2024:01:01 17:00:00"),
        ("stamp", "20240601_090000", "20240101_170000"),
        ("saved", "2024-06-01_09-00-00", "2024-01-01_17-00-00"),
        ("js", "Sat Jun 01 2024 09:00:00 GMT-0200 (Zone)", "Sat Jun 01 2024 12:00:00 GMT+0200 (Z)"),
        ("labeled_at", "1717228800", "999999999"),
        ("response_date", "2024-06-01", "2024-01-07"),
        ("created_at,updated_at", "2024-06-01,NULL", "2024-01-01,2024-01-07"),
        ("candidate_id,validated,ts", "1,0,1717228800", "2,1,999999999"),
        ("time", "1717228800", "999999999"),
        ("date,time", "2024-06-01,08:00", "2024-01-07,09:00"),
        ("date,time", "2024-06-01,10:00", "2024-06-01,9:00"),
        ("created_at,updated_at", "2023-01-01,2024-06-01", "2024-01-07,"),
        ("taken_on,timestamp,lead_time", "2020-05-05,2024-06-01,1", "2020-05-05,2024-01-07,9"),
    ],
    ids=" ".join,
)
def test_an_annotators_newest_vote_counts(read_labels, tallies, column):
    assert tallies(read_labels(history(*column))) == CORRECTED


def test_the_newest_row_counts_among_annotators_columns(read_labels, tallies):
    table = "image,rater1,rater2,date\na,dog,dog,2024-06-01\na,cat,,2024-01-07"
    assert tallies(read_labels(table)) == {"a": {"dog": 2}}


SPLIT_UP = {"a": {"cat": 1}, "b": {"dog": 1}}


@pytest.mark.parametrize(
    "sheets",
    [
        {"May": "image,label\na,cat", "June": "Batch 2\nlabel,image\ndog,b"},
        {"May": "image,label\na,cat", "June": "File name,Class\nb.png,dog"},
        {".old": "image,label\na,bird", "new": "image,label\na,cat\nb,dog"},
        {"Read me": "Version,2\nBy,us", "labels": "image,label\na,cat\nb,dog"},
        {"sites": "image,site,depth\na,north,3", "labels": "image,label\na,cat\nb,dog"},
        {"labels": "image,label\na,cat\nb,dog", "legend": "id,class\nc,cat\nd,dog"},
        {"May": "image,cat,dog\na,1,0", "June": "image,dog,cat\nb,1,0"},
    ],
    ids=" ".join,
)
def test_every_visible_sheet_of_labels_is_read(read_labels, tallies, workbook, sheets):
    assert tallies(read_labels(workbook(sheets), name="votes.xlsx")) == SPLIT_UP


def test_a_problem_is_placed_on_its_sheet(read_labels, workbook):
    read_labels(
        workbook({"May": "image,label\na,cat", "June": "image,label\nq,dog"}), name="v.xlsx"
    )
    assert "sheet 'June', row 2: q" in read_labels.notes


@pytest.mark.parametrize("name", ["date", "path", "note", "index", "time", "total", "split", "-"])
@pytest.mark.parametrize("extra", [0, 1])
def test_a_class_may_be_named_like_a_description(read_labels, name, extra):
    counts = [[5 + extra * (n % 3), 0, 0] for n in range(4)] + [[0, 5, 0], [0, 0, 5], [1, 4, 0]] * 4
    rows = (
        f"{n}.png,{n + 1},{a},{b},{c},{a + b + c},20240101" for n, (a, b, c) in enumerate(counts)
    )
    table = "\n".join([f"image,id,fig,{name},plum,sum,timestamp", *rows])
    table = table.replace("plum", other := "+" if name == "-" else "plum")
    data = read_labels(table, [f"{n}.png" for n in range(len(counts))])
    assert sorted(data.classes) == sorted(["fig", name, other])
    columns = [data.classes.index(each) for each in ("fig", name, other)]
    assert [data.votes[data.names.index(f"{n}.png"), columns].tolist() for n in range(16)] == counts


def test_two_classes_may_both_be_named_like_descriptions(read_labels, tallies):
    data = read_labels("image,date,fig\na,5,0\nb,4,1\nc,3,2")
    assert data.votes.tolist() == [[5, 0], [4, 1], [3, 2], [0, 0]]
    data = read_labels("image,date,note\na,5,0\nb,1,4\nc,0,5")
    assert tallies(data) == {"a": {"date": 5}, "b": {"date": 1, "note": 4}, "c": {"note": 5}}


def test_a_missing_count_is_no_vote(read_labels, tallies):
    assert tallies(read_labels("image,cat,dog\na,1,9\nb,NA,10\nc,NA,NA")) == COUNTED


@pytest.mark.parametrize(
    ("answer", "nothing"),
    [
        (lambda label: label, "unknown answer label"),
        (lambda label: [label], ["unknown answer label"]),
        (
            lambda label: [
                {"select_label": "Species", "option": True, "value": "f3", "label": label}
            ],
            [{"select_label": "Species"}],
        ),
        (
            lambda label: [{"select_label": "Species", "option": False, "value": label}],
            [{"select_label": "Species", "option": False, "value": None}],
        ),
    ],
)
def test_zooniverses_marks_for_no_answer_and_its_times(read_labels, tallies, answer, nothing):
    work = [("a", answer("dog"), 6), ("a", answer("cat"), 1), ("b", answer("cat"), 1)]
    writer = csv.writer(text := io.StringIO())
    writer.writerow(["user_name", "created_at", "annotations", "subject_data"])
    for name, value, month in [*work, ("c", nothing, 1)]:
        cells = [{"task": "T0", "value": value}], {"7": {"Filename": f"{name}.png"}}
        writer.writerow(["x", f"2024-0{month}-01 08:00:00 UTC", *map(json.dumps, cells)])
    assert tallies(read_labels(text.getvalue())) == CORRECTED


SPELT = "image,label\na,sea star\nb,sea star\nb,Sea star\nc,sea  star\nc,SEASTAR\n"
SPELT += "c,ｓｅａ star.\nd,A\nd,a"


def test_spellings_of_a_class_are_one_but_for_single_letters(read_labels, tallies):
    data = read_labels(SPELT)
    assert data.classes == ("A", "a", "sea star") and data.labels.tolist() == [2, 2, 2, -1]
    wide = read_labels("image,x,y\na,cat,Cat\nb,dog,DOG\nc,cat,\nd,dog,")
    assert wide.classes == ("cat", "dog") and not wide.fuzzy.any()
    counts = read_labels("image,cat,Cat,dog\na,4,1,0\nb,0,0,5")
    assert tallies(counts) == {"a": {"cat": 5}, "b": {"dog": 5}}


def test_listed_spellings_stay_apart_from_round_to_round(read_labels, tmp_path):
    table = "image,label\na,Polish\nb,polish\nc,NA\nd,wax"
    data = read_labels(table, classes="Polish,polish,NA")
    assert data.classes == ("NA", "Polish", "polish", "wax")
    write_label_file(tmp_path / "own.csv", data, handed_on(data), {})
    written = (tmp_path / "own.csv").read_text()
    assert read_labels(written).labels.tolist() == data.labels.tolist()
    assert read_labels(written.replace("c.png,NA", "c.png,WAX")).classes == data.classes
    with pytest.raises(UserError, match="'POLISH' may be 'Polish' or 'polish'"):
        read_labels(table + "\nd,POLISH", classes="Polish,polish,NA")


@pytest.mark.parametrize("old", ["ppm", "JPG", "heic", "dcm"])
def test_a_converted_image_keeps_its_row(read_labels, tallies, old):
    assert tallies(read_labels(f"file,label\na.{old},cat\nimages/b.{old},dog")) == SPLIT_UP


def test_another_file_of_the_same_stem_is_not_a_conversion(read_labels, tallies):
    data = read_labels("image,label\na.png,cat\na.jpg,dog\nb.png,dog\nc.tif,cat\nc.bmp,dog")
    assert tallies(data) == SPLIT_UP


OLD_READINGS = {
    "image,label,count\na,cat,1\na,dog,9": {"a": {"cat": 1, "dog": 1}},
    history("date", "2024-06-01", "2024-01-07"): {"a": {"cat": 1}, "b": {"cat": 1}},
    "image,label\na,NA\nb,Cat\nc,cat\nd.ppm,cat": {
        "a": {"NA": 1},
        "b": {"Cat": 1},
        "c": {"cat": 1},
    },
    "image,fig,date,plum\na,5,0,0\nb,0,1,4": {"a": {"fig": 5}, "b": {"plum": 4}},
    "filename,oak,Unlabeled\na,1,0\nb,0,1": {"a": {"oak": 1}, "b": {"Unlabeled": 1}},
}


@pytest.mark.parametrize("table", OLD_READINGS)
def test_a_run_with_no_record_reads_its_table_as_it_did(read_labels, tallies, table):
    assert tallies(read_labels(table, before_records=True)) == OLD_READINGS[table]


def test_a_run_with_no_record_reads_other_files_as_it_did(
    read_labels, tallies, workbook, make_images, tmp_path
):
    book = workbook({".old": "image,label\na,cat\nb,dog", "new": "image,label\na,bird"})
    assert tallies(read_labels(book, name="v.xlsx", before_records=True)) == SPLIT_UP
    folder = make_images(["training/10.png", "testing/9.png", "testing/8.gif"], tmp_path / "tree")
    old = {"before_records": True, "image_reader": 2, "image_size": 8}
    data = sources.read(folder, DataOptions(**old), print)
    assert data.classes == ("testing", "training") and len(data.names) == 2
    np.save(tmp_path / "v.npy", np.eye(2))
    folder = make_images(["10.png", "9.png"], tmp_path / "flat")
    data = sources.read(folder, DataOptions(labels=str(tmp_path / "v.npy"), **old), print)
    assert tallies(data) == {"10": {"0": 1}, "9": {"1": 1}}


def test_a_row_of_counts_is_not_taken_for_a_header(read_labels, tallies):
    data = read_labels("image,0,1\na,1,0\nb,0,1\nc,0,5", label_format="wide-counts")
    assert tallies(data) == {"a": {"0": 1}, "b": {"1": 1}, "c": {"1": 5}}


def test_repeated_rows_are_votes_beside_notes_too(read_labels, tallies):
    data = read_labels("image,species,notes\na,cat,\na,dog,blurred")
    assert tallies(data) == {"a": {"cat": 1, "dog": 1}}


def test_sheets_keep_their_splits_and_merged_cells_hold_for_each_row(read_labels, workbook):
    sheets = {"Train": "image,label\na,cat\nb,\nc,dog", "test": "image,label\nd,dog"}
    book = openpyxl.load_workbook(io.BytesIO(workbook(sheets)))
    book["Train"].merge_cells("B2:B3")
    book.save(file := io.BytesIO())
    data = read_labels(file.getvalue(), name="v.xlsx")
    assert data.truth.tolist() == [0, 0, 1, 1] and data.splits[3] == Split.TEST


def test_a_missing_annotator_or_split_is_none(read_labels, tallies):
    data = read_labels("image,annotator,label,split\na,NA,cat,NA\na,NA,cat,NA\na,NA,dog,NA")
    assert tallies(data) == {"a": {"cat": 2, "dog": 1}}


def test_a_label_file_survives_a_round_trip_through_r(read_labels, tmp_path):
    data = read_labels("image,annotator,label\na,x,cat\nb,x,dog\nc,x,dog\nc,y,cat")
    write_label_file(tmp_path / "own.csv", data, handed_on(data), {})
    rows = csv.reader((tmp_path / "own.csv").read_text().splitlines())
    csv.writer(text := io.StringIO()).writerows([cell or "NA" for cell in row] for row in rows)
    again = read_labels(text.getvalue(), no_label="NA")
    assert again.votes.equal(data.votes) and again.labels.equal(data.labels)


@pytest.mark.parametrize("rows", ["a,True,False\nb,FALSE,TRUE", "a,x,\nb,,X"])
def test_a_tick_under_a_class_is_one_vote(read_labels, tallies, rows):
    assert tallies(read_labels(f"image,cat,dog\n{rows}")) == SPLIT_UP


def test_labelled_by_names_the_annotator(read_labels, tallies):
    table = history("date", "2024-06-01", "2024-01-07").replace("annotator", "Labeled by")
    assert tallies(read_labels(table)) == CORRECTED
