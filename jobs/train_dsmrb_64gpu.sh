#!/bin/bash
# The HydroGAT paper's Des Moines River run on 16 Perlmutter nodes of 4 GPUs, after preprocessing:
#     sbatch jobs/train_dsmrb_64gpu.sh [key=value ...]
# begin site: copied from hpc/sites/perlmutter.sh by `make jobs`; the lines after it override it
#SBATCH --constraint=gpu
#SBATCH --qos=regular
#SBATCH --time=04:00:00
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=32
#SBATCH --gpus-per-node=4
# end site
#SBATCH --job-name=train-dsmrb
#SBATCH --nodes=16
#SBATCH --requeue
#SBATCH --signal=USR1@120
#SBATCH --open-mode=append
set -eo pipefail

# $0 is a copy in Slurm's spool folder: submit from the checkout, or name it in THALWEG_HOME.
home=${THALWEG_HOME:-$SLURM_SUBMIT_DIR}
# shellcheck source=jobs/common.sh
source "$home/jobs/common.sh"

on_every_task train basin=dsmrb model=hydrogat recipe=paper train.batch=512 "$@"
