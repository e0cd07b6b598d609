"""The edits saved from a gallery of format 2."""

import hashlib
import json
import re
from urllib.parse import quote

from fbcc.storage.records import Record


def upgrade_edits(record: Record) -> Record:
    """Convert saved edits to today's format.

    An old file does not say what its page showed. Every cluster is taken for unnamed, so the file can replace no name.
    """
    if "draft" in record:
        return record
    merges = {other: first for first, other in record.get("merges", [])}
    names = {int(number): name for number, name in dict(record.get("names", {})).items()}
    new_clusters: dict[str, int] = {}
    moves = []
    for move in record.get("moves", []):
        existing = re.fullmatch(r"cluster ([0-9]+)", move["name"])
        key = int(existing[1]) if existing else new_clusters.setdefault(move["name"], -1 - len(new_clusters))
        moves.append({"link": quote(move["path"], errors="surrogateescape"), "to": key})
    numbers = {*names, *merges, *merges.values(), *(move["to"] for move in moves)} - set(new_clusters.values())
    seen = dict.fromkeys(numbers, "")
    surviving = {number: "" for number in numbers if number not in merges}
    return {
        "model": record["model"],
        "page": "",
        "draft": hashlib.sha256(json.dumps(record).encode()).hexdigest()[:12],
        "revision": 1,
        "seen": seen,
        "names": surviving | names | {key: name for name, key in new_clusters.items()},
        "merges": merges,
        "moves": moves,
    }
