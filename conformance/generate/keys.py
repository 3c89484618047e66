"""The key that seeds a step's input values."""

import zlib

#: The seed, a hash of the case's id, and the step's index.
Key = tuple[int, ...]


def case_key(seed: int, case_id: str) -> Key:
    """The start of every step's key. Ranks and standalone scripts must agree on it to get the same data."""
    return seed, zlib.crc32(case_id.encode())
