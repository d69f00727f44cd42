#!/bin/sh
# Runs one part of this folder again: sh results/regenerate.sh PART [PATH/locomo10.json]
# Use a quiet machine and a new store (RECALLBOARD_STORE), since latency is published too.
# Publishing adds runs, so delete the folders of those that you are replacing.
set -eu
results=$(dirname "$0")
data=${2:-}

locomo() {
    name=$1
    shift
    recallboard run locomo ${data:+--data "$data"} --name "$name" "$@"
    recallboard publish "$name" --out "$results"
}

case ${1:-} in
built-in)
    locomo best-local --reader none --preset best-local
    for memory in hybrid bm25 oracle none; do
        locomo "$memory" --reader none --memory "$memory"
    done
    # Answers by the keyless reader: a floor for any model.
    locomo "best-local + extractive" --preset best-local
    for memory in bm25 oracle full-context none; do
        locomo "$memory + extractive" --memory "$memory"
    done
    ;;
systems)
    # Needs `make setup agentos hindsight`, and a Python whose sqlite3 can load extensions.
    locomo "mem0 (no inference, MiniLM)" --reader none --memory mem0
    locomo "agent-memory (library, MiniLM)" --reader none --memory agent-memory --set embedder=minilm
    locomo "agentos (standalone, keywords)" --reader none --memory agentos
    locomo "hindsight (chunks, MiniLM, no reranker)" --reader none --memory hindsight
    ;;
cross-encoder)
    # Needs the extra of that name.
    locomo "best-local + cross-encoder" --reader none --preset best-local \
        --set rerank.model=cross-encoder --set rerank.pool=15 --set rerank.weight=0.15
    ;;
ablations)
    recallboard sweep "$results/ablations.toml" ${data:+--data "$data"} --out "$results/ablations.md"
    ;;
*)
    echo "Name a part: built-in, systems, cross-encoder or ablations." >&2
    exit 2
    ;;
esac
