"""A template, with its style, scripts and pictures, as one file that opens offline."""

from datetime import date
from pathlib import Path
from typing import Any

import jinja2

import fuzzykernels as fk
from fuzzykernels.files import write_bytes
from fuzzykernels.tables import counted


def render(template: str, path: Path, **variables: Any) -> None:
    """``variables`` has the ``title``, and the ``content`` that the scripts read."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(
            [Path(__file__).with_name(n) for n in ("layout", "scripts")]
        ),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["count"] = "{:,}".format
    templates.filters["counted"] = counted
    usual = {"day": date.today(), "release": fk.__version__}
    page = templates.get_template(template).render(usual | variables)
    write_bytes(path, page.encode("utf-8", "backslashreplace"))
