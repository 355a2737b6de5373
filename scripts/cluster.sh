#!/usr/bin/env bash
# Usage: cluster.sh FANFARE [FLAG...]
#
# Runs a master and three workers on loopback, until it is interrupted or one of them ends. The flags
# go to each worker. The workers listen on PORT and the next two, and the master on PORT + 10.
set -euo pipefail

fanfare=${1:?usage: cluster.sh FANFARE [FLAG...]}
port=${PORT:-6020}
master=127.0.0.1:$((port + 10))
started=()
trap 'kill "${started[@]}" 2>/dev/null || true; wait' EXIT
trap 'exit 0' INT TERM

# Usage: start NAME ARGUMENT...
start() {
    "$fanfare" "${@:2}" 2> >(while IFS= read -r line; do echo "$1 | $line" >&2; done) &
    started+=($!)
}

start "master  " master --listen "$master"
for number in 0 1 2; do
    start "worker $number" serve --listen "127.0.0.1:$((port + number))" --cluster "master://$master" \
        --cores 1 --no-pin "${@:2}"
done
wait -n
