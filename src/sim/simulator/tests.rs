//! What the simulation relies on: the faults of chance, the timer and the report of changes.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::*;

const MINUTE: Duration = Duration::from_mins(1);

fn cloud(change: impl FnOnce(&mut Settings)) -> Core {
    fastrand::seed(1);
    let dialect = Dialect {
        throttled: Refusal::throttling(429, "Throttled"),
        unavailable: Refusal::new(503, "Unavailable", ""),
    };
    let core = Core::new(Settings::default(), dialect);
    core.configure(change);
    core
}

fn vm() -> Vm {
    Vm::new("account", "region", "name")
}

/// The answer is how many VMs there then are.
async fn create(core: &Core) -> Result<usize, Refusal> {
    let call = Call::new("create", "account", "region", Arc::default());
    let work = |store: &mut Store| {
        store.create(vm());
        Ok(store.count())
    };
    core.call(call, work).await.unwrap()
}

#[tokio::test]
async fn an_unknown_code_says_nothing_of_whether_the_call_took_effect() {
    let core = cloud(|settings| settings.fault_rates.unknown_code = 1.0);
    for _ in 0..100 {
        let refusal = create(&core).await.unwrap_err();
        assert!((400..500).contains(&refusal.status) && !refusal.throttled);
    }
    assert!((30..70).contains(&core.ever_made()));
}

#[tokio::test]
async fn a_repeated_call_takes_effect_twice_and_gets_the_second_answer() {
    let core = cloud(|settings| settings.fault_rates.repeat = 1.0);
    assert_eq!(create(&core).await, Ok(2));
}

#[tokio::test(start_paused = true)]
async fn calls_hang_for_up_to_the_longest_hang() {
    let core = cloud(|settings| (settings.fault_rates.hang, settings.longest_hang) = (1.0, MINUTE));
    let start = Instant::now();
    futures::future::join_all((0..20).map(|_| create(&core))).await;
    assert!((MINUTE / 2..=MINUTE).contains(&start.elapsed()));
}

#[tokio::test(start_paused = true)]
async fn each_change_is_reported_when_due_and_with_its_cause() {
    let core = cloud(|settings| settings.timing.boot = 2 * MINUTE);
    let (seen, start) = (Arc::new(Mutex::new(Vec::new())), Instant::now());
    let log = seen.clone();
    core.on_change(move |change| {
        let [old, new] = [&change.old, &change.new].map(|vm| vm.as_ref().map(|vm| vm.state));
        let line = (start.elapsed().as_millis(), old, new, change.by_call);
        log.lock().push(line);
    });
    create(&core).await.unwrap();
    sleep(3 * MINUTE).await;
    core.remove(&core.vms()[0].id);
    let [pending, starting, running] =
        [VmState::Pending, VmState::Starting, VmState::Running].map(Some);
    let expected = [
        (0, None, pending, true),
        (60_000, pending, starting, false),
        (120_000, starting, running, false),
        (180_000, running, None, false),
    ];
    assert_eq!(*seen.lock(), expected);
}

#[tokio::test(start_paused = true)]
async fn a_spot_vm_runs_until_its_notice_is_over() {
    let core = cloud(|_| {});
    let id = core.plant(vm()).id;
    let (notice, end) = (2 * MINUTE, Store::stop);
    core.take_back(&id, Spot { notice, end });
    sleep(MINUTE).await;
    let warned = core.vm(&id).unwrap();
    assert!(warned.interrupted && warned.state == VmState::Running);
    sleep(2 * MINUTE).await;
    assert_eq!(core.vm(&id).unwrap().state, VmState::Stopped);
}

#[test]
fn a_seed_numbers_vms_alike_whatever_other_threads_make() {
    let serials = || {
        fastrand::seed(1);
        super::vm::number_apart();
        let first = vm().serial;
        std::thread::spawn(vm).join().unwrap();
        [first, vm().serial]
    };
    let [first, second] = serials();
    assert_eq!(second, first + 1);
    assert_eq!(serials(), [first, second]);
}
