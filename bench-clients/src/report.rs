//! Results as Markdown, which is also legible in a terminal.

use comfy_table::{CellAlignment, Table, presets};

use crate::contender::ServerKind;
use crate::measurement::Measurement;
use crate::results::{Comparison, Results, Series};
use crate::system::Cpus;

/// A column of a table: its title, its decimal places, and how to read it.
pub type Figure = (&'static str, usize, fn(&Measurement) -> f64);

const TRAFFIC_FIGURES: &[Figure] = &[
    ("server CPU, ms", 1, |run| run.server_cpu_ms),
    ("ns a delivery", 1, Measurement::cpu_ns_per_delivery),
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

/// The machine and the versions.
pub fn setting(results: &Results) -> String {
    let Cpus { server, client } = results.cpus;
    let mut text = format!(
        "\n{}. Server on CPU {server}, client on CPU {client}. Every run was verified.\n",
        results.machine
    );
    if server == client {
        text += "They had to share a CPU, so wall times and delays mean little.\n";
    }
    let rows =
        results.versions.iter().map(|(server, version)| vec![server.clone(), version.clone()]);
    text + &format!("\n{}\n", table(vec!["server", "version"], rows.collect()))
}

/// A table for each comparison, of medians and ranges.
pub fn details(results: &Results) -> String {
    results.comparisons.iter().map(comparison).collect()
}

pub fn verdicts(results: &Results) -> String {
    let mut rows = Vec::new();
    for comparison in &results.comparisons {
        rows.extend(comparison.verdicts.iter().map(|verdict| {
            let bound = if verdict.is_lower_bound { "> " } else { "" };
            let word = match (verdict.met, verdict.is_lower_bound) {
                (true, _) => "met",
                (false, true) => "UNPROVEN",
                (false, false) => "MISSED",
            };
            vec![
                format!("{}: {}", comparison.workload.name, verdict.figure),
                verdict.server.clone(),
                format!("{bound}{:.2}", verdict.measured),
                verdict.target.clone(),
                word.to_owned(),
            ]
        }));
    }
    if rows.is_empty() {
        return String::new();
    }
    format!("\n{}\n", table(vec!["figure", "server", "measured", "target", "verdict"], rows))
}

fn comparison(Comparison { workload, series, .. }: &Comparison) -> String {
    let figures = match workload.messages {
        0 => SILENCE_FIGURES,
        _ => TRAFFIC_FIGURES,
    };
    let mut header = vec!["median (range)", "runs"];
    header.extend(figures.iter().map(|(title, ..)| title));
    let rows = series.iter().map(|series| {
        let mut row = vec![series.contender.label.clone(), series.runs.len().to_string()];
        if series.median.is_complete() {
            row.extend(figures.iter().map(|&figure| describe(series, figure)));
        } else {
            let Measurement { server_cpu_ms, wall_ms, .. } = series.median;
            row.extend([format!("> {server_cpu_ms:.0}"), String::new(), format!("> {wall_ms:.0}")]);
        }
        row
    });
    let mut text = format!("\n{workload}\n\n{}\n", table(header, rows.collect()));
    for Series { contender, median, .. } in series {
        if let (Some(limit), false) = (contender.time_limit, median.is_complete()) {
            let percent = 100.0 * median.deliveries / (median.deliveries + median.outstanding);
            let label = &contender.label;
            text +=
                &format!("\n{label} was stopped after {limit:?}, with {percent:.1}% delivered.\n");
        }
        if let (ServerKind::Floor, Some(count)) = (contender.kind, workload.floor_flush_every) {
            text += &format!("\nThe floor flushes in batches of {count}.\n");
        }
    }
    text
}

fn describe(series: &Series, (_, decimals, read): Figure) -> String {
    let median = read(&series.median);
    if series.runs.len() == 1 {
        return format!("{median:.decimals$}");
    }
    let least = series.runs.iter().map(read).fold(median, f64::min);
    let most = series.runs.iter().map(read).fold(median, f64::max);
    format!("{median:.decimals$} ({least:.decimals$}–{most:.decimals$})")
}

pub fn table(header: Vec<&str>, rows: Vec<Vec<String>>) -> Table {
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN);
    table.set_header(header).add_rows(rows);
    for column in table.column_iter_mut().skip(1) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    table
}
