"""One evaluation's scores as plain text, for a terminal."""

from qspt.eval.report.columns import columns_of
from qspt.eval.report.tables import Cell, notes_of, score_cell
from qspt.eval.results import Results, System


def summary(results: Results) -> str:
    """A line for each score, and a column for each system."""
    systems = results.systems
    lines = [["", *(system.label for system in systems)]]
    if any(system.bitrate for system in systems):
        lines.append(["bit/s", *(f"{system.bitrate:.6g}" if system.bitrate else "" for system in systems)])
    for column in columns_of(systems, results.columns):
        lines.append([column.name, *(_text(score_cell(s.metrics.get(column.name), column)) for s in systems)])
    widths = [max(map(len, cells)) for cells in zip(*lines)]
    table = ["   ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
    return "\n".join(table + [_notes(system) for system in systems if notes_of(system)])


def _text(cell: Cell) -> str:
    text = "-" if cell.value is None else cell.text
    text += f" [{cell.interval}]" if cell.interval else ""
    return text + (f" {cell.failed} failed" if cell.failed else "")


def _notes(system: System) -> str:
    return f"{system.label}: {'; '.join(notes_of(system))}"
