"""A table of text, for a terminal, Markdown or HTML."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

from embodied.text import for_markdown, printable

ABSENT = "–"


@dataclass(frozen=True)
class Table:
    rows: Sequence[dict[str, str]]  # heading -> cell. A column with nothing in it is left out
    prose: Sequence[str] = ()  # the headings of columns that hold words; the rest hold figures

    def plain(self) -> str:
        lines = self._lines()
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        pads = [str.ljust if heading in self.prose else str.rjust for heading in lines[0]]
        return "\n".join(
            "  ".join(pad(cell, width) for pad, cell, width in zip(pads, line, widths, strict=True)).rstrip()
            for line in lines
        )

    def markdown(self) -> str:
        headings, *body = self._lines()
        rule = ["---" if heading in self.prose else "---:" for heading in headings]
        lines = [headings, rule, *([for_markdown(cell) for cell in line] for line in body)]
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)

    def html(self) -> str:
        headings, *body = self._lines()
        classes = ["prose" if heading in self.prose else "figure" for heading in headings]

        def row(tag: str, line: Sequence[str]) -> str:
            cells = zip(classes, line, strict=True)
            return (
                f"<tr>{''.join(f'<{tag} class={kind}>{escape(cell)}</{tag}>' for kind, cell in cells)}</tr>"
            )

        rows = "\n".join([row("th", headings), *(row("td", line) for line in body)])
        return f'<div class="table"><table>{rows}</table></div>'

    def _lines(self) -> list[list[str]]:
        headings = [key for key in self.rows[0] if any(row[key] != ABSENT for row in self.rows)]
        return [headings, *([printable(row[key]) for key in headings] for row in self.rows)]


def figure(value: float | None, percent: bool = False, signed: bool = False) -> str:
    if value is None:
        return ABSENT
    sign = "+" if signed else ""
    return format(value, f"{sign}z.1%" if percent else f"{sign},.0f" if abs(value) >= 1000 else f"{sign}z.4g")


def span(ends: Sequence[float] | None, percent: bool = False, signed: bool = False) -> str:
    return ABSENT if ends is None else " to ".join(figure(end, percent, signed) for end in ends)
