#!/bin/sh
# Trains on the environment in own_env.py as a Ray job. The learner runs on the head node.
#
#   RAY_API_SERVER_ADDRESS=http://127.0.0.1:8265 examples/ray_job.sh --out /runs/first
#
# Any flags go to `seedbed train`. Give an absolute --out: Ray deletes a job's working folder.
# On several machines, SEEDBED_TOKEN must be in the environment that the head node was started
# with. Never put it in the runtime environment, which Ray's dashboard shows.
set -eu

# `ray job stop` would otherwise allow only 3 seconds for saving.
exec ray job submit \
    --working-dir "$(dirname "$0")" \
    --runtime-env-json '{"env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": "120"}}' \
    -- seedbed train dqn own_env:KeyDoor-v0 --ray auto --actors auto "$@"
