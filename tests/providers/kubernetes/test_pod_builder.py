"""From a job and a cluster's nodes to a pod. No cluster is needed."""

import subprocess
import sys

import pytest

from jobsctl import JobSpec
from jobsctl.machines import Offer
from jobsctl.providers.base import LaunchRequest
from jobsctl.providers.errors import PermanentError
from jobsctl.providers.kubernetes.context_settings import settings_for
from jobsctl.providers.kubernetes.nodes import KubeNode, fit
from jobsctl.providers.kubernetes.pod_builder import PodBuilder


def node(labels, gpus=8):
    size = {"cpu": "7910m", "memory": "32000000Ki", "nvidia.com/gpu": str(gpus)}
    return KubeNode.parse({"metadata": {"labels": labels}, "status": {"allocatable": size}})


PLAIN = [node({}, gpus=0)]


def pod_for(nodes=PLAIN, settings=None, count=1, **fields):
    config = {"kubernetes": {"namespace": "jobs", **(settings or {})}}
    (task,) = JobSpec(run="true", config=config, **fields).tasks
    candidate, settings = task.candidates[0], settings_for(task.config, "main")
    builder = PodBuilder(
        task, candidate, "main", settings, fit(candidate, nodes, settings.autoscaler)
    )
    offer = Offer("kubernetes", "main")
    request = LaunchRequest("key", offer, count, 1, 0, "name", 1, task, candidate, "user", "")
    return builder.template(request, "ours").objects("key-0", "fingerprint", {})[0]


def terms_of(pod):
    affinity = pod["spec"]["affinity"]["nodeAffinity"]
    return [
        {
            f"{each['key']} {each['operator']} {each['values'][0]}"
            for each in term["matchExpressions"]
        }
        for term in affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    ]


@pytest.mark.parametrize(
    ("wanted", "key", "value"),
    [
        ("A100", "cloud.google.com/gke-accelerator", "nvidia-tesla-a100"),
        ("A10G", "eks.amazonaws.com/instance-gpu-name", "a10g"),
        ("L4", "karpenter.k8s.aws/instance-gpu-name", "l4"),
        ("A100", "node.kubernetes.io/instance-type", "Standard_NC24ads_A100_v4"),
        ("A100-80GB", "nvidia.com/gpu.product", "NVIDIA-A100-SXM4-80GB"),
        ("80GB+", "nvidia.com/gpu.product", "NVIDIA-H100"),
    ],
)
def test_a_gpu_is_found_by_its_platforms_label(wanted, key, value):
    nodes = [node({key: value, "nvidia.com/gpu.memory": "81559"}), node({key: "l40s"})]
    pod = pod_for(nodes, resources={"accelerators": f"{wanted}:2"})
    assert terms_of(pod) == [{f"{key} In {value}"}]
    assert pod["spec"]["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "2"}


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("cloud.google.com/gke-spot", "true"),
        ("eks.amazonaws.com/capacityType", "SPOT"),
        ("kubernetes.azure.com/priority", "spot"),
        ("karpenter.sh/capacity-type", "spot"),
    ],
)
def test_only_spot_jobs_go_to_spot_nodes(key, value):
    nodes = [*PLAIN, node({key: value})]
    assert terms_of(pod_for(nodes, resources={"use_spot": True})) == [{f"{key} In {value}"}]
    assert terms_of(pod_for(nodes)) == [{f"{key} NotIn {value}"}]


def test_a_spot_job_runs_on_a_cluster_without_spot_nodes():
    assert "affinity" not in pod_for(resources={"use_spot": True})["spec"]


def test_an_autoscaler_is_asked_for_nodes_that_are_not_there_yet():
    pod = pod_for([], {"autoscaler": "gke"}, resources={"accelerators": "H100:8", "use_spot": True})
    assert terms_of(pod) == [
        {
            "cloud.google.com/gke-accelerator In nvidia-h100-80gb",
            "cloud.google.com/gke-spot In true",
        }
    ]


def test_the_affinity_in_pod_config_is_narrowed_and_not_widened():
    pools = [{"matchExpressions": [{"key": "pool", "operator": "In", "values": [p]}]} for p in "ab"]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": pools}}
    settings = {"pod_config": {"spec": {"affinity": {"nodeAffinity": required}}}}
    pod = pod_for(None, settings, resources={"cloud": "k8s", "zone": "z"})
    assert terms_of(pod) == [{f"pool In {p}", "topology.kubernetes.io/zone In z"} for p in "ab"]


