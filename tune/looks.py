"""A search that grows chooses a winner again, on the same images. Each such look is another chance to be lucky."""

from dataclasses import asdict, dataclass
from pathlib import Path

from fbcc import storage
from fbcc.migrations.looks import recover_looks

FILE = "looks.json"


@dataclass(frozen=True)
class Looks:
    candidates: list[list[str]]
    """The names of the trials that each look compared with the base preset."""
    seeds: list[int]
    """Every number of seeds at which any look could have ended."""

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
        return Looks([*self.candidates, *new], sorted({*self.seeds, *other.seeds}))

    def with_comparison(self, rivals: list[str], seeds: list[int]) -> "Looks":
        """Record a comparison with the base, for the multiple-testing correction. The same rivals count only once."""
        return self | Looks([sorted(rivals)], seeds)

    def with_search_prefix(self, search: str) -> "Looks":
        """Prefix the trials' names with their search's, so that another search on the same images can count them."""
        prefixed = [[name if "/" in name else f"{search}/{name}" for name in look] for look in self.candidates]
        return Looks(prefixed, self.seeds)


NO_LOOKS = Looks([], [])
