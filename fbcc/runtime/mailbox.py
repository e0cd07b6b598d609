"""How workers reach the process that started them.

`ray.train.report` would stall every worker at each epoch, and deliver to Ray Train's controller. Messages travel as
bytes, and this module imports little, so that the mailbox's process never has to load torch.
"""

import ray


@ray.remote(num_cpus=0)
class Mailbox:
    def __init__(self) -> None:
        self.events: list[bytes] = []
        self.losses, self.started = 0, False
        self.errors: dict[int, bytes] = {}  # The first of each attempt. Later ones are its echo in the other workers.

    def arrive(self) -> int:
        """Returns the attempt that the worker belongs to."""
        self.started = True
        return self.losses

    def post(self, event: bytes) -> None:
        self.events.append(event)

    def fail(self, attempt: int, error: bytes) -> None:
        self.errors.setdefault(attempt, error)

    def error(self) -> bytes | None:
        return self.errors.get(self.losses)

    def lose(self) -> None:
        self.losses += 1

    def take(self) -> tuple[list[bytes], int, bool]:
        events, self.events = self.events, []
        return events, self.losses, self.started
