"""The main job over a topic, and the process that runs it."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from broker import Broker
from compare.engines import BenchmarkError
from compare.kafka import PARTITIONS

RESULT = """window_start TIMESTAMP(3), window_end TIMESTAMP(3), city STRING, order_cnt BIGINT,
    total_amount DECIMAL(10, 2)"""
PAIMON = f"""({RESULT}, PRIMARY KEY (window_start, city) NOT ENFORCED)
    USING paimon TBLPROPERTIES ('bucket' = '2')"""
PRINT = f"({RESULT}) WITH ('connector' = 'print')"


@dataclass(frozen=True)
class Process:
    pid: int
    out: IO[str]
    warehouse: Path

    def resident_megabytes(self) -> float:
        pages = int(Path(f"/proc/{self.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


@dataclass(frozen=True)
class Bench:
    windrow: Path
    broker: Broker
    folder: Path

    def command(self, topic: str, sink: str) -> list[str]:
        """For a run in a new warehouse, which is its last word."""
        script = f"""
            CREATE TABLE stats {sink};
            CREATE TABLE orders (
                order_id BIGINT, user_id BIGINT, product_id BIGINT, city STRING,
                amount DECIMAL(10, 2), order_time TIMESTAMP(3),
                WATERMARK FOR order_time AS order_time - INTERVAL '5' SECOND
            ) WITH (
                'connector' = 'kafka', 'topic' = '{topic}', 'format' = 'json',
                'properties.bootstrap.servers' = '{self.broker.address}',
                'properties.group.id' = '{topic}',
                'scan.startup.mode' = 'earliest-offset'
            );
            INSERT INTO stats SELECT window_start, window_end, city, COUNT(*), SUM(amount)
            FROM TABLE(TUMBLE(TABLE orders, DESCRIPTOR(order_time), INTERVAL '1' MINUTE))
            GROUP BY window_start, window_end, city;"""
        warehouse = tempfile.mkdtemp(dir=self.folder)
        return [str(self.windrow), "run", "--format", "csv", "-e", script, "--warehouse", warehouse]

    @contextmanager
    def running(self, topic: str, sink: str) -> Iterator[Process]:
        """The job that never ends, with the default settings, over a new topic."""
        self.broker.create_topic(topic, PARTITIONS, {})
        command, log = self.command(topic, sink), self.folder / f"{topic}.log"
        with (
            log.open("w") as errors,
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True) as job,
        ):
            try:
                assert job.stdout
                yield Process(job.pid, job.stdout, Path(command[-1]))
            finally:
                has_failed = job.poll() is not None
                job.kill()
                if has_failed:
                    raise BenchmarkError(f"the job has failed:\n{log.read_text()}")
