"""The entry point of the `mbc-stream` process."""

import atexit
import gc

from mbc_stream.garbage_collection import raise_gc_threshold


def main() -> None:
    atexit.register(gc.freeze)  # The interpreter's shutdown would traverse all of numba's objects several times.
    with raise_gc_threshold():
        from .cli import app
    app(prog_name="mbc-stream")


if __name__ == "__main__":
    main()
