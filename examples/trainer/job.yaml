# Submit it from the root of the checkout: jobsctl submit examples/trainer/job.yaml
# It downloads 350 MB from huggingface.co, and each checkpoint takes 1 GB.
name: trainer
workdir: examples/trainer

file_mounts:
  ~/text.txt: LICENSE

resources:
  use_spot: true

job:
  checkpoint_dir: outputs

envs:
  STEPS: 200
  SAVE_STEPS: 20
  LENGTH: 64

setup: pip install --quiet torch 'transformers>=5' accelerate tensorboard

run: python train.py ~/text.txt --steps "$STEPS" --save-steps "$SAVE_STEPS" --length "$LENGTH"
