"""Matches the accelerator that a job requests to a device as its maker names it."""

import re
from dataclasses import dataclass

from jobsctl.spec import Accelerator

# Devices report a little less than the memory that they are sold with.
_MEMORY_TOLERANCE = 0.9


@dataclass(frozen=True)
class Device:
    """One GPU or other accelerator."""

    product: str  # as in "NVIDIA A100-SXM4-80GB"
    memory: float | None = None  # GiB
    maker: str = "nvidia"

    def serves(self, wanted: Accelerator) -> bool:
        """Whether it is the requested model or, if none is named, has the requested memory."""
        if wanted.name:
            words = _words(self.product)
            runs = {"".join(words[i:j]) for j in range(len(words) + 1) for i in range(j)}
            return runs.issuperset(_words(wanted.name))
        if not wanted.memory or not self.memory or wanted.maker not in (None, self.maker):
            return False
        ratio = self.memory / wanted.memory.value
        return ratio >= _MEMORY_TOLERANCE and (wanted.memory.at_least or ratio <= 1.05)


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", name.lower())
