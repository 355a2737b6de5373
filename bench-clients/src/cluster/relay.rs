//! CPU and delay from a publisher to two workers' subscribers: direct, and relayed through Redis.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::paths::{Path, Publisher};
use super::{Verdict, WORKERS, payload};
use crate::contender::Programs;
use crate::measurement::median;
use crate::report;
use crate::system::{self, ThreadTimes};

struct Load {
    name: &'static str,
    batches: usize,
    batch_messages: usize,
    interval: Duration,
}

const LOADS: [Load; 3] = [
    Load { name: "1,000 a second", batches: 700, batch_messages: 1, interval: MILLISECOND },
    Load { name: "100,000 a second", batches: 700, batch_messages: 100, interval: MILLISECOND },
    Load { name: "flat out", batches: 1000, batch_messages: 1000, interval: Duration::ZERO },
];
const MILLISECOND: Duration = Duration::from_millis(1);

const FIGURES: [&str; 8] = [
    "CPU, ns",
    "p50, µs",
    "publisher",
    "Redis or master",
    "relays",
    "workers",
    "subscribers",
    "thousands a second",
];
type Figures = [f64; FIGURES.len()];

pub fn run(programs: &Programs, rounds: usize) -> Result<Vec<Verdict>> {
    for program in [&programs.fanfare, &programs.redis()] {
        ensure!(program.is_file(), "there is no {}: run `make bench-cluster`", program.display());
    }
    let mut paths = [Path::direct(programs)?, Path::relayed(programs)?];
    let (mut rows, mut verdicts) = (Vec::new(), Vec::new());
    for load in &LOADS {
        let mut runs = [Vec::new(), Vec::new()];
        for path in &mut paths {
            measure(path, &Load { batches: load.batches / 10, ..*load })?;
        }
        for turn in 0..2 * rounds {
            runs[turn % 2].push(measure(&mut paths[turn % 2], load)?);
        }
        let [direct, relayed] = runs.map(|runs| -> Figures {
            std::array::from_fn(|figure| median(runs.iter().map(|run| run[figure]).collect()))
        });
        for (name, figures) in [("direct", direct), ("relayed", relayed)] {
            let cells = figures.iter().map(|figure| format!("{figure:.0}"));
            rows.push([format!("{}, {name}", load.name)].into_iter().chain(cells).collect());
        }
        let [cpu, p50] = [0, 1].map(|figure| direct[figure] / relayed[figure]);
        for (figure, ratio, target, is_met) in
            [("CPU", cpu, "≤ 0.5", cpu <= 0.5), ("p50", p50, "< 1", p50 < 1.0)]
        {
            let figure = format!("{}: {figure}, direct ÷ relayed", load.name);
            verdicts.push(Verdict { figure, measured: format!("{ratio:.2}"), target, is_met });
        }
    }
    println!(
        "\nTo {WORKERS} workers: medians of the CPU a message, the delay, and who took the CPU\n"
    );
    println!("{}", report::table([&["load"][..], &FIGURES].concat(), rows));
    Ok(verdicts)
}

/// The publisher, the relays and the subscribers are threads of this process.
fn measure(path: &mut Path, load: &Load) -> Result<Figures> {
    let count = load.batches * load.batch_messages;
    let times = || -> Result<Vec<_>> {
        let processes = [&path.centre].into_iter().chain(&path.workers);
        processes.map(|process| ThreadTimes::read(process.id())).collect()
    };
    let (before, own_before, start) = (times()?, system::own_cpu_time(), Instant::now());
    let (mut relays, mut subscribers, mut delays) = (Duration::ZERO, Duration::ZERO, Vec::new());
    thread::scope(|scope| -> Result<()> {
        let relaying = Vec::from_iter(
            path.relays.iter_mut().map(|it| scope.spawn(move || timed(it.pass_on(count)))),
        );
        let receiving = Vec::from_iter(
            path.subscribers
                .iter_mut()
                .map(|it| scope.spawn(move || timed(it.verify(count, true)))),
        );
        publish(&mut path.publisher, load)?;
        for thread in relaying {
            relays += thread.join().expect("it does not panic")?.1;
        }
        for thread in receiving {
            let (own_delays, time) = thread.join().expect("it does not panic")?;
            delays.push(own_delays);
            subscribers += time;
        }
        Ok(())
    })?;
    let (own, wall) = (system::own_cpu_time() - own_before, start.elapsed());
    let used = Vec::from_iter(times()?.iter().zip(&before).map(|(now, then)| now.since(then)));
    let (centre, workers) = (used[0], used[1..].iter().sum::<Duration>());

    let mut delays = delays.concat();
    let p50 = *delays.select_nth_unstable_by(count * WORKERS / 2, f32::total_cmp).1;
    let ns = |time: Duration| time.as_nanos() as f64 / count as f64;
    Ok([
        ns(own + centre + workers),
        p50.into(),
        ns(own.saturating_sub(relays + subscribers)),
        ns(centre),
        ns(relays),
        ns(workers),
        ns(subscribers),
        count as f64 / wall.as_secs_f64() / 1e3,
    ])
}

/// Adds the CPU time that the calling thread has taken in its life.
fn timed<T>(outcome: Result<T>) -> Result<(T, Duration)> {
    Ok((outcome?, system::thread_cpu_time()))
}

fn publish(publisher: &mut Publisher, load: &Load) -> Result<()> {
    let start = Instant::now();
    for batch in 0..load.batches {
        let due = start + load.interval * batch as u32;
        thread::sleep(due.saturating_duration_since(Instant::now()));
        let (first, now_ns) = (batch * load.batch_messages, payload::now_ns());
        let numbers = first..first + load.batch_messages;
        publisher.publish(numbers.map(|number| payload::write(number, now_ns)))?;
    }
    publisher.finish()
}
