"""Run as a script, it ends its parent if that is sent Ctrl-C and has not ended this script a few seconds later."""

import os
import signal
import sys
import time

PATIENCE = 5


def main() -> None:
    parent, job = int(sys.argv[1]), sys.argv[2]  # given, since we may have been adopted by the time we start
    while (number := os.read(0, 1)) and number[0] not in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        pass
    time.sleep(PATIENCE if number else 0)
    if number and os.getppid() == parent:
        os.kill(parent, signal.SIGKILL)
        show_cursor = "\x1b[?25h" * sys.stderr.isatty()
        print(
            f"{show_cursor}\nA tool or a check did not let go, so the process was ended.\n"
            f"Every finished step is stored. To go on: machine resume {job}",
            file=sys.stderr,
        )


if __name__ == "__main__":
    main()
