"""The edits saved from a gallery of format 2."""

import hashlib
import json
import re
from urllib.parse import quote

from fbcc.storage.records import Record


def upgraded(record: Record) -> Record:
    """Such a file does not say what its page showed. Taking every cluster for unnamed lets it replace no name."""
    if "draft" in record:
        return record
    merges = {other: first for first, other in record.get("merges", [])}
    names = {int(number): name for number, name in dict(record.get("names", {})).items()}
    made: dict[str, int] = {}
    moves = []
    for move in record.get("moves", []):
        known = re.fullmatch(r"cluster ([0-9]+)", move["name"])
        key = int(known[1]) if known else made.setdefault(move["name"], -1 - len(made))
        moves.append({"link": quote(move["path"], errors="surrogateescape"), "to": key})
    numbers = {*names, *merges, *merges.values(), *(move["to"] for move in moves)} - set(made.values())
    seen = dict.fromkeys(numbers, "")
    surviving = {number: "" for number in numbers if number not in merges}
    return {
        "model": record["model"],
        "page": "",
        "draft": hashlib.sha256(json.dumps(record).encode()).hexdigest()[:12],
        "revision": 1,
        "seen": seen,
        "names": surviving | names | {key: name for name, key in made.items()},
        "merges": merges,
        "moves": moves,
    }
