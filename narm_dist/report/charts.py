"""Line and bar charts as inline SVG. Series n takes the page's colour `s{n}`. All text is escaped here."""

import math
from collections.abc import Mapping, Sequence
from html import escape
from typing import NamedTuple

WIDTH, HEIGHT = 480, 250
LEFT, RIGHT, TOP, BOTTOM = 46, 472, 10, 208

Series = Mapping[str, Sequence[float | None]]  # by name, a value or a gap for each label


class Scale(NamedTuple):
    low: float
    high: float
    step: float

    @classmethod
    def over(cls, values: Sequence[float]) -> "Scale":
        """With about four round steps."""
        low, high = min(values), max(values)
        rough = (high - low or abs(high) or 1) / 4
        power = 10 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= rough)
        first = math.floor(low / step)
        return cls(first * step, max(math.ceil(high / step), first + 1) * step, step)

    def y(self, value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (value - self.low) / (self.high - self.low), 1)

    def grid(self) -> str:
        ticks = (self.low + n * self.step for n in range(round((self.high - self.low) / self.step) + 1))
        return "".join(
            f'<path class="grid" d="M{LEFT} {self.y(tick)}H{RIGHT}"/>'
            + _text(LEFT - 6, self.y(tick) + 4, f"{tick:.6g}", "end")
            for tick in ticks
        )


def line_chart(title: str, labels: Sequence[str], series: Series, axis: str) -> str:
    scale, marks = Scale.over(_values(series)), []
    for n, (name, values) in enumerate(series.items()):
        points = [
            (at, _x(at + 0.5, len(labels)), value) for at, value in enumerate(values) if value is not None
        ]
        marks.append(
            f'<polyline class="s{n}" points="{" ".join(f"{x},{scale.y(v)}" for _, x, v in points)}"/>'
        )
        marks += [
            f'<circle class="s{n}" cx="{x}" cy="{scale.y(value)}" r="3.5">{_tip(name, labels[at], value)}</circle>'
            for at, x, value in points
        ]
    every = -(-len(labels) // 12)
    marks += [
        _text(_x(at + 0.5, len(labels)), BOTTOM + 18, labels[at]) for at in range(0, len(labels), every)
    ]
    return _figure(
        title, series, scale.grid() + "".join(marks) + _text((LEFT + RIGHT) / 2, BOTTOM + 36, axis)
    )


def bar_chart(title: str, labels: Sequence[str], series: Series, remarks: Sequence[str]) -> str:
    """Each label has a remark beneath it, and a bar for each series."""
    scale, marks, share = Scale.over([0, *_values(series)]), [], 0.8 / len(series)
    width = round(share * (RIGHT - LEFT) / len(labels) - 1, 1)
    for n, (name, values) in enumerate(series.items()):
        marks += [
            f'<rect class="s{n}" x="{_x(at + 0.1 + n * share, len(labels))}" y="{scale.y(value)}" width="{width}" '
            f'height="{BOTTOM - scale.y(value):.1f}">{_tip(name, labels[at], value)}</rect>'
            for at, value in enumerate(values)
            if value is not None
        ]
    for at, (label, remark) in enumerate(zip(labels, remarks, strict=True)):
        x = _x(at + 0.5, len(labels))
        marks += [_text(x, BOTTOM + 18, label), f'<g class="faint">{_text(x, BOTTOM + 35, remark)}</g>']
    return _figure(title, series, scale.grid() + "".join(marks))


def _values(series: Series) -> list[float]:
    return [value for values in series.values() for value in values if value is not None]


def _x(place: float, places: int) -> float:
    return round(LEFT + (RIGHT - LEFT) * place / places, 1)


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}">{escape(text)}</text>'


def _tip(name: str, label: str, value: float) -> str:
    return f"<title>{escape(name)}, {escape(label)}: {value:.2f}</title>"


def _figure(title: str, series: Series, marks: str) -> str:
    keys = "".join(f'<span><i class="s{n}"></i>{escape(name)}</span>' for n, name in enumerate(series))
    return (
        f"<figure><figcaption><b>{escape(title)}</b>{keys if len(series) > 1 else ''}</figcaption>"
        f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{escape(title)}">{marks}</svg></figure>'
    )
