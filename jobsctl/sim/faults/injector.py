"""Injects small faults, such as a lost request, with probabilities that the seed chooses."""

from collections import Counter
from enum import Enum, auto
from random import Random


class Fault(Enum):
    """A fault that can happen at each commit or call."""

    CRASH = auto()  # of the controller, just before or after a commit or a call
    FULL_DISK = auto()
    LOST_REQUEST = auto()
    LOST_REPLY = auto()
    REPEATED_REQUEST = auto()
    LATENCY = auto()
    STALE_LIST = auto()
    FAILS_YET_SUCCEEDS = auto()


class FaultInjector:
    """The source of small faults. A seed has a few kinds often, rather than all of them seldom."""

    def __init__(self, random: Random) -> None:
        self.random = random
        self.tally: Counter[str] = Counter()  # of the faults that have happened
        self._probabilities = {fault: random.choice((0, 0, 0.03, 0.15)) for fault in Fault}
        self._probabilities[Fault.CRASH] /= 10  # there are many more occasions for it

    def has(self, fault: Fault) -> bool:
        """Decide whether this fault happens now, and count it if so."""
        is_injected = self.random.random() < self._probabilities.get(fault, 0)
        if is_injected:
            self.tally[fault.name.lower()] += 1
        return is_injected

    def stop(self) -> None:
        self._probabilities = {}
