#!/bin/sh
# Runs everything in this folder again: sh results/regenerate.sh [PATH/locomo10.json]
# Use a quiet machine and a new store (RECALLBOARD_STORE), since latency is published too.
# Publishing adds runs, so delete the folders of those that you are replacing.
set -eu
results=$(dirname "$0")
data=${1:-}

locomo() {
    name=$1
    shift
    recallboard run locomo ${data:+--data "$data"} --name "$name" "$@"
    recallboard publish "$name" --out "$results"
}

locomo best-local --reader none --preset best-local
for memory in hybrid bm25 oracle none; do
    locomo "$memory" --reader none --memory "$memory"
done

# Answers by the keyless reader: a floor for any model.
locomo "best-local + extractive" --preset best-local
for memory in bm25 oracle full-context none; do
    locomo "$memory + extractive" --memory "$memory"
done

recallboard sweep "$results/ablations.toml" ${data:+--data "$data"} --out "$results/ablations.md"

# Needs the cross-encoder extra.
locomo "best-local + cross-encoder" --reader none --preset best-local \
    --set rerank.model=cross-encoder --set rerank.pool=15 --set rerank.weight=0.15
