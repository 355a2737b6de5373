#!/usr/bin/env bash
# Usage: stat.sh WORKLOAD SERVER [OPTION...]
#
# Counts the server's events and system calls, in all and for each delivery.
set -euo pipefail
source "$(dirname "$0")/common.sh"

# perf reports a hardware counter that the machine lacks as not supported, and carries on.
events=task-clock,context-switches,page-faults,cycles,instructions,branch-misses,cache-misses
calls=(read recvfrom write writev sendto sendmsg epoll_wait epoll_pwait epoll_pwait2 epoll_ctl
    io_uring_enter futex)
can_count() { perf stat --event "$1" true >/dev/null 2>&1; }

if can_count raw_syscalls:sys_enter; then
    events+=,raw_syscalls:sys_enter
    known=$(perf list --raw-dump tracepoint)
    for call in "${calls[@]}"; do
        [[ " $known " == *" syscalls:sys_enter_$call "* ]] && events+=,syscalls:sys_enter_$call
    done
else
    echo "System calls are left out: counting them needs access to tracefs, as root has." >&2
fi

LC_ALL=C observe stat --event "$events" --field-separator , --output "$stem.csv"

deliveries=$(awk -F '[:,]' '/"deliveries"/ { print $2 + 0; exit }' "$stem.json")
LC_ALL=C awk -F , -v deliveries="$deliveries" '
    BEGIN { printf "%-28s %16s %16s\n", sprintf("%d deliveries", deliveries), "in all", "a delivery" }
    NF < 3 || ($3 ~ /^syscalls:/ && $1 == 0) { next }
    $1 ~ /^</ { printf "%-28s %16s\n", $3, $1; next }
    $3 ~ /^task-clock/ { $3 = "CPU, ns"; if ($2 == "msec") $1 *= 1e6 }
    {
        sub(/^raw_syscalls:sys_enter/, "system calls", $3)
        sub(/^syscalls:sys_enter_/, "  ", $3)
        printf "%-28s %16.0f %16s\n", $3, $1, deliveries ? sprintf("%.6f", $1 / deliveries) : ""
    }
' "$stem.csv" | tee "$stem.stat.txt"
