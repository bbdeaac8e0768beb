"""Files in the shapes that labelling tools write, and the questions that other files get."""

import csv
import io
import json
import zipfile
from urllib.parse import quote

import openpyxl
import pytest

from fuzzykernels.errors import UserError

IMAGES = ["pets/a b.png", "pets/é.png", "pets/1.png", "pets/2.png"]
# The image, who answered, what, and whether the work stands.
WORK = [
    (0, "1", "cat", True),
    (0, "2", "cat", True),
    (0, "3", "dog", False),
    (1, "1", "cat", True),
    (1, "2", "dog", True),
    (2, "1", "dog", True),
]
VOTES = [[2, 0], [1, 1], [0, 1], [0, 0]]
URLS = ["https://x.test/a%20b.png?key=1", "https://x.test/%C3%A9.png", "s3://bucket/1.png"]
UPLOADS = [f"/data/upload/3/0a1b2c3{at}-{name}.png" for at, name in enumerate(["a_b", "é", "1"])]


def zooniverse(image, who, label, more=()):
    tasks = [{"task": "T0", "task_label": "Which, of these?", "value": label}, *more]
    subject = {"50": {"retired": None, "Filename": IMAGES[image][5:], "site": "x"}}
    return ["9", who, "7", json.dumps(tasks), json.dumps(subject), "50"]


ZOONIVERSE = "classification_id user_name workflow_id annotations subject_data subject_ids"
EXPORTS = {
    "mturk": [
        "HITId WorkerId AssignmentStatus Input.image_url Answer.category.label Approve Reject",
        *(["H", w, "Approved" if ok else "Rejected", URLS[n], v] for n, w, v, ok in WORK),
    ],
    "toloka": [
        "INPUT:image OUTPUT:result GOLDEN:result ASSIGNMENT:worker_id ASSIGNMENT:status",
        *([URLS[n], v, "cat", w, "SUBMITTED" if ok else "REJECTED"] for n, w, v, ok in WORK),
    ],
    "label-studio": [
        "annotation_id annotator kind id image lead_time updated_at",
        *(["5", w, v, str(2 - n), UPLOADS[n], "2.5", "2026-02"] for n, w, v, ok in WORK if ok),
        ["4", "1", "cat", "0", UPLOADS[2], "2.5", "2026-01"],  # Older work is further down.
    ],
    "zooniverse": [ZOONIVERSE, *(zooniverse(n, w, v) for n, w, v, ok in WORK if ok)],
}


def saved(rows, separator=",", **style):
    rows = [row.split() if isinstance(row, str) else row for row in rows]
    if separator == "xlsx":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append([int(cell) if cell.isdigit() else cell for cell in row])
        book.create_sheet().append(["image", "label"])
        book.save(file := io.BytesIO())
        return {"content": file.getvalue(), "name": "votes.xlsx"}
    csv.writer(text := io.StringIO(), delimiter=separator, **style).writerows(rows)
    return {"content": text.getvalue()}


def votes(data):
    return [data.votes[data.names.index(name)].tolist() for name in IMAGES]


@pytest.mark.parametrize("separator", [",", ";", "\t", "xlsx"])
@pytest.mark.parametrize("resaved", [False, True])
@pytest.mark.parametrize("tool", EXPORTS)
def test_an_export_gives_its_votes_however_it_is_saved(read_labels, tool, separator, resaved):
    header, *rows = EXPORTS[tool]
    rows = [["Name", "pets"], [], header.upper(), [], *rows] if resaved else [header, *rows]
    data = read_labels(**saved(rows, separator), images=IMAGES)
    assert data.classes == ("cat", "dog") and votes(data) == VOTES
    assert f"as {tool}; image from" in read_labels.notes


def test_label_studios_json_has_no_votes_of_models_or_of_cancelled_work(read_labels):
    def result(label):
        return [{"type": "choices", "from_name": "kind", "value": {"choices": [label]}}]

    tasks = [
        {
            "id": 2 - number,
            "data": {"image": f"/data/local-files/?d={quote(IMAGES[number])}", "kind": "x"},
            "predictions": [{"result": result("bird")}],
            "annotations": [
                {"completed_by": {"id": w}, "was_cancelled": not ok, "result": result(v)}
                for n, w, v, ok in WORK
                if n == number
            ],
        }
        for number in range(3)
    ]
    tasks.append({"id": 7, "data": {"image": "2.png", "kind": "x"}, "annotations": []})
    assert votes(read_labels(json.dumps(tasks), IMAGES, "export.json")) == VOTES
    least = [{"image": UPLOADS[n], "kind": v, "annotator": int(w)} for n, w, v, ok in WORK if ok]
    assert votes(read_labels(json.dumps(least), IMAGES, "export.json")) == VOTES


def test_two_questions_need_a_choice_and_two_answers_are_refused(read_labels):
    more = [{"task": "T1", "value": ["big", "wet"]}]
    file = saved([ZOONIVERSE, *(zooniverse(n, w, v, more) for n, w, v, ok in WORK if ok)])
    with pytest.raises(UserError, match=r"any of T0, T1.*--label-column"):
        read_labels(**file, images=IMAGES)
    assert votes(read_labels(**file, images=IMAGES, label_column="T0")) == VOTES
    with pytest.raises(UserError, match="not one class"):
        read_labels(**file, images=IMAGES, label_column="T1")


