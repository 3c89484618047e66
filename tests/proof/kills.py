"""The committed score: for each mutant, the first case that caught it."""

import json
from pathlib import Path
from typing import NamedTuple

PATH = Path(__file__).with_name("kills.json")


class Kill(NamedTuple):
    #: The smallest profile in which a case was seen to catch it.
    profile: str
    case: str
    clause: str
    #: Catching it takes a deadline, so that a shorter one saves time.
    hangs: bool


def read_kills(path=PATH):
    return {name: Kill(**fields) for name, fields in json.loads(path.read_text()).items()}


def write_kills(kills):
    lines = (f'  "{name}": {json.dumps(kill._asdict())}' for name, kill in sorted(kills.items()))
    draft = PATH.with_suffix(".tmp")
    draft.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    draft.replace(PATH)
