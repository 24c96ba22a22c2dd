"""Jobs and faults on hosts with a real sshd."""

import asyncio

import pytest

from jobsctl.providers.base import Condition, LaunchRequest
from jobsctl.providers.contract import ProviderHarness
from jobsctl.providers.errors import CapacityError
from jobsctl.spec import JobSpec
from jobsctl.status import Status
from tests.harness import until

pytestmark = pytest.mark.hosts

AWAIT_GO = "until [ -e /tmp/go ]; do sleep 0.05; done"
FIRST_TIME_WAIT = '[ "$JOBSCTL_ATTEMPT" = 2 ] || sleep 600'
FAR, LAB = {"infra": "ssh/far"}, {"infra": "ssh/lab"}


def harness_for(path, resources, **fields):
    return ProviderHarness("ssh", JobSpec(run="true", resources=resources, **fields).tasks[0], path)


async def test_two_nodes_resume_from_a_checkpoint_and_leave_what_is_not_theirs(
    lab, lab_installation
):
    installation = lab_installation
    lab.inner.run("mkdir /data; echo theirs >/data/file; su alice -c 'mkdir ~/sky_workdir'")
    lab.inner.run("setsid -f setpriv --reuid alice tail -f /dev/null >/dev/null 2>&1")
    (installation.path / "data").mkdir()
    (installation.path / "data" / "file").write_text("ours\n")
    script = f"""
        echo "$(whoami) sees $(cat /data/file) at" $SKYPILOT_NODE_IPS "with [$SSH_AUTH_SOCK]"
        setsid -f sleep 600; trap 'exit 0' TERM
        step=$JOBSCTL_CHECKPOINT_DIR/step
        [ $SKYPILOT_NODE_RANK = 1 ] || {{ cat $step || echo resumed >$step; }} 2>/dev/null
        echo ready; {FIRST_TIME_WAIT}"""
    mounts = {"/data": str(installation.path / "data")}
    job = await installation.submit(script, num_nodes=2, resources=LAB, file_mounts=mounts)
    await installation.until_logged(job, "ready", times=2)
    installation.cli("preempt", job.id, "--notice", "30")
    info, lines = await installation.finalized(job), await installation.lines(job)
    assert (info.status, info.recoveries) == (Status.SUCCEEDED, 1)
    addresses = f"{lab.inner.private_address} {lab.gate.private_address}"
    assert lines.count(f"alice sees ours at {addresses} with []") == 4
    assert lines.count("resumed") == 1
    assert lab.inner.run("cat /data/file; ls /home/alice") == "theirs\nsky_workdir\n"
    assert lab.leftovers() == ["tail"]


async def test_jobs_queue_for_gpus_across_a_restart_of_the_controller(lab, lab_installation):
    installation, one_gpu = lab_installation, {**LAB, "accelerators": "H100"}
    script = f"echo GPU $CUDA_VISIBLE_DEVICES; {AWAIT_GO}"
    jobs = [await installation.submit(script, resources=one_gpu) for _ in range(2)]
    for index, job in enumerate(jobs):
        await installation.until_logged(job, f"GPU {index}")
    await installation.kill_controller()
    jobs.append(await installation.submit(script, resources=one_gpu))
    await until(lambda: "with 2 nodes on it" in installation.cli("show", jobs[2].id).stdout)
    lab.inner.run("touch /tmp/go")
    for job in jobs:
        info = await installation.finalized(job)
        assert (info.status, info.recoveries) == (Status.SUCCEEDED, 0)
    assert not lab.leftovers()


async def test_a_job_that_ends_while_the_controller_is_down_is_not_run_again_after_a_reboot(
    lab, lab_installation
):
    installation = lab_installation
    job = await installation.submit(
        f"echo begun; {AWAIT_GO}; echo done", resources={"infra": "ssh/near"}
    )
    await installation.until_logged(job, "begun")
    installation.stop_controller()
    lab.gate.run("touch /tmp/go")
    await until(lambda: lab.gate.run("cat /home/alice/.jobsctl-*/report.json 2>/dev/null; true"))
    lab.gate.reset()
    info = await installation.finalized(job)
    assert (info.status, info.recoveries) == (Status.SUCCEEDED, 0)
    assert await installation.lines(job) == ["begun", "done"]


