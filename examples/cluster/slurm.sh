#!/usr/bin/env bash
# Runs conformance-run as a Slurm array, merges the shards, and exits with the whole run's verdict.
#   slurm.sh SHARDS FOLDER [flags of conformance-run...]
# FOLDER must be one that every node can write to. SBATCH_PARTITION, SBATCH_GPUS and the like apply as usual.
set -euo pipefail
if (($# < 2)) || [[ ! $1 =~ ^[1-9][0-9]*$ ]]; then
  sed -n '2,4s/^# //p' "$0" >&2
  exit 2
fi
shards=$1
mkdir -p -- "$2"
folder=$(realpath -- "$2")
shift 2
if ! run=$(command -v conformance-run) || ! report=$(command -v conformance-report); then
  echo "conformance-run and conformance-report must be on PATH" >&2
  exit 2
fi
# A folder for this submission alone, so that an earlier one's shard cannot stand in for a lost one.
parts=$(mktemp -d "$folder/shards.XXXXXX")
logs=${parts//%/%%}

# Each job's script comes on standard input, and gets its words as arguments, never as text to interpret.
array=$(sbatch --parsable --job-name conformance --array "0-$((shards - 1))" --output "$logs/%a.log" \
  /dev/stdin "$parts" "$run" --shard "auto/$shards" "$@" <<'JOB'
#!/bin/sh
parts=$1
shift
exec "$@" --json "$parts/$SLURM_ARRAY_TASK_ID.json"
JOB
)

# afterany, since a shard with a failed case must be merged too.
verdict=0
env -u SBATCH_GPUS -u SBATCH_GRES sbatch --wait --quiet --job-name conformance-merge --dependency "afterany:${array%%;*}" \
  --output "$logs/merge.log" /dev/stdin "$parts" "$folder" "$report" <<'JOB' || verdict=$?
#!/bin/sh
exec "$3" merge "$1"/*.json -o "$2/report.json" --html "$2/report.html" --junit "$2/report.xml"
JOB
cat -- "$parts/merge.log"
exit "$verdict"
