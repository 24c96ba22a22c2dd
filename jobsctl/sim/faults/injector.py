"""The chances of small mishaps. A seed has a few kinds often, rather than all of them seldom."""

from collections import Counter
from enum import Enum, auto
from random import Random


class Fault(Enum):
    CRASH = auto()  # of the controller, just before or after a commit or a call
    FULL_DISK = auto()
    LOST_REQUEST = auto()
    LOST_REPLY = auto()
    REPEATED_REQUEST = auto()
    LATENESS = auto()
    STALE_LIST = auto()
    FAILS_YET_SUCCEEDS = auto()


class FaultInjector:
    def __init__(self, random: Random) -> None:
        self.random = random
        self.tally: Counter[str] = Counter()  # of the faults that have struck
        self._chances = {mishap: random.choice((0, 0, 0.03, 0.15)) for mishap in Fault}
        self._chances[Fault.CRASH] /= 10  # there are many more occasions for it

    def has(self, mishap: Fault) -> bool:
        strikes = self.random.random() < self._chances.get(mishap, 0)
        if strikes:
            self.tally[mishap.name.lower()] += 1
        return strikes

    def turn_good(self) -> None:
        self._chances = {}
