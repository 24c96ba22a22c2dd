"""The provider contract, on this machine."""

from jobsctl.providers.contract import ProviderContract


class TestLocal(ProviderContract):
    cloud = "local"
