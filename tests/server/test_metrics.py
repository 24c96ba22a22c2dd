"""Prometheus metrics, the status log and the record of spend."""

from prometheus_client.parser import text_string_to_metric_families

from jobsctl.state import spend
from jobsctl.state.database import Database
from tests.harness import AWAIT_GO
from tests.team import OPEN_TO_ALL, log_of


async def test_metrics_and_the_log_record_a_recovery(team):
    token = (await team.token("prometheus", "viewer"))["token"]

    async def scrape():
        families = text_string_to_metric_families((await team.ask("GET", "/metrics", token))[1])
        return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}

    team.owner.configure(OPEN_TO_ALL)
    lost = ("jobsctl_attempts_ended_total", "lost")
    before = (await scrape()).get(lost, 0)
    job = await team.owner.submit(f"echo up; {AWAIT_GO}")
    await team.owner.until_logged(job, "up")
    await job.preempt()
    await team.owner.until_logged(job, "up", times=2)
    after = await scrape()
    assert after[lost] == before + 1
    assert after["jobsctl_jobs", "RUNNING"] == after["jobsctl_machines", "local"] == 1
    assert "RECOVERING" in [
        line["status"] for line in log_of(team.owner) if line.get("job") == job.id
    ]


async def test_spend_is_spread_over_the_hours_and_counted_once(tmp_path):
    database, hour = Database(tmp_path / "state.db"), spend.HOUR
    readings = [
        spend.Reading(1, "alice", 0.5 * hour, 1.5 * hour, 2, 6, is_last=False),
        spend.Reading(1, "alice", 0.5 * hour, 3.5 * hour, 6, 18, is_last=True),
    ]
    await database.write(lambda db: spend.record(db, readings))
    rows = await database.read_in_order(lambda db: spend.since(db, 0))
    await database.close()
    assert [(r.hour / hour, r.dollars, r.on_demand) for r in rows] == [
        (0, 1, 3),
        (1, 2, 6),
        (2, 2, 6),
        (3, 1, 3),
    ]
