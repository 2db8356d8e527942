"""Quality against bitrate: the coordinates of one small plot for each of the paper's scores."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from qspt.eval.metrics import Column
from qspt.eval.report.standings import Standings
from qspt.eval.report.tables import score_cell
from qspt.eval.results import System

LEFT, RIGHT, TOP, BOTTOM = 44, 308, 10, 170  # The axes' box, in the plot's own units.

Ticks = list[tuple[float, str]]


@dataclass(frozen=True)
class Point:
    """`low` and `high` are the heights of the interval's ends."""

    x: float
    y: float
    low: float
    high: float
    title: str
    failed: bool


@dataclass(frozen=True)
class Plot:
    """`series` is by a system's place in the legend. `truth` is the height of the recordings' own score."""

    column: Column
    series: dict[int, list[Point]]
    truth: float | None
    x_ticks: Ticks
    y_ticks: Ticks


def legend(standings: Standings) -> list[str]:
    return list(dict.fromkeys(system.name for system in standings.board.systems if system.bitrate))


def bitrate_plots(standings: Standings) -> list[Plot]:
    plots = (_plot(standings, column) for column in standings.columns if column.headline)
    return [plot for plot in plots if plot]


def _plot(standings: Standings, column: Column) -> Plot | None:
    shown: list[tuple[System, float, list[float]]] = []
    for system in standings.board.systems:
        if system.bitrate and (score := system.metrics.get(column.name)) and score.value is not None:
            ends = [score.value if end is None else end for end in (score.low, score.high)]
            shown.append((system, system.bitrate, [score.value, *ends]))
    if not shown:
        return None
    recorded = standings.board.truth.metrics.get(column.name)
    truth = [recorded.value] if recorded and recorded.value is not None else []
    to_x, x_ticks = _log_axis([bitrate for _, bitrate, _ in shown])
    to_y, y_ticks = _linear_axis([*truth, *(value for *_, values in shown for value in values)])
    names, series = legend(standings), dict[int, list[Point]]()
    for system, bitrate, (value, low, high) in sorted(shown, key=lambda item: item[1]):
        cell = score_cell(system.metrics[column.name], column)
        title = f"{system.label}: {cell.text} at {bitrate:.0f} bit/s" + f", {cell.failed} failed" * bool(
            cell.failed
        )
        point = Point(to_x(bitrate), to_y(value), to_y(low), to_y(high), title, bool(cell.failed))
        series.setdefault(names.index(system.name), []).append(point)
    return Plot(column, series, to_y(truth[0]) if truth else None, x_ticks, y_ticks)


def _log_axis(values: list[float]) -> tuple[Callable[[float], float], Ticks]:
    low, high = min(values) / 1.6, max(values) * 1.6

    def place(value: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * math.log(value / low) / math.log(high / low), 1)

    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)))
    ticks = [digit * 10.0**power for power in powers for digit in ((1, 2, 5) if high / low < 200 else (1,))]
    return place, [(place(t), f"{t / 1000:g}k" if t >= 1000 else f"{t:g}") for t in ticks if low <= t <= high]


def _linear_axis(values: list[float]) -> tuple[Callable[[float], float], Ticks]:
    span = max(max(values) - min(values), abs(max(values)) / 100) or 1
    unit = 10.0 ** math.floor(math.log10(span / 5))
    step = next(digit * unit for digit in (1, 2, 5, 10) if span / (digit * unit) <= 5)
    first = math.floor(min(values) / step)
    last = max(math.ceil(max(values) / step), first + 1)

    def place(value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (value / step - first) / (last - first), 1)

    return place, [(place(number * step), f"{number * step:g}") for number in range(first, last + 1)]
