#!/bin/sh
# Fail a CI job unless a training set is whole, has the agreed columns and holds no test sample.
# usage: gate.sh TRAIN TEST SCHEMA_FILE
set -eu
shardctl verify "$1" --expect-schema "$3"
shardctl dedup "$1" --on text --near --against "$2" --dry-run --max-duplicates 0
