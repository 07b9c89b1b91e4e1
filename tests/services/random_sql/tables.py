"""Three small tables full of NULLs and duplicates, each stored in every format."""

import datetime
import json
import random
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

TABLES = {"a": 14, "b": 11, "c": 5}
FORMATS = ["parquet", "folders", "json", "paimon"]

# `raw` is a number just where `kind` is 'n'. The type `None` keeps a column out of other uses.
COLUMNS = [
    ("id", "int", "INT", pa.int32()),
    ("i", "int", "INT", pa.int32()),
    ("j", "int", "BIGINT", pa.int64()),
    ("d", "decimal", "DECIMAL(8, 2)", pa.decimal128(8, 2)),
    ("f", "double", "DOUBLE", pa.float64()),
    ("s", "text", "STRING", pa.string()),
    ("p", "bool", "BOOLEAN", pa.bool_()),
    ("dt", "date", "DATE", pa.date32()),
    ("kind", None, "STRING", pa.string()),
    ("raw", None, "STRING", pa.string()),
]
SCHEMA = pa.schema([(name, arrow) for name, _, _, arrow in COLUMNS])
TEXTS = ["a", "b", "c", "ab", "B"]


def rows_of(count, chance):
    def maybe(value):
        return None if chance.random() < 0.2 else value

    for number in range(1, count + 1):
        kind = maybe(chance.choice("nx"))
        yield {
            "id": number,
            "i": maybe(chance.randint(-1, 4)),
            "j": maybe(chance.randint(0, 6)),
            "d": maybe(Decimal(chance.randint(-4, 12) * 25).scaleb(-2)),
            "f": maybe(chance.randint(1, 12) / 4),
            "s": maybe(chance.choice(TEXTS)),
            "p": maybe(chance.random() < 0.5),
            "dt": maybe(datetime.date(2026, 1, chance.randint(1, 4))),
            "kind": kind,
            "raw": str(chance.randint(0, 5)) if kind == "n" else "n/a",
        }


def write(folder: Path, seed):
    """The tables in Arrow, the statements that declare their files, and those that fill Paimon."""
    chance, tables, declare, fill = random.Random(seed), {}, [], []
    columns = ", ".join(f"{name} {sql}" for name, _, sql, _ in COLUMNS)
    for name, count in TABLES.items():
        rows = list(rows_of(count, chance))
        table = tables[name] = pa.Table.from_pylist(rows, SCHEMA)
        # Tiny row groups and pages give their statistics something to rule out.
        small = {"data_page_size": 1, "write_batch_size": 2, "write_page_index": True}
        pq.write_table(table, folder / f"{name}_parquet", row_group_size=6, **small)
        pq.write_to_dataset(table, folder / f"{name}_folders", partition_cols=["i", "p"])
        lines = (json.dumps(row, default=str) + "\n" for row in rows)
        (folder / f"{name}_json").write_text("".join(lines))
        for kind, stored in [("parquet", "parquet"), ("folders", "parquet"), ("json", "json")]:
            declare.append(
                f"CREATE TABLE {name}_{kind} ({columns}) WITH ('connector' = 'filesystem', "
                f"'path' = '{folder}/{name}_{kind}', 'format' = '{stored}');"
            )
        layout = {"a": ", PRIMARY KEY (id) NOT ENFORCED)", "b": ") PARTITIONED BY (j)", "c": ")"}
        fill.append(f"CREATE TABLE {name}_paimon ({columns}{layout[name]};")
        fill.append(f"INSERT INTO {name}_paimon SELECT * FROM {name}_json;")
    return tables, declare, fill
