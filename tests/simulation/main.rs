//! Real cores on a simulated network and clock, all in one thread, so that a seed decides every
//! interleaving.

mod broker;
mod costs;
mod model;
mod network;
mod pressure;
mod requests;
mod wire;
mod world;
