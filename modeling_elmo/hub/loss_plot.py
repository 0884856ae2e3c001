"""Draws a model card's loss plot as plain SVG, so that saving needs no plotting library."""

from collections.abc import Mapping, Sequence

Curves = Mapping[str, Sequence[Sequence[float]]]  # (step, loss) pairs for each key of `_COLOURS`

_COLOURS = {"training": "#0072b2", "validation": "#d55e00"}
_LEFT, _RIGHT, _TOP, _BOTTOM = 60, 610, 40, 270
_TICKS = 4


def draw_losses(curves: Curves) -> str:
    points = [point for name in _COLOURS for point in curves.get(name, ())]
    last_step = max(step for step, _ in points) or 1
    low = min(loss for _, loss in points)
    span = max(loss for _, loss in points) - low or 1

    def to_pixels(step: float, loss: float) -> tuple[float, float]:
        x = _LEFT + (_RIGHT - _LEFT) * step / last_step
        return round(x, 1), round(_BOTTOM - (_BOTTOM - _TOP) * (loss - low) / span, 1)

    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" width="640" height="320" font-family="sans-serif" '
        'font-size="13"><rect width="640" height="320" fill="white"/>',
        f'<text x="{_LEFT}" y="22">Loss in nats a word, the mean of both directions</text>',
        f'<text x="{(_LEFT + _RIGHT) / 2}" y="310" text-anchor="middle">step</text>',
    ]
    for tick in range(_TICKS + 1):
        step, loss = round(last_step * tick / _TICKS), low + span * tick / _TICKS
        x, y = to_pixels(step, loss)
        parts += [
            f'<path d="M{_LEFT} {y}H{_RIGHT}" stroke="#ddd"/>',
            f'<text x="{_LEFT - 8}" y="{y + 4}" text-anchor="end">{loss:.2f}</text>',
            f'<text x="{x}" y="{_BOTTOM + 20}" text-anchor="middle">{step:,}</text>',
        ]
    for number, (name, colour) in enumerate(_COLOURS.items()):
        if pixels := [to_pixels(step, loss) for step, loss in curves.get(name, ())]:
            line = " ".join(f"{x},{y}" for x, y in pixels)
            parts += [
                f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>',
                *(f'<circle cx="{x}" cy="{y}" r="2" fill="{colour}"/>' for x, y in pixels),
                f'<text x="{480 + 70 * number}" y="22" fill="{colour}">{name}</text>',
            ]
    return "\n".join([*parts, "</svg>\n"])
