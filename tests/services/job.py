"""The `windrow` binary, run in the working directory. WINDROW is its path."""

import itertools
import json
import os
import signal
import subprocess
from decimal import Decimal
from pathlib import Path

from server import PATIENCE_S, wait_for

WINDROW = Path(os.environ["WINDROW"]).resolve()


class Job:
    running = []
    numbers = itertools.count()

    def __init__(self, sql, *flags):
        name = f"job-{next(self.numbers)}"
        script, self._out, self._log = (Path(f"{name}.{end}") for end in ["sql", "out", "log"])
        script.write_text(sql, encoding="utf-8")
        with self._out.open("w") as out, self._log.open("w") as log:
            command = [WINDROW, "run", script, "--format", "json", *flags]
            self.process = subprocess.Popen(command, stdout=out, stderr=log)
        self.running.append(self)

    @property
    def log(self):
        return self._log.read_text(encoding="utf-8")

    @property
    def lines(self):
        return self._out.read_text(encoding="utf-8").split("\n")[:-1]

    @property
    def rows(self):
        return [json.loads(line, parse_float=Decimal) for line in self.lines]

    def until(self, condition):
        def find():
            has_ended = self.process.poll() is not None
            found = condition()
            assert found or not has_ended, self.log
            return found

        return wait_for(find, lambda: f"{self.log}\n{self.lines[-20:]}")

    def says(self, words):
        self.until(lambda: words in self.log)

    def ends(self, status=0):
        assert self.process.wait(PATIENCE_S) == status, self.log
        return self

    def fails(self, *words):
        log = self.ends(1).log
        assert all(each in log for each in words), log
        return log

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        return self.ends()

    def kill(self):
        self.process.kill()
        self.process.wait()

    @classmethod
    def kill_all(cls):
        while cls.running:
            cls.running.pop().kill()


def query(sql):
    return Job(sql).ends().rows


def column(sql):
    return [value for row in query(sql) for value in row.values()]
