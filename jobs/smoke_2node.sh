#!/bin/bash
# Tries the installation on two nodes of the debug queue, with the simulated demo basin:
#     sbatch jobs/smoke_2node.sh [key=value ...]
# begin site: copied from hpc/sites/perlmutter.sh by `make jobs`; the lines after it override it
#SBATCH --constraint=gpu
#SBATCH --qos=regular
#SBATCH --time=04:00:00
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=32
#SBATCH --gpus-per-node=4
# end site
#SBATCH --job-name=smoke
#SBATCH --nodes=2
#SBATCH --qos=debug
#SBATCH --time=00:15:00
set -eo pipefail

# $0 is a copy in Slurm's spool folder: submit from the checkout, or name it in THALWEG_HOME.
home=${THALWEG_HOME:-$SLURM_SUBMIT_DIR}
# shellcheck source=jobs/common.sh
source "$home/jobs/common.sh"

arguments=(basin=demo "run=smoke-$SLURM_JOB_ID" train.epochs=2 "$@")
"$python" -m pipeline.simulate "${arguments[@]}"
"$python" -m pipeline.preprocess "${arguments[@]}"
on_every_task train "${arguments[@]}"
on_every_task evaluate "${arguments[@]}"
