"""measure.py CORES COMMAND...: prints the seconds and the peak resident bytes of a command, which
runs on so many cores, or for 0 on all.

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
    started = time.perf_counter()
    status = subprocess.call(sys.argv[2:], stdout=subprocess.DEVNULL)
    seconds = time.perf_counter() - started
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    print(seconds, peak * 1024)
    sys.exit(status)


if __name__ == "__main__":
    main()
