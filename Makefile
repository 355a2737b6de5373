# Exported, so that Cargo builds where the recipes look, whatever its own configuration says.
export CARGO_TARGET_DIR ?= target
TARGET := $(abspath $(CARGO_TARGET_DIR))
NODE_BIN := interop/node_modules/.bin
NODE_MODULES := interop/node_modules/.package-lock.json
PEER_MODULES := bench-clients/peers/node_modules/.package-lock.json
# The server embeds this bundle. It is committed, so that building the server needs only Rust.
CLIENT_JS := clients/js/dist/fanfare.js
BUNDLE_CLIENT := $(NODE_BIN)/rollup clients/js/client.js --format es --failAfterWarnings --silent \
	--banner '// The Fanfare client. Do not edit: `make client-js` bundles it from clients/js/client.js with Rollup.'
BENCH := "$(TARGET)/release/bench-clients"
BENCH_PROGRAMS := --fanfare "$(TARGET)/release/fanfare" --peers "$(TARGET)/bench-peers"
# FEATURES=io-uring tests with that backend. The interop checks read it too. The release binary has
# it unless FEATURES is given, and it does nothing outside Linux.
RELEASE_FEATURES := $(if $(filter undefined,$(origin FEATURES)),io-uring,$(FEATURES))
export FEATURES ?=
# The release that `make compat` builds.
RELEASED_COMMIT := 61639b3dffaf922b39e9b11cade09fbb3d9c44d0
PYTHON_FILES := $(wildcard interop/*/*.py examples/*.py examples/*/*.py)
PYTHON ?= python3
# The examples run the program that FANFARE names, and otherwise build one.
EXAMPLE_BUILD := $(if $(FANFARE),,build)
RUN_EXAMPLE = PYTHONPATH=examples "$(PYTHON)" -B examples/$(1)/$(1).py "$(or $(FANFARE),$(TARGET)/release/fanfare)"
WORKLOAD ?= burst
SERVER ?= fanfare
CHECKS ?= $(wildcard interop/*.test.js clients/js/test/*.test.js)

.PHONY: help run cluster build dist client-js test test-stores lint lint-rust lint-js lint-python interop compat soak soak-kept fuzz need-cargo need-node
.PHONY: example-chat example-prices example-stream
.PHONY: bench bench-cluster bench-bystander bench-quick bench-tls bench-draw bench-build bench-peers flamegraph perf-stat
.PHONY: bench-targets bench-handshake bench-compress bench-kept bench-pusher bench-sockudo

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-15s %s\n", $$1, $$2 }' Makefile

run: build ## Build and start the server; pass flags as ARGS='--cores 2'
	"$(TARGET)/release/fanfare" serve $(ARGS)

cluster: build ## Start a master on port 6030, and three workers on 6020 to 6022; --keep in ARGS adds a store
	scripts/cluster.sh "$(TARGET)/release/fanfare" $(ARGS)

example-chat: $(EXAMPLE_BUILD) ## Start the example of a chat; FANFARE=PROGRAM skips the build, and PORT=8000 is the page's
	@$(call RUN_EXAMPLE,chat)

example-prices: $(EXAMPLE_BUILD) ## Start the example of a price board; takes the same variables
	@$(call RUN_EXAMPLE,prices)

example-stream: $(EXAMPLE_BUILD) ## Start the example of a token stream; takes the same variables
	@$(call RUN_EXAMPLE,stream)

build: need-cargo ## Build the release binary
	cargo build --release --locked --package fanfare --features '$(RELEASE_FEATURES)'

dist: build ## Make an archive of the stripped program, its manual and the files to deploy it, in target/dist
	scripts/dist.sh "$(TARGET)/release/fanfare" "$(TARGET)/dist"

client-js: $(NODE_MODULES) ## Bundle the JavaScript client into the file that is served as /fanfare.js
	$(BUNDLE_CLIENT) --file $(CLIENT_JS)

test: need-cargo ## Run the tests, which need only Rust
	cargo test --workspace --locked --features '$(FEATURES)' $(ARGS)

test-stores: need-cargo ## Install Redis and Valkey, and run the tests of kept topics and revocations against both
	interop/install.sh "$(TARGET)/interop"
	FANFARE_TEST_REDIS="$(TARGET)/interop/redis-server" FANFARE_TEST_VALKEY="$(TARGET)/interop/valkey/bin/valkey-server" \
		cargo test --workspace --locked --features '$(FEATURES)' --test sockets -- --ignored --test-threads 4 $(or $(ARGS),kept:: pusher:: revocations::)

lint: lint-rust lint-js lint-python ## Check formatting, lints, documentation, types and the bundle

lint-rust: need-cargo
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	cargo clippy --workspace --all-targets --locked --all-features -- -D warnings
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	cargo clippy --manifest-path fuzz/Cargo.toml --locked --no-default-features -- -D warnings
	RUSTDOCFLAGS='-D warnings' cargo doc --workspace --no-deps --locked

lint-js: $(NODE_MODULES) $(PEER_MODULES)
	$(NODE_BIN)/eslint --config interop/eslint.config.js --max-warnings 0 .
	$(NODE_BIN)/tsc --noEmit --project interop
	$(BUNDLE_CLIENT) | cmp -s - $(CLIENT_JS) || { echo 'error: $(CLIENT_JS) is stale. Run `make client-js`.' >&2; exit 1; }

lint-python:
	interop/install.sh "$(TARGET)/interop" lint
	"$(TARGET)/interop/lint/bin/ruff" check --no-cache --config interop/lint/ruff.toml $(PYTHON_FILES)
	"$(TARGET)/interop/lint/bin/ruff" format --check --no-cache --config interop/lint/ruff.toml $(PYTHON_FILES)
	"$(TARGET)/interop/lint/bin/mypy" --strict --ignore-missing-imports --cache-dir "$(TARGET)/mypy" $(PYTHON_FILES)

# The debug build, because its assertions and overflow checks are on. Naming a small test as well
# makes it the very build that `make test` has made.
interop: need-cargo $(NODE_MODULES) ## Install outside programs and check against them; CHECKS=FILE picks one
	interop/install.sh "$(TARGET)/interop"
	cargo build --locked --workspace --bin fanfare --test vectors --features '$(FEATURES)'
	node --test --test-concurrency=2 --test-reporter=spec $(CHECKS)

compat: need-cargo $(NODE_MODULES) ## Build the release, and run its workers, producers and client against today's
	interop/install.sh "$(TARGET)/interop" redis
	interop/release/build.sh $(RELEASED_COMMIT) "$(TARGET)/compat"
	cargo build --locked --workspace --bin fanfare --test vectors --features '$(FEATURES)'
	node --test --test-reporter=spec interop/release/release.test.js

soak: need-cargo ## Check for losses and leaks under ten minutes of faults, then run soak-kept; ARGS='--seconds 60'
	cargo build --release --locked --package fanfare --package bench-clients --features '$(FEATURES)'
	$(BENCH) soak --fanfare "$(TARGET)/release/fanfare" $(ARGS)
	$(MAKE) soak-kept

soak-kept: need-cargo $(NODE_MODULES) ## Check a cluster's kept topics while workers and the store fail; ROUNDS=3 SEED=N
	interop/install.sh "$(TARGET)/interop"
	cargo build --locked --workspace --bin fanfare --test vectors --features '$(FEATURES)'
	node --test --test-reporter=spec interop/soak/kept.test.js

fuzz: need-cargo ## Run the fuzzers; ARGS goes to fuzz/run.sh
	fuzz/run.sh $(ARGS)

bench: bench-peers bench-build ## Compare with Redis, NATS, uWebSockets, nginx and Socket.IO; PARTS=growth picks a part
	$(BENCH) suite $(PARTS) $(BENCH_PROGRAMS) --out "$(TARGET)/bench"
	$(if $(PARTS),,$(BENCH) cluster confirms relay kept $(BENCH_PROGRAMS))
	$(if $(PARTS),,$(BENCH) bystander --fanfare "$(TARGET)/release/fanfare")

bench-targets: bench-peers bench-build ## Measure only what the targets need; ARGS='stream --io-uring'
	$(BENCH) targets $(BENCH_PROGRAMS) $(ARGS)

bench-handshake: bench-peers bench-build ## Measure full and resumed TLS handshakes, beside uWebSockets and nginx
	$(BENCH) run handshake $(BENCH_PROGRAMS) $(ARGS)

bench-compress: bench-peers bench-build ## Measure permessage-deflate on JSON quotes, beside uWebSockets
	$(BENCH) run compressed $(BENCH_PROGRAMS) $(ARGS)

bench-kept: bench-peers bench-build ## Measure kept topics in memory, on disk, resumed and in a cluster
	$(BENCH) targets kept-stream kept-pipe stored return $(BENCH_PROGRAMS) $(ARGS)
	$(BENCH) cluster kept $(BENCH_PROGRAMS)

bench-pusher: bench-build ## Measure Pusher's protocol beside /ws, and beside Sockudo if it is installed
	$(BENCH) targets pusher pusher-batch $(BENCH_PROGRAMS) $(ARGS)

bench-sockudo: need-cargo ## Build Sockudo for bench-pusher, which takes a quarter of an hour
	bench-clients/peers/install-sockudo.sh "$(TARGET)/bench-peers"

bench-cluster: bench-peers bench-build ## Measure the producer, beside a pool of channels and a Redis relay
	$(BENCH) cluster $(BENCH_PROGRAMS)

bench-bystander: bench-build ## Time an unrelated client under costly loads; ARGS='--case tls' picks one
	$(BENCH) bystander --fanfare "$(TARGET)/release/fanfare" $(ARGS)

bench-draw: bench-build ## Write the tables and charts of `make bench` again, from its JSON
	$(BENCH) draw --out "$(TARGET)/bench"

bench-quick: need-cargo ## Measure burst, ticker and idle against the floor
	cargo build --release --locked --package fanfare --package bench-clients
	$(BENCH) quick $(BENCH_PROGRAMS)

bench-tls: bench-peers bench-build ## Measure burst, ticker, lone and idle with and without TLS; ARGS=--io-uring
	$(BENCH) tls $(BENCH_PROGRAMS) $(ARGS)

flamegraph: bench-build ## Draw a flame graph; WORKLOAD=burst SERVER=fanfare ARGS='--messages 32'
	perf/flamegraph.sh $(WORKLOAD) $(SERVER) $(ARGS)

perf-stat: bench-build ## Count events and system calls for each delivery; takes the same variables
	perf/stat.sh $(WORKLOAD) $(SERVER) $(ARGS)

bench-build: need-cargo
	cargo build --release --locked --package fanfare --package bench-clients --features fanfare/io-uring

bench-peers: $(PEER_MODULES) ## Install the servers that Fanfare is compared with
	bench-clients/peers/install.sh "$(TARGET)/bench-peers"

$(NODE_MODULES): interop/package.json interop/package-lock.json | need-node
	cd interop && npm ci --include=dev

$(PEER_MODULES): bench-clients/peers/package.json bench-clients/peers/package-lock.json | need-node
	cd bench-clients/peers && npm ci --include=dev

need-cargo:
	@command -v cargo >/dev/null || { echo 'error: cargo is missing. Install Rust (see https://rustup.rs), then open a new shell.' >&2; exit 1; }

need-node:
	@command -v node >/dev/null && command -v npm >/dev/null || { echo 'error: node or npm is missing. Install Node.js 20.19 or later.' >&2; exit 1; }
