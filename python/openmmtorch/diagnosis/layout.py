"""Text for a terminal."""

import textwrap
from collections.abc import Sequence

_WIDTH = 100


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def paragraph(text: str, indent: str = "  ") -> list[str]:
    """Wrapped, with its own line breaks kept, and paths and commands unbroken."""
    wrapper = textwrap.TextWrapper(
        _WIDTH, indent, indent + "  ", break_long_words=False, break_on_hyphens=False
    )
    return [wrapped for line in text.splitlines() for wrapped in wrapper.wrap(line)]
