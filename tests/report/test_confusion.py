from types import SimpleNamespace

import numpy as np
import pytest
import torch

from fuzzykernels.report.page.confusion import describe_confusion, short_names


@pytest.mark.parametrize("classes", [40, 300])
def test_the_matrix_drops_no_error(classes):
    """All of the last class go to one that has no error of its own. Every other has one."""
    truth = np.arange(classes).repeat(8)
    predicted = np.where(truth == classes - 1, 0, truth)
    predicted[8:-8:8] += 1
    names = [f"class {number}" for number in range(classes)]
    data = SimpleNamespace(classes=names, truth=torch.tensor(truth), names=list(map(str, truth)))
    run = SimpleNamespace(data=data, scored=lambda: (np.arange(len(truth)), predicted))
    shown, _ = describe_confusion(run)
    errors = [cell for row in shown["matrix"] for cell in row if cell and not cell["is_right"]]
    assert sum(cell["count"] for cell in errors) == shown["errors"] == classes + 6
    assert shown["largest"][0]["title"] == f"class {classes - 1}, predicted as class 0"
    assert max(errors, key=lambda cell: cell["shade"]) is shown["largest"][0]


def test_long_names_keep_the_part_that_tells_them_apart():
    stem = "Crustacea>Maxillopoda>Copepoda>Calanoida>"
    names = [f"{stem}Acartia", f"{stem}Calanus", "an unrelated and rather long name", "a b", "a c"]
    assert short_names(names) == ["…Calanoida>Acartia", "…Calanoida>Calanus", *names[2:]]
    alike = [f"{genus} of the upper water column {stage}" for genus in "AB" for stage in "12"]
    assert short_names(alike) == alike
