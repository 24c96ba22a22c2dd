"""Which checkpoints still lack files, judged from names and times alone."""

import pytest

from jobsctl.agent.checkpoint.unfinished import CERTAIN_TIMEOUT, UnfinishedFinder

SECOND = 10**9
TRAINER = "config.json model.safetensors training_args.bin optimizer.pt trainer_state.json"


def tree(*written):
    """Each argument is paths with spaces between them, written ten seconds after the one before."""
    entries = {}
    for index, paths in enumerate(written, start=1):
        for order, path in enumerate(paths.split()):
            entries[path.rstrip("/")] = None if path[-1] == "/" else 10 * index * SECOND + order
            while path := path.rpartition("/")[0]:
                entries[path] = None
    return entries


def folder(name, files):
    return " ".join(f"{name}/{file}" for file in files.split())


def left_out(before, after):
    found = UnfinishedFinder().find(tree(*before), tree(*before, after), now=0)
    return [each.name for each in found]


@pytest.mark.parametrize(
    ("before", "after", "name"),
    [
        ([folder("checkpoint-10", TRAINER)], "checkpoint-20/config.json", "checkpoint-20"),
        ([], folder("checkpoint-10", "model.safetensors training_args.bin"), "checkpoint-10"),
        ([], "checkpoint-10/", "checkpoint-10"),
        (["run/global_step9/a run/global_step9/b"], "run/global_step10/a", "run/global_step10"),
        (["step-1/model.pt step-1/state.json"], "step-2/model.pt", "step-2"),
        (["step-1/a.txt step-1/b.txt"], "step-2/a.txt", "step-2"),
        (["100/a 100/b"], "200/a", "200"),
        (["step-1/rank0.pt step-1/rank1.pt"], "step-2/rank0.pt", "step-2"),
        ([], "last/__0_0.distcp", "last"),
        (["last/__0_0.distcp last/.metadata"], "last/__0_0.distcp", "last"),
        (["model-10.pt optimizer-10.pt"], "model-20.pt", "model-20.pt"),
        (["model.pt optimizer.pt"], "model.pt", "model.pt"),
        (["checkpoint.pt optimizer.pt"], "checkpoint.pt", "checkpoint.pt"),
        (["latest_optimizer.pt latest_model.pt"], "latest_optimizer.pt", "latest_optimizer.pt"),
        (["checkpoint.json model.pt"], "checkpoint.json", "checkpoint.json"),
        (["actor.pt critic.pt"], "actor.pt", "actor.pt"),
        (["shard0 shard1"], "shard0", "shard#"),
    ],
)
def test_a_checkpoint_that_lacks_files_is_unfinished(before, after, name):
    assert left_out(before, after) == [name]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([folder("checkpoint-10", f"{TRAINER} notes.md")], folder("checkpoint-20", TRAINER)),
        ([], folder("checkpoint-10", "config.json model.safetensors")),
        (["step-1/a step-1/best", "step-2/a"], "step-3/a"),
        (["step-1/model.pt step-1/val_loss.txt step-1/scores.json"], "step-2/model.pt"),
        (["fold-1/last.pt fold-1/final.pt"], "fold-2/last.pt"),
        (["step-1/model.pt step-1/eval.json step-1/best.flag"], "step-2/model.pt"),
        (["iter_1/step-1/a iter_1/summary"], "iter_2/step-1/a"),
        (["step-1/d/aaa step-1/d/bbb"], "step-2/d/ccc step-2/d/ddd"),
        (["step-1/a step-1/b latest"], "step-2/a latest"),
        (["model.pt model_metrics.json"], "model.pt"),
        (["writer1/a writer1/b"], "writer2/a"),
        (["0/state 0/meta"], "1/state"),
        (["epoch-1/step-1.pt epoch-1/step-2.pt"], "epoch-2/step-3.pt"),
        (["model-10.pt best-model-10.pt"], "model-20.pt"),
        (["model.pt best_model.pt"], "model.pt"),
        (["checkpoint.pt model.pt"], "checkpoint.pt"),
        (["last.ckpt weights.safetensors"], "last.ckpt"),
        (["model.pt optimizer.pt"], "model.pt optimizer.pt"),
        (["slot0.pt slot1.pt"], "slot0.pt"),
    ],
)
def test_a_checkpoint_that_only_looks_unfinished_is_kept(before, after):
    assert left_out(before, after) == []


def test_a_job_whose_later_checkpoints_have_fewer_files_loses_only_one():
    finder, stored = UnfinishedFinder(), tree("step-1/a step-1/extra")
    assert finder.find(stored, tree("", "step-2/a"), now=0)
    assert not finder.find(stored, tree("", "", "step-3/a"), now=1)


@pytest.mark.parametrize(
    ("before", "after", "seconds"),
    [
        (["step-1/a step-1/b"], "step-2/a", 60),
        (["step-1/a", "", "", "step-1/b"], "step-2/a", 120),
        (["step-1/a step-1/b", "", "", "step-1/eval.json step-1/bleu.txt"], "step-2/a", 60),
        (["model.pt optimizer.pt"], "model.pt", 60),
        (["model.pt", "", "", "optimizer.pt"], "model.pt", 120),
        (["progress-rank0 progress-rank1"], "progress-rank0", 20),
        (["shard0.pt", "", "", "shard1.pt"], "shard0.pt", CERTAIN_TIMEOUT),
        ([folder("checkpoint-1", TRAINER)], "checkpoint-2/config.json", CERTAIN_TIMEOUT),
    ],
)
def test_a_smaller_checkpoint_is_held_back_only_as_long_as_earlier_saves_justify(
    before, after, seconds
):
    finder, stored, current = UnfinishedFinder(), tree(*before), tree(*before, after)
    assert finder.find(stored, current, now=0)
    assert finder.find(stored, current, now=seconds - 1)
    assert not finder.find(stored, current, now=seconds)


def test_each_new_file_restarts_the_timeout():
    finder, stored = UnfinishedFinder(), tree("step-1/a step-1/b step-1/c")
    assert finder.find(stored, tree("", "step-2/a"), now=0)
    assert finder.find(stored, tree("", "step-2/a step-2/b"), now=50)
    assert finder.find(stored, tree("", "step-2/a step-2/b"), now=100)


def test_a_file_that_is_overwritten_again_waits_for_no_other():
    finder, stored = UnfinishedFinder(), tree("model.pt state.json")
    assert finder.find(stored, tree("model.pt state.json", "model.pt"), now=0)
    assert not finder.find(stored, tree("model.pt state.json", "", "model.pt"), now=1)
