"""The `compile` command."""

from __future__ import annotations

import mbc_stream


def compile() -> None:
    """Compile the model now, as in an image build, so that its first use need not wait.

    \b
    Example:
      mbc-stream compile
    """
    mbc_stream.compile_kernels()
    print("The compiled code is ready.")
