//! The hot parts one by one, then the whole engine with 100,000 actors.

use std::hint::black_box;
use std::time::Duration;

use criterion::{Criterion, SamplingMode, Throughput, criterion_group, criterion_main};
use drover::sim::bench;

const ACTORS: usize = 100_000;
const DELETES: usize = 10_000;

fn parts(criterion: &mut Criterion) {
    let json = bench::machine_json(1);
    assert!(bench::project_machine(&json));
    criterion.bench_function("project a Machine", |bencher| {
        bencher.iter(|| bench::project_machine(black_box(&json)))
    });

    assert_eq!(bench::dispatch_deletes(DELETES), DELETES);
    let mut group = criterion.benchmark_group("dispatch");
    group.throughput(Throughput::Elements(DELETES as u64));
    group.bench_function("deletes", |bencher| {
        bencher.iter(|| bench::dispatch_deletes(black_box(DELETES)))
    });
}

/// Resident memory, where the system has a `/proc` to ask.
fn resident_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status
        .lines()
        .find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(
        kibibytes
            .trim()
            .strip_suffix(" kB")?
            .parse::<usize>()
            .ok()?
            * 1024,
    )
}

fn engine(criterion: &mut Criterion) {
    let before = resident_bytes();
    let fleet = bench::SettledFleet::start(ACTORS);
    assert!(fleet.is_ok(), "the sample objects do not parse");
    let Ok(fleet) = fleet else { return };
    if let Some((before, after)) = before.zip(resident_bytes()) {
        println!(
            "{} bytes per Machine, with its actor, Node and VM",
            after.saturating_sub(before) / ACTORS
        );
    }
    let mut group = criterion.benchmark_group("engine");
    group.throughput(Throughput::Elements(ACTORS as u64));
    group
        .sampling_mode(SamplingMode::Flat)
        .sample_size(10)
        .measurement_time(Duration::from_secs(10));
    group.bench_function("reconciles", |bencher| {
        bencher.iter_custom(|rounds| (0..rounds).map(|_| fleet.reconcile_all()).sum())
    });
    assert_eq!(fleet.writes(), 0, "the fleet was not settled");
}

criterion_group!(benches, parts, engine);
criterion_main!(benches);