def test_pods_launched_together_are_one_kueue_group():
    settings = {"context_configs": {"main": {"kueue": {"local_queue_name": "research"}}}}
    metadata = pod_for(settings=settings, count=4)["metadata"]
    assert metadata["labels"]["kueue.x-k8s.io/queue-name"] == "research"
    assert metadata["labels"]["kueue.x-k8s.io/pod-group-name"] == "key"
    assert metadata["annotations"]["kueue.x-k8s.io/pod-group-total-count"] == "4"
    assert "kueue.x-k8s.io/pod-group-name" not in pod_for(settings=settings)["metadata"]["labels"]


def test_the_installations_label_cannot_be_overridden():
    pod = pod_for(resources={"labels": {"jobsctl/installation": "theirs"}})
    assert pod["metadata"]["labels"]["jobsctl/installation"] == "ours"


def test_a_volume_with_a_size_is_a_claim_that_goes_with_its_pod():
    pod = pod_for(volumes={"/a": {"size": "10Gi", "config": {"storage_class_name": "fast"}}})
    claim = pod["spec"]["volumes"][-1]["ephemeral"]["volumeClaimTemplate"]["spec"]
    assert claim["storageClassName"] == "fast"
    assert claim["resources"] == {"requests": {"storage": "10240Mi"}}


@pytest.mark.parametrize(
    ("image", "pulled"), [("team/app", "reg.test/team/app"), ("other.test/app", "other.test/app")]
)
def test_an_image_with_no_registry_is_on_the_one_logged_in_to(image, pulled):
    login = {"USERNAME": "a", "PASSWORD": "b", "SERVER": "https://reg.test"}
    envs = {f"SKYPILOT_DOCKER_{part}": value for part, value in login.items()}
    pod = pod_for(resources={"image_id": f"docker:{image}"}, envs=envs)
    assert pod["spec"]["containers"][0]["image"] == pulled


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"resources": {"cpus": 8}}, "no node has 8 CPUs.*1 with 7.91 CPUs, 30.5 GiB"),
        ({"resources": {"accelerators": "tpu-v5-lite-podslice"}, "nodes": None}, "NVIDIA"),
        ({"resources": {"image_id": "skypilot:gpu", "cloud": "k8s"}}, "name a container image"),
        ({"volumes": {"/a": {"name": "a", "size": "1"}}}, "cannot have size"),
        ({"volumes": {"/a": "$SECRET"}}, "a secret"),
        ({"settings": {"namespace": "../other"}}, "cannot be the name"),
        ({"settings": {"remote_identity": "LOCAL_CREDENTIALS"}}, "not copied"),
        ({"settings": {"custom_metadata": {"name": "a"}}}, "only the maps"),
        ({"settings": {"pod_config": {"spec": {"containers": [{"args": []}]}}}}, "cannot set args"),
        ({"settings": {"pod_config": {"spec": {"restartPolicy": "Always"}}}}, "restartPolicy"),
        ({"settings": {"pod_config": {"spec": []}}}, "shape of a pod"),
        ({"settings": {"pod_config": {"spec": {"containers": [{"env": {}}]}}}}, "shape of a pod"),
        ({"settings": {"pod_config": {"spec": {"imagePullSecrets": "a"}}}}, "shape of a pod"),
        ({"settings": {"pod_config": {"kind": "Service"}}}, "only metadata and spec"),
    ],
)
def test_what_cannot_be_done_is_refused(fields, reason):
    with pytest.raises(PermanentError, match=reason):
        pod_for(**fields)


def test_the_agent_fits_in_one_variable():
    """Linux refuses to start a program with a longer one."""
    variables = pod_for()["spec"]["containers"][0]["env"]
    assert max(len(each["name"] + each.get("value", "")) for each in variables) < 128 * 1024 - 2


def test_loading_the_provider_imports_no_sdk():
    script = "import sys, jobsctl.providers.kubernetes.provider; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"aiohttp", "kubernetes_asyncio", "tenacity"} & set(loaded)
