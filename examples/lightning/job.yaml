# Submit it from the root of the checkout: jobsctl submit examples/lightning/job.yaml
name: lightning
workdir: examples/lightning

resources:
  use_spot: true

job:
  checkpoint_dir: outputs

envs:
  STEPS: 20000

setup: pip install --quiet 'lightning>=2.6' tensorboard

run: python train.py --steps "$STEPS"
