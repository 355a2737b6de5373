//! Results as tables and as JSON.

use std::path::Path;
use std::{fmt, fs};

use anyhow::{Context, Result};
use comfy_table::{CellAlignment, Table, presets};
use serde::Serialize;

use crate::measurement::Measurement;
use crate::server::{Programs, ServerKind};
use crate::system::Cpus;
use crate::target::Verdict;
use crate::workload::Workload;

#[derive(Serialize)]
pub struct Report<'a> {
    pub cpus: Cpus,
    pub programs: &'a Programs,
    pub comparisons: Vec<Comparison>,
}

/// Every server's runs of one workload.
#[derive(Serialize)]
pub struct Comparison {
    workload: Workload,
    series: Vec<Series>,
    verdicts: Vec<Verdict>,
}

/// One server's runs of one workload.
#[derive(Serialize)]
pub struct Series {
    server: ServerKind,
    median: Measurement,
    runs: Vec<Measurement>,
}

/// A row of a table: its title, its decimal places, and how to read it.
type Figure = (&'static str, usize, fn(&Measurement) -> f64);

const TRAFFIC_FIGURES: &[Figure] = &[
    ("server CPU, ms", 1, |run| run.server_cpu_ms),
    ("wall, ms", 1, |run| run.wall_ms),
    ("client CPU, ms", 1, |run| run.client_cpu_ms),
    ("p50 delay, µs", 0, |run| run.p50_delay_us),
    ("p99 delay, µs", 0, |run| run.p99_delay_us),
    ("reads a subscriber", 2, |run| run.reads_per_subscriber),
    ("resident, KiB", 0, |run| run.resident_bytes / 1024.0),
];

const SILENCE_FIGURES: &[Figure] = &[
    ("resident B a connection", 0, |run| run.resident_bytes_per_connection),
    ("resident, KiB", 0, |run| run.resident_bytes / 1024.0),
    ("server CPU, ms", 2, |run| run.server_cpu_ms),
    ("pings", 0, |run| run.pings),
];

impl Series {
    pub fn new(server: ServerKind, runs: Vec<Measurement>) -> Self {
        Self { server, median: Measurement::median(&runs), runs }
    }

    fn describe(&self, (_, decimals, read): Figure) -> String {
        let median = read(&self.median);
        if self.runs.len() == 1 {
            return format!("{median:.decimals$}");
        }
        let least = self.runs.iter().map(read).fold(median, f64::min);
        let most = self.runs.iter().map(read).fold(median, f64::max);
        format!("{median:.decimals$} ({least:.decimals$}–{most:.decimals$})")
    }
}

impl Comparison {
    pub fn new(workload: Workload, series: Vec<Series>) -> Self {
        let floor = median_of(&series, ServerKind::Floor);
        let fanfare = median_of(&series, ServerKind::Fanfare);
        let targets = workload.targets.iter();
        let verdicts = targets.filter_map(|target| target.judge(fanfare?, floor));
        Self { workload, verdicts: verdicts.collect(), series }
    }

    fn table(&self) -> Table {
        let floor = median_of(&self.series, ServerKind::Floor);
        let pair = median_of(&self.series, ServerKind::Fanfare).zip(floor);
        let mut header = vec!["median (range)"];
        header.extend(self.series.iter().map(|series| series.server.name()));
        header.extend(pair.map(|_| "× floor"));

        let figures = match self.workload.messages {
            0 => SILENCE_FIGURES,
            _ => TRAFFIC_FIGURES,
        };
        let rows = figures.iter().map(|&figure @ (title, _, read)| {
            let mut row = vec![title.to_owned()];
            row.extend(self.series.iter().map(|series| series.describe(figure)));
            let ratio = pair.map(|(fanfare, floor)| read(fanfare) / read(floor));
            let ratio = ratio.filter(|ratio| ratio.is_finite());
            row.extend(ratio.map(|ratio| format!("{ratio:.2}")));
            row
        });
        table(header, rows.collect())
    }

    fn verdict_rows(&self) -> impl Iterator<Item = Vec<String>> {
        self.verdicts.iter().map(|verdict| {
            vec![
                format!("{}: {}", self.workload.name, verdict.figure),
                format!("{:.2}", verdict.measured),
                format!("≤ {:.2}", verdict.at_most),
                if verdict.met { "met" } else { "MISSED" }.to_owned(),
            ]
        })
    }
}

impl Report<'_> {
    pub fn write_json(&self, path: &Path) -> Result<()> {
        let json = serde_json::to_string_pretty(self)? + "\n";
        fs::write(path, json).with_context(|| format!("cannot write {}", path.display()))
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Cpus { server, client } = self.cpus;
        writeln!(out, "\nServer on CPU {server}, client on CPU {client}. Every run was verified.")?;
        if server == client {
            writeln!(out, "They had to share a CPU, so wall times and delays mean little.")?;
        }
        for comparison in &self.comparisons {
            writeln!(out, "\n{}\n{}", comparison.workload, comparison.table())?;
        }
        let rows: Vec<_> = self.comparisons.iter().flat_map(Comparison::verdict_rows).collect();
        if !rows.is_empty() {
            let header = vec!["figure", "fanfare", "target", "verdict"];
            writeln!(out, "\nTargets\n{}", table(header, rows))?;
        }
        Ok(())
    }
}

fn median_of(series: &[Series], server: ServerKind) -> Option<&Measurement> {
    let found = series.iter().find(|series| series.server == server);
    found.map(|series| &series.median)
}

fn table(header: Vec<&str>, rows: Vec<Vec<String>>) -> Table {
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN);
    table.set_header(header).add_rows(rows);
    for column in table.column_iter_mut().skip(1) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    table
}
