"""measure.py CORES SECONDS COMMAND...: prints the seconds, the processor seconds and the peak
resident bytes of a command. It runs on so many cores and for at most so long; 0 sets no limit.

This is a process of its own because Linux counts the memory of a parent, which here holds the
peers, in the peak of its child.
"""

import os
import resource
import subprocess
import sys
import time


def main() -> None:
    if cores := int(sys.argv[1]):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    limit_s = int(sys.argv[2])
    started = time.perf_counter()
    try:
        status = subprocess.call(sys.argv[3:], stdout=subprocess.DEVNULL, timeout=limit_s or None)
    except subprocess.TimeoutExpired:
        sys.exit(f"error: over {limit_s} s")
    seconds = time.perf_counter() - started
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)
    sys.exit(status)


if __name__ == "__main__":
    main()
