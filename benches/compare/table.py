"""Figures as Markdown tables, printed as they come."""

import json
from collections.abc import Iterable
from pathlib import Path
from statistics import median

from .engines import Cost


class Report:
    """The figures of one measure. They go to standard output, and to NAME.md in a folder.

    An earlier run's file stays until there is something to say.
    """

    def __init__(self, folder: Path, name: str, heading: str) -> None:
        self._file = folder / f"{name}.md"
        self._heading = heading
        self._lines: list[str] = []
        self._panels: dict[str, dict[str, float]] = {}

    @property
    def is_empty(self) -> bool:
        return not self._lines

    def say(self, text: str) -> None:
        print(text, flush=True)
        self._lines.append(text)
        self._file.write_text("\n".join([self._heading, *self._lines, ""]), "utf-8")

    def panel(self, title: str, ratios: dict[str, float]) -> None:
        """Saves a panel for the chart, in NAME.json."""
        self._panels[title] = ratios
        self._file.with_suffix(".json").write_text(json.dumps(self._panels, indent=2), "utf-8")

    def table(self, *titles: str) -> None:
        self.say("")
        self.row(*titles)
        self.row("---", *["---:"] * (len(titles) - 1))

    def row(self, *cells: str) -> None:
        self.say(f"| {' | '.join(cells)} |")


def spread(seconds: list[float]) -> str:
    return f"{median(seconds):.2f} ({min(seconds):.2f}-{max(seconds):.2f})"


def typical(costs: Iterable[Cost]) -> float:
    return median(cost.seconds for cost in costs)


def peak_megabytes(costs: Iterable[Cost]) -> float:
    return max(cost.peak_bytes for cost in costs) / 1e6
