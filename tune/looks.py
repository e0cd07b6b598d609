"""A search that grows chooses a winner again, on the same images. Each such look is another chance to be lucky."""

from dataclasses import asdict, dataclass
from pathlib import Path

from fbcc import storage

from .trials import Trial

FILE = "looks.json"


@dataclass(frozen=True)
class Looks:
    candidates: list[list[str]]
    """For each look, the names of the trials that it compared with the base preset."""
    seeds: list[int]
    """Every number of seeds at which any look could have ended."""

    @classmethod
    def of(cls, folder: Path) -> "Looks":
        if (folder / FILE).exists():
            return cls(**storage.read_record(folder / FILE))
        if not (folder / "result.json").exists():
            return NO_LOOKS
        _, *rivals = storage.read_record(folder / "result.json")["candidates"]  # Of format 1 or 2.
        return NO_LOOKS.and_one_at([Trial(rival["trial"], {}).name for rival in rivals], [])

    def save(self, folder: Path) -> None:
        storage.write_record(folder / FILE, asdict(self))

    @property
    def rivals(self) -> set[str]:
        return {name for look in self.candidates for name in look}

    def __or__(self, other: "Looks") -> "Looks":
        new = [look for look in other.candidates if look not in self.candidates]
        return Looks([*self.candidates, *new], sorted({*self.seeds, *other.seeds}))

    def and_one_at(self, rivals: list[str], seeds: list[int]) -> "Looks":
        """The same rivals again are no new look."""
        return self | Looks([sorted(rivals)], seeds)

    def by(self, search: str) -> "Looks":
        """As another search on the same images counts them."""
        named = [[name if "/" in name else f"{search}/{name}" for name in look] for look in self.candidates]
        return Looks(named, self.seeds)


NO_LOOKS = Looks([], [])
