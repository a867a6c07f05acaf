#!/bin/bash
# The HydroGAT paper's Cedar River run on 16 Perlmutter nodes of 4 GPUs. From the checkout, after preprocessing:
#     sbatch jobs/train_crb_64gpu.sh [key=value ...]
# From elsewhere, set THALWEG_HOME to the checkout. THALWEG_PYTHON names another interpreter than its .venv.
#SBATCH --job-name=train-crb
#SBATCH --nodes=16
#SBATCH --requeue
#SBATCH --signal=USR1@120
#SBATCH --open-mode=append
# begin site: copied from hpc/sites/perlmutter.sh by `make jobs`
#SBATCH --constraint=gpu
#SBATCH --qos=regular
#SBATCH --time=04:00:00
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=32
#SBATCH --gpus-per-node=4
# end site

# $0 is a copy in Slurm's spool folder, so it does not lead to the checkout.
home=${THALWEG_HOME:-$SLURM_SUBMIT_DIR}
if [ ! -f "$home/hpc/sites/perlmutter.sh" ]; then
    echo "error: $home is not a Thalweg checkout; submit from one, or set THALWEG_HOME" >&2
    exit 1
fi
source "$home/hpc/sites/perlmutter.sh"
python=python
if [ -x "$home/.venv/bin/python" ]; then python=$home/.venv/bin/python; fi
export PYTHONPATH=$home${PYTHONPATH:+:$PYTHONPATH}
export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1}

# When Slurm signals this shell, it must outlive the ranks while they save.
trap : TERM USR1 USR2
srun --unbuffered --kill-on-bad-exit=1 "${THALWEG_PYTHON:-$python}" -m pipeline.train \
    basin=crb model=hydrogat recipe=paper train.batch=512 "$@"
