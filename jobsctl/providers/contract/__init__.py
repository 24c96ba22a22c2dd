"""The tests that every provider must pass. They need pytest and pytest-asyncio.

class TestMyCloud(ProviderContract):
    cloud = "mycloud"
"""

from jobsctl.providers.contract.machines import MachineContract, ProviderHarness
from jobsctl.providers.job_contract import JobContract

__all__ = ["JobContract", "MachineContract", "ProviderContract", "ProviderHarness"]


class ProviderContract(MachineContract, JobContract):
    """The whole contract: the provider's own methods, and whole jobs on its machines."""
