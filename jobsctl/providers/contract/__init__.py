"""The tests that every provider must pass. They need pytest and pytest-asyncio.

class TestMyCloud(ProviderContract):
    cloud = "mycloud"
"""

from jobsctl.providers.contract.jobs import JobContract
from jobsctl.providers.contract.machines import MachineContract, ProviderHarness

__all__ = ["JobContract", "MachineContract", "ProviderContract", "ProviderHarness"]


class ProviderContract(MachineContract, JobContract):
    """The whole contract: the provider's own methods, and whole jobs on its machines."""
