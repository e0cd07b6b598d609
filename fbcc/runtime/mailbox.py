"""The actor through which workers reach the process that started them.

`ray.train.report` would stall every worker at each epoch, and deliver to Ray Train's controller. Messages travel as
bytes, and this module imports little, so that the mailbox's process never has to load torch.
"""

import ray


@ray.remote(num_cpus=0)
class Mailbox:
    def __init__(self) -> None:
        self.events: list[bytes] = []
        self.attempt = 0  # It goes up each time that a worker is lost.
        self.started = False  # Whether a worker of this attempt has arrived.
        self.errors: dict[int, bytes] = {}  # Each attempt's first. Later ones only follow from it, in other workers.

    def register_worker(self) -> int:
        """Note that a worker has started, and return the attempt that it belongs to."""
        self.started = True
        return self.attempt

    def post(self, event: bytes) -> None:
        self.events.append(event)

    def fail(self, attempt: int, error: bytes) -> None:
        self.errors.setdefault(attempt, error)

    def error(self) -> bytes | None:
        return self.errors.get(self.attempt)

    def record_lost_worker(self) -> None:
        self.attempt += 1
        self.started = False

    def take(self) -> tuple[list[bytes], int, bool]:
        """Return the events since the last call, the losses so far, and whether the workers are running."""
        events, self.events = self.events, []
        return events, self.attempt, self.started
