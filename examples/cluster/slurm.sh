#!/bin/sh
# Convert a corpus as a Slurm array, and publish it when every task has succeeded.
# usage: slurm.sh INPUT DATASET TASKS
set -eu
export INPUT="$1" DATASET="$2" TASKS="$3"

# A task that is requeued continues from its finished shards.
array=$(sbatch --parsable --array="0-$((TASKS - 1))" --cpus-per-task=16 --mem=4G --requeue \
    --wrap 'shardctl convert "$INPUT" -o "$DATASET" --task "$SLURM_ARRAY_TASK_ID/$TASKS"')
sbatch --dependency="afterok:${array%%;*}" --wrap 'shardctl index "$DATASET"'
