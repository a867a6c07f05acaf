#!/bin/bash
# Install Thalweg with no extras into a new environment, and run the demo basin from a folder outside the checkout.
#     tests/wheel.sh [what to install; by default a wheel built from this checkout]
set -euo pipefail
checkout=$(realpath "$(dirname "$0")/..")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"${PYTHON:-python3}" -m venv venv
PATH=$scratch/venv/bin:$PATH
unset PYTHONPATH
if [ $# = 0 ]; then
    # From a copy, so that nothing left in the checkout's build folder gets in.
    mkdir source
    cp -r "$checkout"/{pipeline,models,hpc,setup.cfg,pyproject.toml,README.md,LICENSE} source
    pip wheel --quiet --no-deps --wheel-dir wheel ./source
    set -- wheel/*.whl
fi
pip install --quiet "${TORCH:-torch==2.13.0}" "$@"

mkdir work
cd work
brief=(basin=demo device=cpu train.epochs=1 train.epoch_steps=3)
for command in simulate preprocess train evaluate; do
    python -m pipeline.$command "${brief[@]}"
done
test -s out/demo/runs/routed/report.html

echo "raise SystemExit('the wrong models.py')" > models.py
thalweg train "${brief[@]}" model=lstm launcher=local tasks_per_node=2
thalweg forecast basin=demo run=routed issue_time=2021-06-01T00:00
python -P -c 'from pipeline import api; print(api.load("pretrained"))'
