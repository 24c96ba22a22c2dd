"""The `azure` section of the config."""

from jobsctl.providers.vm.config import VmCloudConfig
from jobsctl.spec.base.field_types import Name


class AzureConfig(VmCloudConfig):
    """`azure`: the network, resource group and storage account to use."""

    vpc_name: Name | None = None
    resource_group_vm: Name | None = None
    storage_account: Name | None = None
