"""Figures as Markdown tables, printed as they come."""

from collections.abc import Iterable
from pathlib import Path
from statistics import median

from .engines import Cost


class Report:
    """Goes to standard output, and to a file."""

    def __init__(self, file: Path) -> None:
        self._file = file
        file.write_text("", "utf-8")

    def say(self, text: str) -> None:
        print(text, flush=True)
        with self._file.open("a", encoding="utf-8") as file:
            print(text, file=file)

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
