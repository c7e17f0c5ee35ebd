#!/bin/sh
# Fail a CI job unless a training set is whole, has the agreed columns and sane samples, and holds no test sample.
# usage: gate.sh TRAIN TEST SCHEMA_FILE [SUMMARY_FOLDER]
set -eu
summary=${4:-summary}
mkdir -p "$summary"

# Every gate runs, so that one report shows all that is wrong. --strict fails a gate that could not have failed.
status=0
shardctl verify "$1" --strict --markdown "$summary/content.md" \
    --expect-schema "$3" \
    --expect-unique id \
    --expect "length(trim(text)) BETWEEN 1 AND 100000" \
    --expect "regexp_count(text, '[^\pL\pM\pN\s]') / length(text) <= 0.25" || status=$?
shardctl dedup "$1" --on text --near \
    --dry-run --max-duplicates 1% --markdown "$summary/duplicates.md" || status=$?
shardctl dedup "$1" --on text --near --ngram 13 --against "$2" --only-against --strict \
    --dry-run --max-duplicates 0 --markdown "$summary/leaks.md" || status=$?
exit $status
