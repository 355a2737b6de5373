# Exported, so that Cargo builds where the recipes look, whatever its own configuration says.
export CARGO_TARGET_DIR ?= target
TARGET := $(abspath $(CARGO_TARGET_DIR))
NODE_BIN := interop/node_modules/.bin
NODE_MODULES := interop/node_modules/.package-lock.json
CHECKS ?= $(wildcard interop/*.test.js)

.PHONY: help run build test lint lint-rust lint-js interop bench-quick need-cargo need-node

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-12s %s\n", $$1, $$2 }' Makefile

run: build ## Build and start the server; pass flags as ARGS='--cores 2'
	"$(TARGET)/release/fanfare" serve $(ARGS)

build: need-cargo ## Build the release binary
	cargo build --release --locked --package fanfare

test: need-cargo ## Run the tests, which need only Rust
	cargo test --workspace --locked

lint: lint-rust lint-js ## Check formatting, lints, documentation and JavaScript types

lint-rust: need-cargo
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	cargo clippy --workspace --all-targets --locked --all-features -- -D warnings
	RUSTDOCFLAGS='-D warnings' cargo doc --workspace --no-deps --locked

lint-js: $(NODE_MODULES)
	$(NODE_BIN)/eslint --config interop/eslint.config.js --max-warnings 0 .
	$(NODE_BIN)/tsc --noEmit --project interop

# The debug build, because its assertions and overflow checks are on.
interop: need-cargo $(NODE_MODULES) ## Install outside programs and check against them; CHECKS=FILE picks one
	interop/install.sh "$(TARGET)/interop"
	cargo build --locked --package fanfare
	node --test --test-reporter=spec $(CHECKS)

bench-quick: need-cargo ## Measure burst, ticker and idle against the floor
	cargo build --release --locked --package fanfare --package bench-clients
	"$(TARGET)/release/bench-clients" quick --fanfare "$(TARGET)/release/fanfare"

$(NODE_MODULES): interop/package.json interop/package-lock.json | need-node
	cd interop && npm ci --include=dev

need-cargo:
	@command -v cargo >/dev/null || { echo 'error: cargo is missing. Install Rust (see https://rustup.rs), then open a new shell.' >&2; exit 1; }

need-node:
	@command -v node >/dev/null && command -v npm >/dev/null || { echo 'error: node or npm is missing. Install Node.js 20.19 or later.' >&2; exit 1; }
