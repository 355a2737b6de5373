#!/usr/bin/env bash
# Usage: observe.sh PROCESS_ID
#
# The observer for `bench-clients run`: it prints a line once perf is attached, and ends when its
# standard input does. PERF_ARGUMENTS holds perf's arguments, one to a line.
set -euo pipefail

mapfile -t arguments <<<"${PERF_ARGUMENTS:?}"
# With --pid, perf watches only that process, for as long as the command runs.
exec perf "${arguments[@]}" --pid "${1:?usage: observe.sh PROCESS_ID}" -- \
    sh -c 'echo attached; exec cat >/dev/null'
