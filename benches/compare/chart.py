"""The ratios as a picture."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from .queries import Query


def draw(panels: dict[str, dict[Query, float]], file: Path) -> None:
    """A panel of bars for each peer, with a line where Windrow would be just as fast."""
    figure = Figure(figsize=(2.5 + 2.8 * len(panels), 3.4), layout="constrained")
    figure.suptitle("How many times as fast Windrow is")
    [row] = figure.subplots(1, len(panels), sharey=True, squeeze=False)
    for axes, (title, ratios) in zip(row, panels.items(), strict=True):
        bars = axes.barh([query.value for query in ratios], list(ratios.values()), color="#b8860b")
        axes.bar_label(bars, fmt="%.1f", padding=3)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set_title(title, fontsize="medium")
        axes.set_xticks([1])
        axes.margins(x=0.2)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    row[0].invert_yaxis()
    # Text stays text, and the same figures give the same file.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "windrow"}):
        figure.savefig(file, metadata={"Date": None, "Creator": None})
