# shellcheck shell=bash
# Shared by flamegraph.sh and stat.sh, whose arguments are WORKLOAD SERVER [OPTION...]. The options
# go to `bench-clients run`. FANFARE and BENCH_CLIENTS name binaries other than the release ones.

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
target=${CARGO_TARGET_DIR:-$here/../target}
bench_clients=${BENCH_CLIENTS:-$target/release/bench-clients}
workload=${1:?usage: $0 WORKLOAD SERVER [OPTION...]}
server=${2:?usage: $0 WORKLOAD SERVER [OPTION...]}
options=("${@:3}")
stem=$target/perf/$workload-$server

if ! command -v perf >/dev/null; then
    echo "error: perf is missing. On Debian, install linux-perf." >&2
    exit 1
fi
mkdir -p "$target/perf"

# Usage: observe PERF_ARGUMENT...
# Makes one pinned and verified run, with perf attached to the server for the measured pass.
observe() {
    PERF_ARGUMENTS=$(printf '%s\n' "$@") "$bench_clients" run "$workload" --server "$server" \
        --rounds 1 --fanfare "${FANFARE:-$target/release/fanfare}" --peers "$target/bench-peers" \
        --observer "$here/observe.sh" --json "$stem.json" "${options[@]}" >/dev/null
}
