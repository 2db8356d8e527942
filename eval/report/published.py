"""The paper's own figures. They stand in tables of their own, and are never ranked with measured ones."""

from collections.abc import Collection
from pathlib import Path

import yaml

from qspt.eval.report.tables import Cell, Heading, Row, Table


def published_tables(tasks: Collection[str]) -> dict[str, Table]:
    """By title. Audio files may be reconstructions or TTS, so they get every table."""
    groups = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes())
    chosen = [table for task, tables in groups.items() if {task, "audio"} & set(tasks) for table in tables]
    return {
        table["title"]: Table(
            [Heading(*heading) for heading in table["headings"]],
            [Row(name, [], [Cell(float(x), x) for x in row.split()]) for name, row in table["rows"].items()],
        )
        for table in sorted(chosen, key=lambda table: table["title"])
    }
