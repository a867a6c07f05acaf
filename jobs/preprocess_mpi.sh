#!/bin/bash
# Preprocesses a basin, with 16 MPI ranks sharing its forcing:
#     sbatch jobs/preprocess_mpi.sh basin=dsmrb [key=value ...]
# begin site: copied from hpc/sites/perlmutter.sh by `make jobs`; the lines after it override it
#SBATCH --constraint=gpu
#SBATCH --qos=regular
#SBATCH --time=04:00:00
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=32
#SBATCH --gpus-per-node=4
# end site
#SBATCH --job-name=preprocess
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=16
#SBATCH --cpus-per-task=8
#SBATCH --time=01:00:00
set -eo pipefail

# $0 is a copy in Slurm's spool folder: submit from the checkout, or name it in THALWEG_HOME.
home=${THALWEG_HOME:-$SLURM_SUBMIT_DIR}
# shellcheck source=jobs/common.sh
source "$home/jobs/common.sh"

on_every_task preprocess basin=crb "$@"
