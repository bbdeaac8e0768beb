"""The manual's reference, from the signatures and docstrings of the public names."""

import inspect
import re
import textwrap
from importlib import import_module
from typing import Any

_PACKAGE = "fuzzykernels"
_MODULES = (
    "",
    ".nn",
    ".compat",
    ".data",
    ".train",
    ".report",
    ".survey",
    ".audit",
    ".studies",
    ".bench",
)
_WIDTH = 100


def reference() -> str:
    """Markdown, with a section for each module."""
    parts, seen = [], []
    for module in (import_module(_PACKAGE + name) for name in _MODULES):
        parts.append(f"## `{module.__name__}`")
        for name in module.__all__:
            public = getattr(module, name)
            if callable(public) and public not in seen:
                seen.append(public)
                parts += [
                    f"### `{name}`",
                    _code(_signature(name, public), "text"),
                    _markdown(public),
                ]
    return "\n\n".join(parts)


def _signature(name: str, public: Any) -> str:
    """With no types, which differ in their spelling from one Python to the next."""
    found, nothing = inspect.signature(public), inspect.Parameter.empty
    bare = [each.replace(annotation=nothing) for each in found.parameters.values()]
    text = name + str(found.replace(parameters=bare, return_annotation=nothing))
    return textwrap.fill(text, _WIDTH, subsequent_indent="    ")


def _markdown(public: Any) -> str:
    text = (inspect.getdoc(public) or "").replace("``", "`")
    text, _, example = text.partition("Example::\n\n")
    paragraphs = [_paragraph(each) for each in text.strip().split("\n\n")]
    return "\n\n".join(paragraphs + [_code(textwrap.dedent(example))] * bool(example))


def _paragraph(text: str) -> str:
    if text.startswith(">>>"):
        return _code(text, "pycon")
    if re.match(r"\w+:\n", text):  # such as Args:
        entries = re.split(r"\n    (?! )", text)[1:]
        return "\n".join(re.sub(r"^([\w, ]+): ", r"- `\1`: ", " ".join(e.split())) for e in entries)
    return text


def _code(text: str, language: str = "python") -> str:
    return f"```{language}\n{text}\n```"
