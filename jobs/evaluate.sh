#!/bin/bash
# Forecasts and scores the test period of a trained run, on one node:
#     sbatch jobs/evaluate.sh basin=crb run=hydrogat [key=value ...]
# begin site: copied from hpc/sites/perlmutter.sh by `make jobs`; the lines after it override it
#SBATCH --constraint=gpu
#SBATCH --qos=regular
#SBATCH --time=04:00:00
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=32
#SBATCH --gpus-per-node=4
# end site
#SBATCH --job-name=evaluate
#SBATCH --nodes=1
#SBATCH --time=00:30:00
set -eo pipefail

# $0 is a copy in Slurm's spool folder: submit from the checkout, or name it in THALWEG_HOME.
home=${THALWEG_HOME:-$SLURM_SUBMIT_DIR}
# shellcheck source=jobs/common.sh
source "$home/jobs/common.sh"

on_every_task evaluate basin=crb "$@"
