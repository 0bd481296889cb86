"""The entry point. It handles signals before it imports the commands, which takes a while."""

import gc
import signal
import sys

from flowvax.cli.signals import install_handlers
lazy from flowvax.cli import app

# Imports create many objects and almost no garbage, which the default threshold scans repeatedly.
_GARBAGE_COLLECTION_THRESHOLD = 100_000


def main() -> None:
    install_handlers()
    gc.set_threshold(_GARBAGE_COLLECTION_THRESHOLD)
    try:
        app.main()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


if __name__ == "__main__":
    main()
