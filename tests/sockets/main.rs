//! Fanfare as its users meet it: through loopback sockets, and as a program.
//!
//! No test asserts on speed. A wait ends when its condition holds, and fails only after
//! [`support::PATIENCE`]. A test sleeps only where the passing of time is its subject.

mod support;

mod backpressure;
mod cli;
mod commands;
mod conformance;
mod framing;
mod handshake;
mod life_cycle;
mod limits;
mod memory;
mod ordering;
mod payloads;
mod timeouts;
