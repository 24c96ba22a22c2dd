"""Recovery strategies, which choose where and when a task is launched after a setback."""

from jobsctl.machines import Cause, Offer, Setback
from jobsctl.recovery.strategy import Situation, Strategy

__all__ = ["Cause", "Offer", "Setback", "Situation", "Strategy"]
