use std::cell::RefCell;
use std::rc::Rc;

use super::plan::Trouble;
use super::*;

#[test]
fn a_fixed_set_of_seeds_keeps_every_promise() {
    let Report { counts, breaches } = Simulation::new(None).unwrap().run_all(0..150, 2, || ());
    assert_eq!(breaches, [], "see one with `drover simtest --replay SEED`");
    // A world in which nothing happens would keep them too.
    assert!(
        counts.vms > 500 && counts.crashes > 150 && counts.faults > 1500,
        "{counts:?}"
    );
}

/// They meet those cases for as long as the world and its dice stay as they are.
#[test]
fn seeds_that_once_found_a_fault_keep_every_promise() {
    let simulation = Simulation::new(None).unwrap();
    for (seed, fault) in [
        (
            2258,
            "a Gardener copy deleted the original's unlabelled Node",
        ),
        (2423, "an overdue Gardener Machine was never woken to fail"),
        (
            4306,
            "a failure's reason was overwritten, so the brake forgot it at a restart",
        ),
        (
            4342,
            "a Gardener copy labelled the Node that the original was draining",
        ),
        (
            5263,
            "a Gardener copy deleted the Node of a later Machine of the original's name",
        ),
        (7980, "a slow read undid newer news from the watch"),
        (
            8592,
            "a Gardener Machine failed while its VM was on its way",
        ),
        (8683, "two reasons to wait were written by turns"),
        (
            12978,
            "a Gardener copy labelled the original's Node as its own",
        ),
    ] {
        assert_eq!(simulation.run(seed, None).breaches, [], "{fault}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    let story = |seed| {
        let lines = Rc::new(RefCell::new(Vec::new()));
        let told = lines.clone();
        let tracer = Box::new(move |line| told.borrow_mut().push(line));
        let report = Simulation::new(None).unwrap().run(seed, Some(tracer));
        (report, lines.take())
    };
    for seed in 0..crate::sim::fleet::pairs().len() as u64 {
        let (report, lines) = story(seed);
        assert!(lines.len() > 50, "{lines:#?}");
        assert_eq!(Simulation::new(None).unwrap().run(seed, None), report);
        assert_eq!(story(seed), (report, lines));
    }
}

/// Ordinary seeds, less those whose plans could not show the harm.
#[test]
fn each_broken_safety_rule_is_caught_by_the_harm_that_it_does() {
    use Promise::*;
    use Sabotage::*;
    fn has(plan: &Plan, trouble: Trouble) -> bool {
        plan.troubles.contains(&trouble)
    }
    fn loses_ecs_replies(plan: &Plan) -> bool {
        plan.cloud == crate::sim::fleet::Cloud::Alibaba && plan.cloud_faults > 0.2
    }
    type Fits = fn(&Plan) -> bool;
    let rules: [(Sabotage, Promise, Fits); 13] = [
        (UnstoredIntent, NoLeak, |_| true),
        (FreshTokens, NoDuplicate, loses_ecs_replies),
        (NoLook, NoDuplicate, |plan| {
            loses_ecs_replies(plan) && has(plan, Trouble::Inherit)
        }),
        (SilenceIsRefusal, NoDuplicate, loses_ecs_replies),
        (SweepProvesAbsence, NoWrongDelete, |plan| {
            plan.cloud_faults > 0.2
        }),
        (AnyAccount, NoDuplicate, |plan| has(plan, Trouble::SwapKey)),
        (SpecOutranks, NoWrongFailure, |plan| {
            has(plan, Trouble::Relocate)
        }),
        (IgnoreTags, NoWrongDelete, |plan| has(plan, Trouble::Copy)),
        (ErrorsByStatus, NoWrongFailure, |plan| {
            plan.cloud_faults > 0.2
        }),
        (BlindWrites, NoLostEdit, |plan| has(plan, Trouble::Edit)),
        (NoWithdrawal, HandsOff, |plan| {
            has(plan, Trouble::PauseUnseen)
        }),
        (NoConfirmation, HandsOff, |plan| {
            plan.api == Api::ClusterApi && has(plan, Trouble::PauseUnseen)
        }),
        (NoBrake, Brake, |plan| has(plan, Trouble::LoseAllVms)),
    ];
    let honest = Simulation::new(None).unwrap();
    for (sabotage, promise, fits) in rules {
        let simulation = Simulation::new(Some(sabotage)).unwrap();
        let seeds = (0..).filter(|seed| fits(&Plan::new(*seed, None))).take(200);
        let mut breaches = seeds.flat_map(|seed| simulation.run(seed, None).breaches);
        let caught = breaches.find(|breach| breach.promise == promise);
        let Breach { seed, .. } = caught.unwrap_or_else(|| panic!("{sabotage:?} goes unnoticed"));
        assert_eq!(
            honest.run(seed, None).breaches,
            [],
            "{sabotage:?} is not the cause"
        );
    }
}
