//! Turns the output of `perf script` into folded stacks and a flame graph.

use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use inferno::collapse::{Collapse, perf};
use inferno::flamegraph;

#[derive(Args)]
pub struct Options {
    /// The SVG to write; the stacks go beside it, in FILE.folded
    #[arg(value_name = "FILE.svg")]
    path: PathBuf,
    #[arg(long, default_value = "Flame graph")]
    title: String,
}

pub fn draw(Options { path, title }: &Options) -> Result<()> {
    let mut folding = perf::Options::default();
    folding.annotate_kernel = true;
    let mut stacks = Vec::new();
    perf::Folder::from(folding).collapse(io::stdin().lock(), &mut stacks)?;
    let unwritable = || format!("cannot write {}", path.display());
    fs::write(path.with_extension("folded"), &stacks).with_context(unwritable)?;

    let mut drawing = flamegraph::Options::default();
    drawing.title.clone_from(title);
    drawing.count_name = "ns".to_owned();
    drawing.deterministic = true;
    let file = BufWriter::new(File::create(path).with_context(unwritable)?);
    Ok(flamegraph::from_reader(&mut drawing, &stacks[..], file)?)
}
