# Submit it from the root of the checkout: jobsctl submit examples/torchrun/job.yaml
name: torchrun
num_nodes: 2
workdir: examples/torchrun

resources:
  use_spot: true

job:
  checkpoint_dir: outputs

envs:
  STEPS: 10000
  PORT: 29500

setup: pip install --quiet torch numpy

run: |
  torchrun --nnodes "$SKYPILOT_NUM_NODES" --node-rank "$SKYPILOT_NODE_RANK" --nproc-per-node 1 \
    --master-addr "$(head -n 1 <<<"$SKYPILOT_NODE_IPS")" --master-port $((PORT + JOBSCTL_ATTEMPT)) \
    train.py --steps "$STEPS"
