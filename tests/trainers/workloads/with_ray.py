"""A tiny Ray driver, which rewrites its only file in place and pauses halfway through it."""

import pickle
import signal
import time

import ray
import record

STATE = record.CHECKPOINTS / "state.pickle"


@ray.remote(resources={"rank-1": 1})
def advance(step, seconds):
    time.sleep(seconds)
    return step + 1


def save(step):
    pause = record.began(step)
    data = pickle.dumps([step] * 50_000)
    with STATE.open("wb", buffering=0) as file:
        file.write(data[: len(data) // 2])
        time.sleep(pause)
        file.write(data[len(data) // 2 :])
    record.complete(step)


ray.init()
signals = []
signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
step = pickle.loads(STATE.read_bytes())[-1] if STATE.exists() else 0
ray.get(advance.remote(step, 0))  # rank 1 has joined
record.resumed(step)

last_step, stopping = record.last_step(step), False
while step < last_step and not stopping:
    step = ray.get(advance.remote(step, record.STEP_SECONDS))
    stopping = bool(signals)
    if stopping or step % record.SAVE_EVERY == 0:
        save(step)
