# shellcheck shell=bash
# NERSC's Perlmutter. The #SBATCH lines are each job's defaults; the rest runs at the start of each job.
# Name the project to charge in SBATCH_ACCOUNT, or add a line like the others with --account=m1234.
# After changing an #SBATCH line, run `make jobs` to copy it into jobs/.
#SBATCH --constraint=gpu
#SBATCH --qos=regular
#SBATCH --time=04:00:00
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=32
#SBATCH --gpus-per-node=4

if command -v module >/dev/null; then module load pytorch; fi
export HDF5_USE_FILE_LOCKING=FALSE
export FI_MR_CACHE_MONITOR=userfaultfd
