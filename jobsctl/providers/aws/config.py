"""The `aws` section of the config."""

from jobsctl.providers.vm.config import NameByGlob, VmCloudConfig
from jobsctl.spec.base.field_types import Name, Texts


class AwsConfig(VmCloudConfig):
    """`aws`: the network, reservations and disks of EC2 instances."""

    vpc_name: Name | None = None
    vpc_names: Texts = ()
    subnet_names: Texts = ()
    security_group_name: NameByGlob | None = None
    specific_reservations: Texts = ()
    prioritize_reservations: bool = False
    disk_encrypted: bool = False
    use_ssm: bool = False
    enforce_tags: Texts = ()
