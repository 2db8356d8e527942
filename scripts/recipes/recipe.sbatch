#!/bin/bash
# A recipe on one machine of eight GPUs, over as many jobs as it takes:
#   sbatch recipe.sbatch table3 --out runs/paper
# Five minutes before the time limit, the job stops at a checkpoint and puts itself back in the queue.
#SBATCH --job-name=qspt
#SBATCH --nodes=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=64
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@300

export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=280 # Seconds that the launcher leaves its processes to save.
qspt run "$@" &
run=$!
trap 'kill -TERM "$run"; wait "$run"; scontrol requeue "$SLURM_JOB_ID"; exit' USR1
wait "$run"
