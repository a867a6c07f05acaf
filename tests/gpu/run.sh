#!/usr/bin/env bash
# Every check and benchmark that needs a GPU. It goes on after a failure, and then exits with 1.
# Arguments, such as data=DIR out=DIR, go to the commands on crb_sim.
set -uo pipefail
cd "$(dirname "$0")/../.." || exit
python=${PYTHON:-python}
fast=(speed.kernels=triton speed.cuda_graph=true)
status=0

run() {
    echo "+ python -m $*"
    "$python" -m "$@" || status=1
}

"$python" -c 'import sys, torch; print(torch.cuda.get_device_name()) if torch.cuda.is_available() else sys.exit("error: torch sees no GPU")' || exit
run pytest tests/gpu
for size in crb dsmrb; do
    run pipeline.bench device=cuda model=hydrogat size=$size runs=20 "${fast[@]}"
    run pipeline.bench device=cuda model=hydrogat size=$size runs=20 baseline=false
done
for model in pestgcn hydrogat_stream routed; do
    run pipeline.bench device=cuda model=$model
    run pipeline.bench device=cuda model=$model "${fast[@]}"
done
for size in crb crb_x10 100k; do
    for model in hydrogat hydrogat_stream routed; do
        run pipeline.bench device=cuda model=$model size=$size batch=1 baseline=false
        run pipeline.bench device=cuda model=$model size=$size batch=1 baseline=false "${fast[@]}"
    done
done
# The second epoch's windows/s is to be compared with the first benchmark's.
run pipeline.simulate basin=crb_sim "$@"
run pipeline.preprocess basin=crb_sim "$@"
run pipeline.train basin=crb_sim model=hydrogat device=cuda "run=gpu-$(date +%s)" train.batch=8 train.epochs=2 \
    train.epoch_steps=1000 "${fast[@]}" "$@"
exit $status
