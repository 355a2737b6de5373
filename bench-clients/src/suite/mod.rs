//! The full suite: a JSON file for each part, and the tables and charts that are made from them.

mod charts;
mod parts;
mod summary;

use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};

use crate::contender::Programs;
use crate::report;
use crate::results::Results;
use crate::runner::Runner;
use parts::Part;

#[derive(Args)]
pub struct Options {
    /// The parts to run; the others keep their earlier results [default: all]
    #[arg(value_name = "PART")]
    parts: Vec<Part>,
    /// Divide subscribers and messages by N, to try the suite out
    #[arg(long, value_name = "N", default_value = "1")]
    shrink: NonZeroUsize,
    #[command(flatten)]
    programs: Programs,
    #[command(flatten)]
    output: Output,
}

#[derive(Args)]
pub struct Output {
    /// The folder of the JSON, the tables and the charts
    #[arg(long = "out", value_name = "FOLDER", default_value = "target/bench")]
    folder: PathBuf,
}

pub fn run(options: &Options) -> Result<()> {
    let folder = &options.output.folder;
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let parts = if options.parts.is_empty() { Part::value_variants() } else { &options.parts };
    let mut experiments: Vec<_> =
        parts.iter().map(|part| part.experiments(&options.programs)).collect();
    experiments.iter_mut().flatten().for_each(|experiment| experiment.shrink(options.shrink.get()));

    let runner = Runner::new(experiments.iter().flatten(), None)?;
    let mut failures = Vec::new();
    for (part, experiments) in parts.iter().zip(&experiments) {
        failures.extend(runner.run(experiments, Some(&json_path(folder, *part)))?.failures);
    }
    drop(runner);
    draw(&options.output)?;
    ensure!(failures.is_empty(), "these runs failed: {}", failures.join(", "));
    Ok(())
}

/// Writes the tables and charts of every part that has results.
pub fn draw(Output { folder }: &Output) -> Result<()> {
    let (mut summaries, mut details) = (String::new(), String::new());
    for &part in Part::value_variants() {
        let path = json_path(folder, part);
        if !path.exists() {
            continue;
        }
        let results = Results::load(&path)?;
        summaries += &format!("\n## {part}\n{}", summary::of(part, &results));
        details += &format!(
            "\n## {part}, in detail\n{}{}",
            report::setting(&results),
            report::details(&results)
        );
        charts::draw(part, &results, folder)?;
    }
    ensure!(!summaries.is_empty(), "there are no results in {}", folder.display());
    let path = folder.join("results.md");
    fs::write(&path, format!("# Benchmark results\n{summaries}{details}"))
        .with_context(|| format!("cannot write {}", path.display()))?;
    println!("{summaries}\nThe full tables are in {}, beside the charts.", path.display());
    Ok(())
}

fn json_path(folder: &Path, part: Part) -> PathBuf {
    folder.join(format!("{part}.json"))
}
