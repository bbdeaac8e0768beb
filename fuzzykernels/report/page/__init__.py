"""``report.html``: one file with its own pictures, style and script."""

from pathlib import Path

import jinja2

from fuzzykernels.data.image_set import ImageSet
from fuzzykernels.files import write_bytes
from fuzzykernels.report.finished import FinishedRun
from fuzzykernels.report.page import galleries, summary
from fuzzykernels.train.runs.folder import RunFolder


def write_report(folder: RunFolder, source: str | Path, data: ImageSet) -> Path:
    """Write the report of a finished run whose ``data`` is at hand."""
    return write_page(FinishedRun.beside(folder, source, data, folder.read_settings()))


def write_page(run: FinishedRun) -> Path:
    """Write the report into the run's folder."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("page.html").render(
        **summary.describe(run), content=galleries.describe(run)
    )
    write_bytes(run.folder.report, page.encode("utf-8", "backslashreplace"))
    return run.folder.report
