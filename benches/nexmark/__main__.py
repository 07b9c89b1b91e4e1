"""Checks Nexmark's window queries against Apache Flink, and times them in Windrow."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from compare.engines import REPOSITORY, BenchmarkError, Windrow, build

from .events import generate, store

NAMES = ["q5", "q7", "q8", "q11", "q12"]
BY_CLOCK = "q12"
TOOLS = REPOSITORY / "tests/conformance/tools"
EVENTS_PER_SECOND = 10_000
# Slower, so that the fewer events still fill many windows.
CHECKED_PER_SECOND = 500


def query(name: str) -> str:
    return Path(__file__).with_name("queries").joinpath(f"{name}.sql").read_text("utf-8")


def output(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, encoding="utf-8", check=False)
    if done.returncode != 0:
        raise BenchmarkError(f"{Path(command[0]).name} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def check(windrow: Path, events: int, folder: Path) -> dict[str, str]:
    """What was checked of each query."""
    tables = generate(events, CHECKED_PER_SECOND)
    declared = store(tables, folder, "csv")
    cases = [folder / f"{name}.sql" for name in NAMES if name != BY_CLOCK]
    for case in cases:
        case.write_text(declared + query(case.stem), "utf-8")
    if "refused" in (log := output(TOOLS / "record", *cases)):
        raise BenchmarkError(f"Flink gave no answer:\n{log}")
    output(sys.executable, TOOLS / "check", windrow, *cases)
    answers = {case.stem: case.with_suffix(".expected.json").read_bytes() for case in cases}
    checked = {
        name: f"Flink's {len(json.loads(it)['rows']):,} rows" for name, it in answers.items()
    }

    lines = output(windrow, "run", "--format", "json", "-e", declared + query(BY_CLOCK))
    if sum(json.loads(line)["bids"] for line in lines.splitlines()) != len(tables["bid"]):
        raise BenchmarkError(f"{BY_CLOCK} did not count each bid once")
    return checked | {BY_CLOCK: "Counts each bid once"}


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/run nexmark", description=__doc__)
    add = parser.add_argument
    add("--windrow", type=Path, metavar="PATH", help="the binary (default: build for release)")
    add("--events", type=int, default=20_000_000, help="events to time (default: %(default)s)")
    add("--checked", type=int, default=100_000, help="events to check (default: %(default)s)")
    add("--runs", type=int, default=5, help="timed runs of each (default: %(default)s)")
    arguments = parser.parse_args()
    windrow = (arguments.windrow or build("--bin", "windrow")).resolve()
    with tempfile.TemporaryDirectory() as folder:
        checked = check(windrow, arguments.checked, Path(folder))
        declared = store(generate(arguments.events, EVENTS_PER_SECOND), Path(folder), "parquet")
        print(
            f"| Query | Seconds | Million events a second | Peak, MB | Checked |\n|{' --- |' * 5}"
        )
        for name in NAMES:
            sink = "CREATE TABLE nowhere WITH ('connector' = 'blackhole') AS\n"
            script = declared + sink + query(name)
            costs = [Windrow(windrow).run(script) for _ in range(arguments.runs)]
            seconds = median(cost.seconds for cost in costs)
            peak = max(cost.peak_bytes for cost in costs) / 1e6
            rate = arguments.events / seconds / 1e6
            print(f"| {name} | {seconds:.2f} | {rate:.1f} | {peak:.0f} | {checked[name]} |")


if __name__ == "__main__":
    try:
        main()
    except (BenchmarkError, OSError) as error:
        sys.exit(f"error: {error}")
