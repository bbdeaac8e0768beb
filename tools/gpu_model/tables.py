"""Figures as rows of text or of Markdown."""

from collections.abc import Sequence

from tools.gpu_model.model import Figures

# A heading, a width (negative for text) and a template, which is blank where a figure is missing.
Column = tuple[str, int, str]
_TRAFFIC: tuple[Column, ...] = (
    ("µs", 6, "{predicted_us:.1f}"),
    ("Limit", -7, "{limit}"),
    ("Instr/B", 7, "{instructions_per_byte:.1f}"),
    ("MB", 7, "{megabytes:.2f}"),
    ("Blocks/slots", 12, "{blocks}/{slots}"),
    ("Spill", 5, "{spilled_bytes}"),
    ("Tensor", 6, "{tensor_cores}"),
    ("Sector", 6, "{sector_share:.0%}"),
    ("Conflicts", 9, "{conflicts_per_access:.2f}"),
)
STEP: tuple[Column, ...] = (
    ("Loss", -30, "{loss}"),
    ("Shape", -12, "{size}"),
    ("Type", -8, "{dtype}"),
    ("Backend", -7, "{backend}"),
    *_TRAFFIC[:4],
    ("÷ least", 7, "{bytes_over_least:.2f}"),
    *_TRAFFIC[4:],
)
LAUNCH: tuple[Column, ...] = (
    *_TRAFFIC,
    ("Warp instr", 11, "{instructions:,}"),
    ("Threads", 7, "{threads}"),
    ("Regs", 4, "{registers}"),
    ("Shared", 6, "{shared_bytes}"),
    ("Ld/st B", 7, "{widest_load}/{widest_store}"),
    ("Kernel", -6, "{kernel}"),
)


def _line(columns: Sequence[Column], cells: Sequence[str], markdown: bool) -> str:
    if markdown:
        return f"| {' | '.join(cells)} |"
    padded = zip(cells, (width for _, width, _ in columns), strict=True)
    return "  ".join(
        x.rjust(width) if width > 0 else x.ljust(-width) for x, width in padded
    ).rstrip()


def heading(columns: Sequence[Column], markdown: bool) -> str:
    line = _line(columns, [title for title, _, _ in columns], markdown)
    rule = "".join("--:|" if width > 0 else "---|" for _, width, _ in columns)
    return f"{line}\n|{rule}" if markdown else line


def row(columns: Sequence[Column], figures: Figures, markdown: bool) -> str:
    known = {name: value for name, value in figures.items() if value is not None}
    known |= {"megabytes": known["bytes"] / 1e6, "size": "×".join(map(str, known.get("shape", ())))}
    known["tensor_cores"] = "yes" if known.get("tensor_cores") else ""

    def cell(template: str) -> str:
        try:
            return template.format_map(known)
        except KeyError:
            return ""

    return _line(columns, [cell(template) for _, _, template in columns], markdown)


def histogram(figures: Figures) -> str:
    """Each opcode's count in an average warp."""
    warps = figures["blocks"] * figures["threads"] // 32
    counts = (f"{name} {count / warps:.1f}" for name, count in figures["opcodes"].items())
    return f"{figures['instructions'] / warps:.0f} a warp: {', '.join(counts)}"
