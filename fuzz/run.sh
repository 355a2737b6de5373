#!/usr/bin/env bash
# Fuzzes the targets one after another, and stops at the first finding.
set -euo pipefail
cd "$(dirname "$0")"

all=$(basename -s .rs fuzz_targets/*.rs)
target=${1:-all}
seconds=${2:-300}

if [[ $# -gt 2 || ! $seconds =~ ^[1-9][0-9]*$ ]] || ! grep -qxF -- "$target" <<<"all"$'\n'"$all"; then
    echo "usage: $0 [all|${all//$'\n'/|}] [SECONDS]" >&2
    exit 2
fi
if ! cargo fuzz --version >/dev/null 2>&1; then
    echo "Fuzzing needs Rust, a C++ compiler and cargo-fuzz: cargo install --locked cargo-fuzz" >&2
    exit 1
fi

[[ $target == all ]] && targets=$all || targets=$target
for target in $targets; do
    corpus=corpus/$target
    mkdir -p "$corpus"
    count=0
    while IFS= read -r seed; do
        printf '%b' "$seed" >"$corpus/seed-$((count += 1))"
    done < <(grep -v '^#' "seeds/$target.txt")

    cargo fuzz run --fuzz-dir . --sanitizer "${SANITIZER:-none}" --codegen-units 16 "$target" -- \
        -max_total_time="$seconds" -max_len=4096 -timeout=10 -malloc_limit_mb=64 \
        -dict=seeds/tokens.dict -print_final_stats=1
done
