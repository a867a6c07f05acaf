#!/bin/bash
# One morning's forecast, for cron or scrontab. It is silent when all is well.
#     morning.sh BASIN_FILE RESULTS_FOLDER [key=value ...]     such as: morning.sh my/basin.yaml out/my run=routed
thalweg=${THALWEG:-thalweg}
folder=${2:?give the basin file, and the folder of its results}
basin=("basin=$1" "out=$(dirname "$folder")")
log=$folder/morning.log
date -u >>"$log"

# What did arrive may still give a forecast, which then says what it lacks.
timeout 20m "$thalweg" fetch "${basin[@]}" until=now >>"$log" || echo "fetch failed with status $?" >&2

# Standard error names each fault, and the job ends with the forecast's status.
timeout 20m "$thalweg" forecast "${basin[@]}" device=cpu issue_time=latest max_delay_hours=36 \
    "rain_forecast.file=$folder/weather" "${@:3}" >>"$log"