def test_any_flat_table_is_read_with_the_flags_that_its_error_names(read_labels):
    rows = [[IMAGES[n][5:-4], w, v, "x"] for n, w, v, ok in WORK if ok]
    file = saved([["A", "longer", "title", "than", "this"], "specimen who verdict site", *rows])
    with pytest.raises(UserError, match="--image-column NAME --label-column NAME"):
        read_labels(**file, images=IMAGES)
    flags = {"image_column": "Specimen", "label_column": "verdict", "annotator_column": "who"}
    assert votes(read_labels(**file, images=IMAGES, **flags)) == VOTES
    assert "image from specimen; label from verdict; annotator from who" in read_labels.notes
    with pytest.raises(UserError, match="no column 'whom', which --annotator-column needs"):
        read_labels(**file, images=IMAGES, **flags | {"annotator_column": "whom"})


def test_a_tasks_number_is_not_taken_for_a_files_stem(read_labels):
    images = ["1.png", "2.png"]
    data = read_labels("id,url,label\n1,http://x.test/2.png,cat\n2,1.png,dog", images)
    assert data.labels.tolist() == [1, 0]
    lost = "id,image,label\n1,lost-2.png,cat\n2,lost-1.png,dog"
    with pytest.raises(UserError, match="numbers under id may do so by chance"):
        read_labels(lost, images)
    assert read_labels(lost, images, image_column="id").labels.tolist() == [0, 1]


def test_two_uploads_of_one_name_are_not_put_on_one_image(read_labels):
    uploads = "upload/1/00000000-a.png,cat\nupload/1/00000001-a.png,dog\nupload/1/00000002-b.png,x"
    assert read_labels(f"image,label\n{uploads}").votes.tolist() == [[0], [1], [0], [0]]


def test_a_percent_sign_in_a_files_own_name_is_no_escape(read_labels):
    data = read_labels("image,label\na%20b.png,x\na b.png,y", ["a b.png", "a%20b.png"])
    assert data.labels.tolist() == [1, 0]


def test_a_whole_number_is_one_class_however_pandas_wrote_it(read_labels):
    data = read_labels("image,annotator_1,annotator_2\na,0,\nb,1,1.0\nc,0,2.0")
    assert data.classes == ("0", "1", "2") and data.fuzzy.tolist() == [0, 0, 1, 0]


BY_CHANCE = "\n".join(f"{n},{'ab'[n % 2]},{'ab'[n // 2 % 2]}" for n in range(24))


@pytest.mark.parametrize(
    ("content", "doubt"),
    [
        ("image,A1,A2\na,0.0,\nb,,1.0\nc,1.0,\nd,,0.0", "counts of votes for classes, or"),
        ("image,kind,site\na,cat,north\nb,dog,south\nc,other,other", "only a few of their words"),
        (f"image,wet,large\n{BY_CHANCE}", "little more than by chance"),
        ("image,answer,check,who\na,cat,cat,x\na,dog,cat,y\nb,dog,dog,x", "several rows that"),
        ("image,kind,predicted\na,cat,cat\nb,dog,dog", "predicted is not named like a person"),
        ("image,class,category\na,cat,x\nb,dog,x", "any of class, category"),
        ("image,label,label 2\na,cat,dog\nb,dog,dog", "any of label, label 2"),
        ("image,label,expert\na,cat,True\na,dog,True", "named like a column of people"),
        ("image,filename,label\na.png,b.png,cat", "name different images"),
    ],
)
def test_a_table_with_two_readings_gets_a_question(read_labels, content, doubt):
    columns = content.partition("\n")[0].replace(",", ", ")
    with pytest.raises(UserError, match=f"{doubt}.*Its columns are {columns}. Add --"):
        read_labels(content)


def test_annotators_columns_can_be_listed(read_labels):
    data = read_labels("image,x,y,z\na,cat,dog,cat\nb,cat,cat,dog", label_column="x, y")
    assert data.votes[:2].tolist() == [[1, 1], [2, 0]]


ECOTAXA = "img_file_name object_id object_annotation_status object_annotation_category"
SAMPLES = {
    "s1/ecotaxa_1.tsv": [
        f"{ECOTAXA} object_annotation_hierarchy",
        ["[t]"] * 5,
        ["1.png", "o1", "validated", "larvae", "living>Annelida>larvae"],
        ["2.png", "o2", "X", "egg", "living>egg"],
    ],
    "s2/ecotaxa_2.tsv": [
        ["object_annotation_hierarchy", *ECOTAXA.split()],
        ["living>Crustacea>larvae", "3.png", "o3", "validated", "larvae"],
        ["living>egg", "4.png", "o4", "validated", "egg"],
    ],
}


@pytest.mark.parametrize("form", ["joined", "archive", "folder"])
def test_an_ecotaxa_export_of_several_tables_keeps_taxa_apart(read_labels, tmp_path, form):
    quoted = {"separator": "\t", "quoting": csv.QUOTE_ALL}
    texts = {name: "\ufeff" + saved(rows, **quoted)["content"] for name, rows in SAMPLES.items()}
    images, file = ["s1/1.png", "s1/2.png", "s2/3.png", "s2/4.png"], io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, text in texts.items():
            archive.writestr(name, text)
    if form == "joined":
        data = read_labels("".join(texts.values()), images)
    else:
        images.append("s2/1.png")  # Only its table's folder tells it from the other.
        zipfile.ZipFile(file).extractall(tmp_path / "export")
        given = {"labels": str(tmp_path / "export")} if form == "folder" else {}
        data = read_labels(file.getvalue(), images, "export.zip", **given)
    assert data.classes == ("egg", "larvae<Annelida", "larvae<Crustacea")
    assert [int(data.labels[data.names.index(name)]) for name in images[:4]] == [1, -1, 2, 0]


def test_an_object_with_two_categories_is_refused(read_labels):
    rows = [ECOTAXA, ["a.png", "o", "validated", "egg"], ["a.png", "o", "validated", "larva"]]
    with pytest.raises(UserError, match="two categories or statuses"):
        read_labels(**saved(rows))
