"""The chart of the performance page, as SVG. `tables.py` writes it."""

from collections.abc import Iterator, Sequence
from html import escape
from typing import Any

LEFT, UNIT, ROW, TOP = 210, 480, 15, 52
OURS, BEST, EAGER = "#2a72d4", "#e08a1e", "#555"


def _rows(results: Sequence[Any]) -> Iterator[str]:
    for number, result in enumerate(results):
        y, copy = TOP + ROW * number, result["copy"]["time_us"]
        yield f'<text x="{LEFT - 8}" y="{y + 4}" text-anchor="end">{escape(result["name"])}</text>'
        yield f'<path d="M{LEFT} {y}h{UNIT * result["share_of_copy"]:.0f}" stroke="{OURS}" stroke-width="9"/>'
        for peer, colour, radius in ((result["fastest_peer"], BEST, 4.5), ("pytorch", EAGER, 3)):
            if time := result["peers"][peer].get("time_us"):
                yield f'<circle cx="{LEFT + UNIT * copy / time:.0f}" cy="{y}" r="{radius}" fill="{colour}"/>'


def chart(document: Any) -> str:
    height = TOP + ROW * len(document["results"])
    keys = (("Tilewright", OURS), ("fastest peer", BEST), ("PyTorch", EAGER))
    legend = "  ".join(f'<tspan fill="{colour}">● {label}</tspan>' for label, colour in keys)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="740" height="{height}"',
        ' font-family="sans-serif" font-size="11">',
        f'<rect width="740" height="{height}" fill="white"/>',
        f'<text x="{LEFT}" y="16">Share of copy, {escape(document["device"]["name"])}: {legend}</text>',
    ]
    for share in (0, 0.25, 0.5, 0.75, 1):
        x = f"{LEFT + UNIT * share:.0f}"
        lines.append(f'<path d="M{x} 42V{height}" stroke="#ccc"/>')
        lines.append(f'<text x="{x}" y="38" text-anchor="middle">{share}</text>')
    return "\n".join([*lines, *_rows(document["results"]), "</svg>\n"])
