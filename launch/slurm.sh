#!/usr/bin/env bash
# Train on a Slurm cluster, from the checkout, with the package's environment active:
#   sbatch launch/slurm.sh --data /shared/graph --out /shared/runs/one
# --out must be on storage that all nodes share. Submitting the same command again continues the run.
#SBATCH --job-name=swsp
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
# Five minutes before the limit, the ranks are asked to save and stop.
#SBATCH --signal=TERM@300
#SBATCH --requeue
set -euo pipefail

MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
export MASTER_ADDR MASTER_PORT=29500 WORLD_SIZE=$SLURM_NTASKS
# Slurm starts the ranks itself: a launcher in between would leave them only 30 seconds to save.
srun --kill-on-bad-exit bash -c 'RANK=$SLURM_PROCID LOCAL_RANK=$SLURM_LOCALID exec python "$@"' rank \
    launch/train.py --deepspeed_config configs/ds.json --resume "$@"
