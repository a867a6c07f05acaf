#!/bin/bash
# One model for a region or a large sample on 2 Perlmutter nodes of 4 GPUs, after preprocessing:
#     sbatch jobs/train_region.sh basin=region.yaml [key=value ...]
# begin site: copied from hpc/sites/perlmutter.sh by `make jobs`; the lines after it override it
#SBATCH --constraint=gpu
#SBATCH --qos=regular
#SBATCH --time=04:00:00
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=32
#SBATCH --gpus-per-node=4
# end site
#SBATCH --job-name=train-region
#SBATCH --nodes=2
#SBATCH --requeue
#SBATCH --signal=USR1@120
#SBATCH --open-mode=append
set -eo pipefail

# $0 is a copy in Slurm's spool folder: submit from the checkout, or name it in THALWEG_HOME.
home=${THALWEG_HOME:-$SLURM_SUBMIT_DIR}
# shellcheck source=jobs/common.sh
source "$home/jobs/common.sh"

# A sample is one group of gauges at one time. Large groups fill a GPU, and each rank takes one sample a step.
on_every_task train train.gauges_per_sample=256 train.batch=8 train.epochs=30 "$@"
