//! The gauge of changes whose outcome is unknown.

use super::*;

fn seen(vms: &[Instance]) -> Answer {
    Ok(Outcome::Seen(Sighting {
        deleted: Vec::new(),
        is_crowded: false,
        is_urgent: false,
        instances: vms.iter().cloned().map(Arc::new).collect(),
        as_of: START,
        account: "home".into(),
        knows_cluster: true,
    }))
}

#[test]
fn an_outcome_stays_unknown_until_an_answer_settles_it() {
    use ErrorClass::*;
    let (create, delete) = (Machine::creating().asked().unwrap(), delete("i-1").unwrap());
    let look = Machine::default().next().unwrap();
    let mut outcome = UnknownOutcome::default();
    for (request, answer, news) in [
        (&create, error(Quota), None),
        (&create, error(Unrecognised), Some(true)),
        (&look, seen(&[]), None),
        (&create, error(Busy), None),
        (&look, seen(&[ours("i-1")]), Some(false)),
        (&delete, error(OutcomeUnknown), Some(true)),
        (&look, seen(&[]), Some(false)),
        (&delete, error(OutcomeUnknown), Some(true)),
        (&delete, error(DeleteBlocked), Some(false)),
    ] {
        outcome.asked(request);
        assert_eq!(outcome.heard(&answer), news, "{request:?}, {answer:?}");
    }
}
