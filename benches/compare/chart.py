"""The ratios as a picture, drawn from the panels that the measures have saved in a folder."""

import json
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure, SubFigure

# The rows of the picture, each with the measures whose panels it has.
ROWS = (("jobs",), ("batch", "flink"))
WIDTH_INCHES, BAR_INCHES = 9, 0.3
# The height of a row's titles and axis, in bars.
MARGIN_BARS = 3

Panels = dict[str, dict[str, float]]


def draw(folder: Path) -> None:
    """Writes `performance.svg` there, unless there is no panel yet."""
    rows = [panels for measures in ROWS if (panels := saved_panels(folder, measures))]
    if not rows:
        return
    heights = [len(names_in(panels)) + MARGIN_BARS for panels in rows]
    figure = Figure(figsize=(WIDTH_INCHES, BAR_INCHES * sum(heights)), layout="constrained")
    figure.suptitle("How many times as fast Windrow is")
    parts = figure.subfigures(len(rows), height_ratios=heights, squeeze=False)
    for [part], panels in zip(parts, rows, strict=True):
        draw_row(part, panels)
    # Text stays text, and the same figures give the same file.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "windrow"}):
        figure.savefig(folder / "performance.svg", metadata={"Date": None, "Creator": None})


def saved_panels(folder: Path, measures: tuple[str, ...]) -> Panels:
    panels: Panels = {}
    for file in (folder / f"{measure}.json" for measure in measures):
        if file.exists():
            panels |= json.loads(file.read_text("utf-8"))
    return panels


def names_in(panels: Panels) -> list[str]:
    """A panel may lack some, if its measure was run with `--only`."""
    return list(dict.fromkeys(name for ratios in panels.values() for name in ratios))


def draw_row(figure: SubFigure, panels: Panels) -> None:
    """Panels of bars side by side, each with a line where Windrow would be just as fast."""
    names = names_in(panels)
    [row] = figure.subplots(1, len(panels), sharey=True, squeeze=False)
    for axes, (title, ratios) in zip(row, panels.items(), strict=True):
        bars = axes.barh(list(map(names.index, ratios)), list(ratios.values()), color="#b8860b")
        axes.bar_label(bars, fmt="%.1f", padding=3)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set_title(title, fontsize="medium")
        axes.set_xticks([1])
        axes.margins(x=0.2)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    row[0].set_yticks(range(len(names)), names)
    row[0].invert_yaxis()
