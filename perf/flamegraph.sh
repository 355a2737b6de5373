#!/usr/bin/env bash
# Usage: flamegraph.sh WORKLOAD SERVER [OPTION...]
#
# Writes a flame graph of the server, its folded stacks, and its functions by their own time.
# CALL_GRAPH=fp is lighter, for a server that was built with frame pointers.
set -euo pipefail
source "$(dirname "$0")/common.sh"

# cpu-clock needs no hardware counters. A prime rate does not fall in step with a paced workload.
observe record --quiet --event cpu-clock --freq "${FREQUENCY:-2999}" --mmap-pages 32M \
    --call-graph "${CALL_GRAPH:-dwarf,16384}" --no-buildid-cache --output "$stem.data"

# Resolving inlined functions takes minutes with some builds of perf.
perf script --input "$stem.data" --no-inline |
    "$bench_clients" flamegraph "$stem.svg" --title "$server: $workload"
perf report --input "$stem.data" --stdio --quiet --no-inline --no-children --call-graph none \
    --sort dso,symbol >"$stem.report.txt"

head -n 20 "$stem.report.txt"
echo "Wrote $stem.svg, $stem.folded and $stem.report.txt"
