"""The `lungate` program."""

import gc
import sys


def main() -> int:
    # Most commands end before they have made garbage that is worth looking for.
    gc.set_threshold(100_000)
    # Every command starts an agent on each of the other gateways, so it loads only what it needs.
    if sys.argv[1:] == ["agent"]:
        from lungate.agent import serve
        return serve()
    from lungate.cli import run
    return run(sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
