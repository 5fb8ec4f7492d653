#!/bin/bash
# One dqr command as a SLURM batch job, on a Dask cluster that lives as long as the job.
#
# Start:  sbatch cluster_configs/slurm_job.sh fit flights/ "arr_delay ~ carrier" -q 0.9 -o model.dqr
#
# Submit it from a folder that the nodes share, with dqr on the PATH. Options before the script's
# name override those below. Traffic uses TLS with a key that only this job has.
#
#SBATCH --job-name=dqr
#SBATCH --time=01:00:00
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --mem=64G
set -euo pipefail

private=$(mktemp -d "$PWD/.dqr-XXXXXX") # which only you can read
clean_up() {
    jobs -p | xargs -r kill 2>/dev/null || true
    wait
    rm -rf "$private"
}
trap clean_up EXIT

openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 30 -subj /CN=dqr \
    -keyout "$private/tls.key" -out "$private/tls.crt"
export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True
export DASK_DISTRIBUTED__COMM__TLS__CA_FILE=$private/tls.crt
for role in SCHEDULER WORKER CLIENT; do
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__CERT=$private/tls.crt"
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__KEY=$private/tls.key"
done
export DASK_LOGGING__DISTRIBUTED=warning

contact=$private/scheduler.json
# Even without a dashboard, each process serves some pages with no login. They stay on loopback.
common=(--scheduler-file "$contact" --protocol tls --no-dashboard --dashboard-address 127.0.0.1:0)

dask scheduler "${common[@]}" --host "$(hostname)" --port 0 &
until [[ -s $contact ]]; do
    kill -0 $! # ends the job if the scheduler could not start
    sleep 0.2
done

# One thread each, since readers hold the GIL. A share of the memory is left for dqr itself.
cores=${SLURM_CPUS_PER_TASK:-1}
# SLURM sets one of these, for --mem or for --mem-per-cpu. Without either, Dask looks for itself.
mebibytes=${SLURM_MEM_PER_NODE:-$((${SLURM_MEM_PER_CPU:-0} * cores))}
limit=$([[ $mebibytes -gt 0 ]] && echo "$((mebibytes / (cores + 1)))MiB" || echo auto)
srun --cpus-per-task="$cores" dask worker "${common[@]}" --nworkers "$cores" --nthreads 1 \
    --memory-limit "$limit" &
workers=$!

# It waits ten minutes for the workers, unless --wait says otherwise.
dqr "$@" --scheduler-file "$contact" --workers "$((SLURM_JOB_NUM_NODES * cores))" &
command=$!
while kill -0 "$command" 2>/dev/null; do
    if ! kill -0 "$workers" 2>/dev/null; then
        echo "dqr: error: srun has ended, so there are no workers." >&2
        exit 1
    fi
    sleep 0.2
done
wait "$command"
