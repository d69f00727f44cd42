#!/bin/sh
# Runs one part of this folder again: sh results/regenerate.sh PART DATA [OPTIONS OF PUBLISH]
# DATA is the folder that the paths in suite.toml count from.
# Use a new store (RECALLBOARD_STORE). On a busy machine, add --without-latency.
# Publishing adds runs, so delete the folders of those that you are replacing.
set -eu
results=$(dirname "$0")
part=${1:-}
data=${2:-.}
shift $(($# < 2 ? $# : 2))

locomo() {
    name=$1
    shift
    recallboard run locomo --data "$data/locomo/locomo10.json" --reader none --name "$name" "$@"
}

case $part in
suite)
    recallboard sweep "$results/suite.toml" --data "$data" --out "$results/suite.md"
    ;;
systems)
    # Needs `make mem0-spacy agentos hindsight`, and a Python whose sqlite3 can load extensions.
    locomo "mem0 (no inference, MiniLM)" --memory mem0
    locomo "agent-memory (library, MiniLM)" --memory agent-memory --set embedder=minilm
    locomo "agentos (standalone, keywords)" --memory agentos --set mode=standalone
    locomo "agentos (hybrid, MiniLM)" --memory agentos
    locomo "mempalace (palace, MiniLM)" --memory mempalace
    recallboard run longmemeval-s --data "$data/longmemeval/s_cleaned_199.json.gz" --reader none \
        --name "mempalace (raw sessions, MiniLM)" --memory mempalace --set mode=raw
    locomo "hindsight (chunks, MiniLM, ms-marco reranker, 200 candidates)" --memory hindsight \
        --set reranker=ms-marco --set candidates=200
    ;;
reader)
    # Run it from the top of the checkout. It takes a quarter of an hour on one core.
    export LOCAL_SERVER=llama.cpp LOCAL_MODEL_THREADS=1
    python scripts/local_model.py recallboard sweep "$results/reader.toml" \
        --data "$data/locomo/locomo10.json"
    ;;
length)
    exec recallboard sweep "$results/length.toml" --data "$data/locomo/locomo10.json" \
        --out "$results/length.md" --chart "$results/length.svg"
    ;;
ablations)
    exec recallboard sweep "$results/ablations.toml" --data "$data/locomo/locomo10.json" \
        --out "$results/ablations.md"
    ;;
*)
    echo "Name a part: suite, systems, reader, length or ablations." >&2
    exit 2
    ;;
esac
recallboard publish --out "$results" "$@"
