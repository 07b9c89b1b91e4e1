"""measure.py CORES SECONDS COMMAND...: prints the seconds, the processor seconds and the peak
resident bytes of a command. It runs on so many cores and for at most so long; 0 sets no limit.
A command with `--drain` is interrupted as soon as it has logged its first line.

This is a process of its own because Linux counts the memory of a parent, which here holds the
peers, in the peak of its child.
"""

import os
import resource
import signal
import subprocess
import sys
import time


def call(command: list[str], limit_s: int | None) -> int:
    return subprocess.call(command, stdout=subprocess.DEVNULL, timeout=limit_s)


def drain(command: list[str], limit_s: int | None) -> int:
    job = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, bufsize=0)
    assert job.stderr
    try:
        first_line = job.stderr.readline()
        job.send_signal(signal.SIGINT)
        sys.stderr.buffer.write(first_line + job.communicate(timeout=limit_s)[1])
        return job.returncode
    finally:
        job.kill()


def main() -> None:
    if cores := int(sys.argv[1]):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    limit_s = int(sys.argv[2])
    started = time.perf_counter()
    try:
        status = (drain if "--drain" in sys.argv else call)(sys.argv[3:], limit_s or None)
    except subprocess.TimeoutExpired:
        sys.exit(f"error: over {limit_s} s")
    seconds = time.perf_counter() - started
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)
    sys.exit(status)


if __name__ == "__main__":
    main()
