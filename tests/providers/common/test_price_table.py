import pytest

from jobsctl.providers.aws.catalog import shipped_table
from jobsctl.providers.common.catalog_csv import InstanceType, PriceRow, read_csv, write_csv
from jobsctl.providers.common.price_table import no_offers_error
from jobsctl.spec import Resources


def candidate(**resources):
    return Resources(**resources).candidates()[0]


@pytest.mark.parametrize(
    ("resources", "types"),
    [
        ({}, "m6i.2xlarge m7i.2xlarge r6i.2xlarge r7i.2xlarge"),
        ({"cpus": "3+", "memory": "8x"}, "r6i.xlarge r7i.xlarge"),
        ({"cpus": 2, "memory": 4}, "c6i.large c7i.large"),
        ({"gpus": "h100:8"}, "p5.48xlarge"),
        ({"gpus": "L4", "cpus": "9+"}, "g6.4xlarge gr6.4xlarge"),
        ({"gpus": "T4"}, "g4dn.xlarge"),
        ({"gpus": "T4G"}, "g5g.xlarge"),
        ({"gpus": "A100-80GB:8"}, "p4de.24xlarge"),
        ({"gpus": "80GB:8"}, "p4de.24xlarge p5.48xlarge"),
        ({"gpus": "16GB"}, "g4dn.xlarge"),
        ({"instance_type": "g5.4xlarge"}, "g5.4xlarge"),
    ],
)
def test_the_smallest_type_of_each_family_that_fits_is_offered(resources, types):
    offers = shipped_table().offers(candidate(**resources))
    assert sorted(offer.instance_type for offer in offers) == types.split()


@pytest.mark.parametrize(
    ("resources", "reason"),
    [
        ({"gpus": "H100:4"}, "has H100:4, only H100:1, H100:8"),
        ({"gpus": "K80"}, "has K80:1, only A100, "),
        ({"cpus": 3}, "has cpus: 3"),
        ({"instance_type": "m6i.huge"}, "there is no instance type m6i.huge"),
        ({"zone": "nowhere"}, "is offered in nowhere"),
    ],
)
def test_finding_nothing_has_a_reason(resources, reason):
    assert not shipped_table().offers(candidate(**resources))
    assert reason in str(no_offers_error([shipped_table()], candidate(**resources)))


def test_skypilots_format_is_read_by_column_name_and_written_back():
    text = (
        "Region,InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,GpuInfo,Price,SpotPrice\n"
        "r,big,L4,1.0,4.0,16.0,\"{'Gpus': [{'MemoryInfo': {'SizeInMiB': 22888}}]}\",0.8,\n"
        "r,,L4,1,,,,0.5,0.2\n"
    )
    rows = [PriceRow(InstanceType("big", 4, 16, "L4", 1, 22888), "r", None, 0.8, None)]
    assert list(read_csv(text)) == rows
    assert list(read_csv(write_csv(rows))) == rows
    with pytest.raises(ValueError, match="line 2: Price cannot be -1"):
        list(read_csv(text.replace("0.8", "-1")))
    with pytest.raises(ValueError, match="no column InstanceType"):
        list(read_csv("a,b\n"))
