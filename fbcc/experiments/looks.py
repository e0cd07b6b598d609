"""An experiment that grows compares again, on the same images. Each such look is another chance to be lucky."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from pathlib import Path

from fbcc import storage
from fbcc.evaluation.verdicts import Chances
from fbcc.migrations.looks import recover_looks

FILE = "looks.json"


@dataclass(frozen=True)
class Looks:
    candidates: list[list[str]]
    """The names of the comparisons that each look made. A search names them after the trial that met its base."""
    seeds: list[int]
    """Every number of seeds at which a round of any look could have ended."""
    totals: list[int] = field(default_factory=list)
    """Each number of seeds that a look planned in all."""

    @classmethod
    def load(cls, folder: Path) -> "Looks":
        record = storage.read_record(folder / FILE) if (folder / FILE).exists() else recover_looks(folder)
        return cls(**record)

    def save(self, folder: Path) -> None:
        storage.write_record(folder / FILE, asdict(self))

    @property
    def rivals(self) -> set[str]:
        return {name for look in self.candidates for name in look}

    def __or__(self, other: "Looks") -> "Looks":
        new = [look for look in other.candidates if look not in self.candidates]
        seeds, totals = sorted({*self.seeds, *other.seeds}), sorted({*self.totals, *other.totals})
        return Looks([*self.candidates, *new], seeds, totals)

    def with_look(self, rivals: Collection[str], total: int, rounds: Collection[int] = ()) -> "Looks":
        """Record a look with `total` seeds, perhaps in `rounds`. The same again is no new look, nor is one seed."""
        return self | Looks([sorted(rivals)], list(rounds), [total] if total > 1 else [])

    def with_search_prefix(self, search: str) -> "Looks":
        """Prefix the trials' names with their search's, so that another search on the same images can count them."""
        prefixed = [[name if "/" in name else f"{search}/{name}" for name in look] for look in self.candidates]
        return Looks(prefixed, self.seeds)

    def count_chances(self, rivals: Collection[str]) -> Chances:
        """Return what the comparisons with these `rivals` must be corrected for, besides each other."""
        return Chances(tuple(self.seeds), len(self.rivals - set(rivals)), max(0, len(self.totals) - 1))

    def describe_extensions(self) -> list[str]:
        """Return a note for the report, if the number of seeds has changed."""
        if len(self.totals) < 2:
            return []
        totals = ", ".join(map(str, self.totals))
        return [f"It has been judged with each of these numbers of seeds, and p is corrected for that: {totals}."]


NO_LOOKS = Looks([], [])
