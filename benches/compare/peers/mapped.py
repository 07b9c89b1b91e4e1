"""An Arrow IPC file in memory with no copy, which is the fastest way in for most peers."""

from pathlib import Path

import pyarrow as pa


def table(file: Path) -> pa.Table:
    return pa.ipc.open_file(pa.memory_map(str(file))).read_all()
