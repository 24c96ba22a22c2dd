# Submit it from the root of the checkout:
#   RAY_AUTH_TOKEN=$(openssl rand -hex 32) jobsctl submit --secret RAY_AUTH_TOKEN examples/ray/job.yaml
name: ray
num_nodes: 2
workdir: examples/ray

resources:
  use_spot: true

job:
  checkpoint_dir: outputs

envs:
  STEPS: 1000
  PORT: 6379

secrets:
  RAY_AUTH_TOKEN:  # every node of a Ray cluster needs the same one

setup: pip install --quiet ray numpy

run: |
  source cluster.sh
  if [ "$SKYPILOT_NODE_RANK" = 0 ]; then
    python train.py --steps "$STEPS" --nodes "$SKYPILOT_NUM_NODES"
  fi
