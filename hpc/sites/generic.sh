# shellcheck shell=bash
# Copy this file, edit it, and pass site=PATH.
# The #SBATCH lines are each job's defaults: add --account, --partition, --qos or --constraint as your site needs.
# Ask for GPUs per node, one for each task; binding them per task breaks NCCL.
#SBATCH --time=04:00:00
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --gpus-per-node=4

# The rest runs at the start of each job: load modules and set the environment here.
export HDF5_USE_FILE_LOCKING=FALSE
