"""The report's folder: one page that works offline, and the same numbers in three text formats."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from qspt.core.files import staged_files
from qspt.core.run import claim_folder, record_settings
from qspt.eval.report import escaping, plots
from qspt.eval.report.boards import read_boards
from qspt.eval.report.published import published_tables
from qspt.eval.report.samples import Gallery
from qspt.eval.report.spreadsheets import write_spreadsheets
from qspt.eval.report.standings import Standings
from qspt.eval.report.tables import comparison_table, full_table, paper_table

TEMPLATES = Path(__file__).parent / "templates"
PAGE = "index.html"
AUDIO = "audio"


class Section:
    """All that the templates show of one board."""

    def __init__(self, standings: Standings, gallery: Gallery) -> None:
        self.board = standings.board
        self.paper, self.full = paper_table(standings), full_table(standings)
        self.comparisons = comparison_table(standings)
        self.legend, self.plots = plots.legend(standings), plots.bitrate_plots(standings)
        self.samples, self.worst = gallery.side_by_side(), gallery.worst()


def write_report(folders: Sequence[str | Path], out: str | Path) -> Path:
    """Report on the evaluations in `folders`, and return the page's path. An earlier report is replaced."""
    boards, out = list(map(Standings, read_boards([Path(folder) for folder in folders]))), Path(out)
    published = published_tables({standings.board.protocol.task for standings in boards})
    with claim_folder(out):
        record_settings(out, "report", {})
        with staged_files(out, last=PAGE) as stage:
            sections = [
                Section(standings, Gallery(standings.board, stage, f"{AUDIO}/{number}"))
                for number, standings in enumerate(boards, 1)
            ]
            for name in (PAGE, "leaderboard.md", "leaderboard.tex"):
                text = _render(name, sections=sections, published=published, box=plots)
                (stage / name).write_text(text, encoding="utf-8")
            write_spreadsheets(stage, boards)
            shutil.rmtree(out / AUDIO, ignore_errors=True)
    return out / PAGE


def _render(name: str, **content: Any) -> str:
    """Every value that a template prints is escaped for its format."""
    escape = {".md": escaping.markdown, ".tex": escaping.latex}.get(Path(name).suffix)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=escape is None,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        # Given the context, Jinja leaves the template's own text alone.
        finalize=escape and jinja2.pass_context(lambda _, value: escape(value)),
    )
    return environment.get_template(f"{name}.j2").render(content)
