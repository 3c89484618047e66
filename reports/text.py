"""Text from a backend, made safe and short enough to show."""

import re

# Control characters other than newline and tab, bidi controls, line separators and lone surrogates.
_UNSAFE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """Replace whatever could drive a terminal or reorder a line with a visible escape. Newlines stay."""
    if text.isprintable():
        return text
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode("ascii"), text)


def one_line(text: str, limit: int = 200) -> str:
    """`text` as one printable line of at most `limit` characters."""
    line = printable(" ".join(text[: limit * 4].split()))
    return line if len(line) <= limit and len(text) <= limit * 4 else line[: limit - 1] + "…"


def excerpt(text: str, lines: int = 8, width: int = 400) -> str:
    """The printable start of a long message."""
    every = text.strip("\n").split("\n")
    kept = [printable(line[:width]) + "…" * (len(line) > width) for line in every[:lines]]
    if len(every) > lines:
        kept.append(f"… and {plural(len(every) - lines, 'more line')}")
    return "\n".join(kept)


def plural(count: int, noun: str, several: str = "") -> str:
    return f"{count:,} {noun if count == 1 else several or noun + 's'}"


def listing(items: list[str], joiner: str = "and", limit: int = 8) -> str:
    """`a, b and c`, with a count in place of the items beyond `limit`."""
    if len(items) > limit:
        items = [*items[: limit - 1], f"{len(items) - limit + 1:,} more"]
    return f"{', '.join(items[:-1])} {joiner} {items[-1]}" if len(items) > 1 else "".join(items)


def natural(text: str) -> list[tuple[int, str]]:
    """A sort key that puts `int8` before `int16`, and `2.9` before `2.13`."""
    parts = re.split(r"([0-9]+)", text)
    return [(len(part) if index % 2 else 0, part) for index, part in enumerate(parts)]
