"""The `dualgp` command."""

import signal
import sys

from . import _core


def main() -> None:
    # Python's own handler would not run until the command had ended.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_core.run_command(sys.argv))


if __name__ == "__main__":
    main()
