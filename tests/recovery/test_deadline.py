from dataclasses import replace

import pytest

from jobsctl.recovery import Cause, Offer, Setback, Situation
from jobsctl.recovery.deadline import Deadline

HOUR = 3600
CHEAP = Offer("cloud", "one", "one-a", spot=True, price=1.0)
TWIN = Offer("cloud", "one", "one-b", spot=True, price=1.01)
DEAR = Offer("cloud", "two", "two-a", spot=True, price=1.5)
ON_DEMAND = Offer("cloud", "one", "one-a", price=3.0)
OFFERS = [CHEAP, TWIN, DEAR, ON_DEMAND]

strategy = Deadline()


def situation(spare, **facts):
    """Of a job that has saved whenever it was stopped, with that much time beyond its work."""
    usual = Situation(
        0,
        attempts=5,
        work_left=10 * HOUR,
        has_saved=True,
        longest_unsaved=1800,
        restart_seconds=200,
    )
    known = replace(usual, **facts)
    return replace(known, deadline=known.work_left - known.unsaved + spare)


@pytest.mark.parametrize(
    ("spare", "expected"),
    [
        (5 * HOUR, [CHEAP, TWIN]),
        (2500, [CHEAP, TWIN, DEAR]),
        (1000, OFFERS),
        (300, [ON_DEMAND, CHEAP, TWIN, DEAR]),
        (-HOUR, [ON_DEMAND, CHEAP, TWIN, DEAR]),
    ],
)
def test_it_accepts_more_offers_as_time_runs_out(spare, expected):
    assert strategy.rank(OFFERS, situation(spare)) == expected


def test_it_asks_to_be_woken_when_the_waiting_must_end():
    waiting = situation(2 * HOUR)
    seconds = strategy.review_after(waiting)
    assert ON_DEMAND not in strategy.rank(OFFERS, replace(waiting, now=seconds - 1))
    assert ON_DEMAND in strategy.rank(OFFERS, replace(waiting, now=seconds + 1))


def test_the_capacity_pool_that_preempted_last_comes_last():
    after_loss = situation(5 * HOUR, setback=Setback(Cause.LOST, CHEAP, 0, 0))
    assert strategy.rank(OFFERS, after_loss) == [TWIN, CHEAP]


@pytest.mark.parametrize("doubt", [{"attempts": 1}, {"work_lost": 600}])
def test_a_job_that_may_not_save_keeps_the_time_to_redo_its_work(doubt):
    assert strategy.rank(OFFERS, situation(1000, **doubt))[0] is ON_DEMAND
    on_spot = situation(1000, current=CHEAP, unsaved=700, **doubt)
    assert not strategy.moves(OFFERS, on_spot)
    assert strategy.review_after(on_spot) < 100
    assert strategy.moves(OFFERS, situation(1000, current=CHEAP, unsaved=800, **doubt)) == [
        ON_DEMAND
    ]


@pytest.mark.parametrize(
    ("known", "expected"),
    [
        (situation(HOUR, current=ON_DEMAND), [CHEAP, TWIN, DEAR]),
        (situation(HOUR, current=DEAR), [CHEAP, TWIN]),
        (situation(HOUR, current=TWIN), []),
        (situation(300, current=ON_DEMAND), []),
        (situation(HOUR, current=ON_DEMAND, work_left=450), []),
        (situation(HOUR, current=replace(ON_DEMAND, accelerator="H100:1")), []),
        (situation(HOUR, current=replace(ON_DEMAND, price=None)), []),
        (situation(-HOUR, current=CHEAP), []),
    ],
)
def test_it_moves_only_when_that_is_safe_and_pays(known, expected):
    assert list(strategy.moves(OFFERS, known)) == expected


def test_it_works_with_one_market_or_unknown_prices():
    unpriced = [replace(CHEAP, price=None), replace(ON_DEMAND, price=None)]
    assert strategy.rank([ON_DEMAND], situation(5 * HOUR)) == [ON_DEMAND]
    assert strategy.rank([CHEAP], situation(0)) == [CHEAP]
    assert strategy.rank(unpriced, situation(5 * HOUR)) == unpriced[:1]


def test_without_a_deadline_it_stays_on_spot():
    assert strategy.rank(OFFERS, Situation(0)) == [CHEAP, TWIN, DEAR]
    assert strategy.review_after(Situation(0, current=DEAR)) is None
