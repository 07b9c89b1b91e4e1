"""measure.py COMMAND...: runs a command, and prints its seconds and its peak resident bytes.

This is a process of its own because Linux counts the memory of a parent, which here holds the
peers, in the peak of its child.
"""

import resource
import subprocess
import sys
import time


def main() -> None:
    started = time.perf_counter()
    status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
    seconds = time.perf_counter() - started
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    print(seconds, peak if sys.platform == "darwin" else peak * 1024)
    sys.exit(status)


if __name__ == "__main__":
    main()
