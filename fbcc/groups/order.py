"""The order in which runs start, so that a core waits for a shared prefix only if it has nothing else to do."""

from collections import Counter
from collections.abc import Mapping, Sequence


class Queue:
    def __init__(self, keys: Mapping[int, Sequence[str]]):
        """Each run's prefix keys, one for each task. Runs are numbered in the order that is otherwise preferred."""
        self.keys, self.waiting = keys, set(keys)
        self.wanted = Counter(key for own in keys.values() for key in own)
        """How many runs need each prefix that no started run makes."""
        first: dict[str, int] = {}
        # Runs that share their first task stay together, so that their prefixes are used before they are evicted.
        self.family = {run: first.setdefault(own[0], run) if own else run for run, own in sorted(keys.items())}

    def __len__(self) -> int:
        return len(self.waiting)

    def take(self, running: Mapping[int, int]) -> int:
        """`running` says how many tasks each running run has finished."""
        unfinished = {key for run, done in running.items() for key in self.keys[run][done:]}

        def urgency(run: int) -> tuple[int, ...]:
            waits = sum(key in unfinished for key in self.keys[run])
            frees = sum(max(0, self.wanted[key] - 1) for key in self.keys[run])
            return waits, self.family[run], -frees, run

        self.waiting.remove(chosen := min(self.waiting, key=urgency))
        for key in self.keys[chosen]:
            del self.wanted[key]
        return chosen
