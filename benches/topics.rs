//! Finding the subscriptions that match a topic, among a thousand to a million.

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use fanfare::internals::topic::{Namespace, Pattern, Syntax, TopicTree};

/// So many different topics that a large table is not simply read from the CPU's cache.
const TOPICS: usize = 1 << 16;

fn pattern(kind: &str, user: usize) -> Pattern {
    match kind {
        "literal" => Pattern::parse(format!("users.{user}.inbox").as_bytes()).unwrap(),
        "wildcard" => Pattern::parse(format!("users.{user}.*").as_bytes()).unwrap(),
        _ => Pattern::verbatim(format!("users.{user}.*").as_bytes(), Syntax::Glob),
    }
}

fn matching(criterion: &mut Criterion) {
    for kind in ["literal", "wildcard", "glob"] {
        let mut group = criterion.benchmark_group(kind);
        for subscriptions in [1_000, 10_000, 100_000, 1_000_000] {
            // Built on first use, so that running one case does not wait for all the others.
            let prepared = std::cell::LazyCell::new(|| {
                let mut tree = TopicTree::<()>::default();
                (0..subscriptions).for_each(|user| *tree.get_or_default(&pattern(kind, user)));
                let mut random = fastrand::Rng::with_seed(1);
                let topic = |_| format!("users.{}.inbox", random.usize(..subscriptions));
                (tree, (0..TOPICS).map(topic).collect::<Vec<_>>())
            });
            group.bench_function(BenchmarkId::from_parameter(subscriptions), |bencher| {
                let (tree, topics) = &*prepared;
                let mut topics = topics.iter().cycle();
                bencher.iter(|| {
                    let mut matched = 0;
                    tree.for_each_match(
                        Namespace::Topics,
                        topics.next().unwrap().as_bytes(),
                        |()| matched += 1,
                    );
                    assert_eq!(matched, 1);
                });
            });
        }
    }
}

criterion_group!(benches, matching);
criterion_main!(benches);
