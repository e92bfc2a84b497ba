"""Draws each load's ratio to the peer as a bar on a logarithmic scale, in SVG."""

import math
from collections.abc import Sequence
from statistics import median
from xml.sax.saxutils import escape

from bench.report import Comparison

_LEFT, _WIDTH, _ROW, _TOP = 190, 520, 12, 50
_TICKS = (0.25, 0.5, 1, 2, 5, 10, 20, 50, 100, 200)
_COLOURS = ("#0b5cad", "#7fb2e5", "#b5490b", "#f0a970")


def _x(ratio: float) -> float:
    low, high = math.log(_TICKS[0]), math.log(_TICKS[-1])
    return _LEFT + _WIDTH * (min(max(math.log(ratio), low), high) - low) / (high - low)


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(text)}</text>'


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return (f'<rect x="{x:.1f}" y="{y:.0f}" width="{max(width, 1):.1f}" height="{height:.0f}" '
            f'fill="{colour}"/>')


def svg(comparisons: Sequence[Comparison]) -> str:
    series = list(dict.fromkeys((each.engine, each.rig) for each in comparisons))
    shapes = []
    for index, names in enumerate(series):
        x = _LEFT + 130 * index
        shapes += [_box(x, 8, 10, 10, _COLOURS[index]), _text(x + 14, 17, ", ".join(names))]
    y = _TOP
    for load in dict.fromkeys(each.name for each in comparisons):
        bars = [each for each in comparisons if each.name == load]
        shapes.append(_text(_LEFT - 10, y + _ROW * len(bars) / 2 + 3, load, "end"))
        for each in bars:
            ratio = median(each.ratios)
            start, end = sorted((_x(1), _x(ratio)))
            colour = _COLOURS[series.index((each.engine, each.rig))]
            shapes += [_box(start, y, end - start, _ROW - 2, colour),
                       _text(end + 4, y + _ROW - 3, f"{ratio:.1f}×")]
            y += _ROW
        y += 8
    grid = [_box(_x(tick), _TOP - 6, 1, y - _TOP, "#444" if tick == 1 else "#ddd")
            + _text(_x(tick), _TOP - 10, f"{tick:g}×", "middle") for tick in _TICKS]
    width = _LEFT + _WIDTH + 50
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{y}" '
        'font-family="sans-serif" font-size="11">',
        "<title>IOPS relative to the stock handler</title>",
        _box(0, 0, width, y, "white"), *grid, *shapes, "</svg>\n"])