async def test_only_a_silent_host_is_given_up_and_not_a_dead_network(lab, lab_installation):
    installation = lab_installation
    installation.configure({"jobs": {"unreachable_timeout": "1s"}})
    job = await installation.submit(f"hostname; {FIRST_TIME_WAIT}", resources=LAB)
    await installation.until_logged(job, "ip-10-213-0-3")
    lab.gate.disconnect()
    await until(lambda: "try `ssh inner true`" in installation.cli("show", job.id).stdout)
    assert (await job.info()).recoveries == 0
    lab.inner.run("kill $(cat /run/sshd.pid)")
    lab.gate.reconnect()
    info = await installation.finalized(job)
    assert (info.status, info.recoveries) == (Status.SUCCEEDED, 1)
    assert await installation.lines(job) == ["ip-10-213-0-3", "ip-10-213-0-2"]


async def test_a_network_that_comes_back_marks_no_host_unhealthy(lab, tmp_path):
    async with harness_for(tmp_path, LAB) as bench:
        provider, machine = await bench.one_machine()
        lab.gate.disconnect()
        restarted = await bench.provider(provider.context.installation)
        with pytest.raises(OSError, match="try `ssh inner true`"):
            await restarted.preempt(machine)
        lab.gate.reconnect()
        assert (await restarted.inspect(machine)).condition is Condition.RUNNING


async def test_a_node_that_was_given_up_is_removed_when_its_host_is_back(lab, tmp_path):
    async with harness_for(tmp_path, FAR, config={"jobs": {"unreachable_timeout": "1s"}}) as bench:
        provider, machine = await bench.one_machine()
        lab.gate.disconnect()

        async def is_given_up():
            (outcome,) = await asyncio.gather(provider.terminate(machine), return_exceptions=True)
            return outcome is None

        await until(is_given_up)
        restarted = await bench.provider(provider.context.installation)
        assert lab.leftovers() and not await restarted.machines("far")
        lab.gate.reconnect()
        assert await until(lambda: restarted.machines("far")) == [machine]
        await restarted.terminate(machine)
        assert not lab.leftovers()


async def test_files_that_cannot_be_removed_are_reported_and_hold_no_gpu(lab, tmp_path):
    async with harness_for(tmp_path, {**FAR, "accelerators": "H100:2"}) as bench:
        provider, machine = await bench.one_machine()
        lab.inner.run("cd /home/alice/.jobsctl-* && mkdir roots && touch roots/file")
        with pytest.raises(OSError, match="its processes have ended, but inner:/home/alice/"):
            await provider.terminate(machine)
        assert await provider.machines("far") == [machine]
        task, (offer,) = (
            bench.task,
            await provider.offers(bench.task, bench.task.candidates[0]),
        )
        request = LaunchRequest("next", offer, 1, 2, 0, "", 1, task, task.candidates[0], "", "")
        assert await provider.prepare(request)
        lab.inner.run("rm -r /home/alice/.jobsctl-*/roots")


async def test_a_host_that_forwards_nothing_is_cordoned_until_it_is_checked(lab, tmp_path):
    lab.inner.run("sed -i 's/^/restrict /' /home/alice/.ssh/authorized_keys")
    async with harness_for(tmp_path, LAB) as bench:
        provider = await bench.provider()
        with pytest.raises(CapacityError, match="AllowStreamLocalForwarding"):
            await provider.launch(await bench.plan(provider))
        assert not lab.leftovers() and not await provider.machines("lab")
        assert '"gate:/' in (await bench.plan(provider)).request
        await provider.check(bench.task.config)
        assert '"inner:/' in (await bench.plan(provider)).request


async def test_check_says_what_each_host_has_or_how_to_fix_it(lab, tmp_path):
    lab.write_node_pools(
        {
            "far": {"hosts": ["inner"], "password": "hunter2"},
            "stranger": {"hosts": ["gate"], "user": "bob"},
            "full": {"hosts": [{"ip": "gate", "directory": "/etc"}]},
        }
    )
    async with harness_for(tmp_path, FAR) as bench:
        provider = await bench.provider()
        far, full, stranger, password = await provider.check(bench.task.config)
        assert far.works and far.message.endswith("2 x NVIDIA H100 80GB HBM3")
        assert "ssh-copy-id bob@gate" in stranger.message
        assert "/etc is not a directory that this user can write to" in full.message
        assert "`password` has no effect" in password.message

        known_hosts = lab.home / ".ssh" / "known_hosts"
        gate = known_hosts.read_text().splitlines()[0]
        changed = gate.replace(lab.gate.public_address, lab.inner.private_address)
        for text in (f"{gate}\n", f"{gate}\n{changed}\n"):
            known_hosts.write_text(text)
            far, *_ = await provider.check(bench.task.config)
            assert not far.works and "run `ssh inner true`, and check the key" in far.message
            assert known_hosts.read_text() == text
