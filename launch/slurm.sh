#!/usr/bin/env bash
# Train on a Slurm cluster, from the checkout, with the package's environment active:
#   sbatch launch/slurm.sh --data /shared/graph --out /shared/runs/one
# --out must be on storage that all nodes share. Submitting the same command again continues the run.
#SBATCH --job-name=swsp
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=32
#SBATCH --time=04:00:00
# Five minutes before the limit, the ranks are asked to save and stop.
#SBATCH --signal=TERM@300
#SBATCH --requeue
set -euo pipefail

first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
srun --kill-on-bad-exit torchrun \
    --nnodes "$SLURM_JOB_NUM_NODES" --nproc-per-node gpu \
    --rdzv-backend c10d --rdzv-id "$SLURM_JOB_ID" --rdzv-endpoint "$first_node:29500" \
    launch/train.py --deepspeed_config configs/ds.json --resume "$@"
