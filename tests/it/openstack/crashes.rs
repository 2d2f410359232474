//! A crash or a lost reply at any step leaves one server, and nothing once the Machine has gone.

use drover::sim::simulator::Gate;
use itertools::iproduct;

use super::*;

#[derive(Clone, Copy, Debug)]
enum Mishap {
    CrashBefore,
    CrashAfter,
    LostReply,
    /// A gateway sends the request twice.
    Repeat,
}

const MISHAPS: [Mishap; 4] = [
    Mishap::CrashBefore,
    Mishap::CrashAfter,
    Mishap::LostReply,
    Mishap::Repeat,
];

/// Lets it befall the next call of `action`, which `begin` brings about. After a crash, no
/// controller runs.
async fn suffer(world: &World, action: &str, mishap: Mishap, begin: impl Future) -> bool {
    let (gate, before) = (Gate::default(), world.cloud().count(action));
    let (fault, crashes) = match mishap {
        Mishap::CrashBefore => (Fault::HangBeforeEffect(gate.clone()), true),
        Mishap::CrashAfter => (Fault::HangAfterEffect(gate.clone()), true),
        Mishap::LostReply => (Fault::DropReply, false),
        Mishap::Repeat => (Fault::Repeat, false),
    };
    world.cloud().script(action, 1, fault);
    begin.await;
    world
        .until_true("the call is sent", || world.cloud().count(action) > before)
        .await;
    if crashes {
        world.until_held(&gate, 1).await;
        world.kill_controller();
        gate.release();
    }
    crashes
}

fn steps(
    of_both: &'static str,
    of_openshift: &'static str,
) -> impl Iterator<Item = (Pair, &'static str)> + Clone {
    let of_openshift = of_openshift.split(' ').map(|it| (ON_OPENSHIFT, it));
    iproduct!(BOTH, of_both.split(' ')).chain(of_openshift)
}

#[tokio::test(start_paused = true)]
async fn at_any_step_of_a_create() {
    let steps = steps(
        "volumes.create volumes.get ports.create ports.tag servers.create servers.get",
        "serverGroups.create trunks.create trunks.tag",
    );
    let cases = iproduct!(steps, MISHAPS, [false, true]);
    on_each(cases, async |((pair, action), mishap, is_given_up)| {
        // Two server groups of one name are the operator's to sort out.
        if let ("serverGroups.create", Mishap::Repeat) = (action, mishap) {
            return;
        }
        let world = start(pair).await;
        slow_down(&world);
        stack(&world).options(|it| it.tags_at_creation = false);
        let (name, fields) = (&world.name("a"), with_parts(pair));
        let has_crashed = suffer(&world, action, mishap, add(&world, "a", &fields)).await;
        if is_given_up {
            world.machines().delete(name).await.unwrap();
        }
        if has_crashed {
            world.start_controller();
        }
        if !is_given_up {
            let machine = world.reaches(name, Stage::Running).await;
            world
                .until_true("any twin has gone", || world.cloud().vm_count() == 1)
                .await;
            assert!(world.points_at_its_vm(&machine));
            if !matches!(mishap, Mishap::Repeat) {
                assert_eq!((world.made_and_left(), left(&world)), ((1, 1), whole(pair)));
                let parts = [Kind::Port, Kind::Trunk]
                    .map(|it| stack(&world).all(it))
                    .concat();
                assert!(
                    parts
                        .iter()
                        .all(|it| it["tags"].to_string().contains("sample")),
                    "{parts:#?}"
                );
            }
            world.machines().delete(name).await.unwrap();
        }
        world.gone(name).await;
        assert_eq!(left(&world), [0; 4]);
        assert!(stack(&world).count_of(Kind::ServerGroup) <= 1);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn at_any_step_of_a_delete() {
    let steps = steps(
        "servers.delete servers.forceDelete ports.get ports.delete volumes.delete",
        "ports.update trunks.removeSubports trunks.delete",
    );
    on_each(iproduct!(steps, MISHAPS), async |((pair, action), mishap)| {
        let world = start(pair).await;
        slow_down(&world);
        stack(&world).options(|it| it.soft_delete = Some(Duration::from_hours(1)));
        let name = &add(&world, "a", &with_parts(pair)).await;
        world.reaches(name, Stage::Running).await;
        // A twin that was never attached, and a subport such as Kuryr adds.
        let mut twin = stack(&world).all(Kind::Volume).remove(0);
        twin = json!({"name": twin["name"], "description": twin["description"]});
        stack(&world).add(Kind::Volume, Some(name), twin);
        if let Some(trunk) = stack(&world).all(Kind::Trunk).first() {
            let subport = json!({"name": "pod", "device_owner": "trunk:subport", "device_id": trunk["id"]});
            let subport = stack(&world).add(Kind::Port, Some(name), subport);
            let subports = json!({"sub_ports": [{"port_id": subport}]});
            stack(&world).amend(Kind::Trunk, text(trunk, "/id"), subports);
        }
        let delete = async { world.machines().delete(name).await.unwrap() };
        if suffer(&world, action, mishap, delete).await {
            world.start_controller();
        }
        world.gone(name).await;
        assert_eq!(left(&world), [0; 4]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_throttled_step_is_sent_again_and_makes_no_part_twice() {
    let steps = steps(
        "volumes.create ports.create servers.create",
        "trunks.create trunks.tag",
    );
    on_each(steps, async |(pair, action)| {
        let world = start(pair).await;
        world
            .cloud()
            .script(action, 2, Fault::throttle(429, "overLimit"));
        let name = add(&world, "a", &with_parts(pair)).await;
        world.reaches(&name, Stage::Running).await;
        assert_eq!(left(&world), whole(pair));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_port_that_a_server_takes_at_the_last_moment_is_not_deleted() {
    on_each(BOTH, async |pair| {
        let world = start(pair).await;
        let name = &world.add_running_machine("a").await;
        let port = stack(&world).all(Kind::Port).remove(0);
        let gate = world.hold("ports.get", Fault::HangBeforeEffect);
        world.machines().delete(name).await.unwrap();
        world.until_held(&gate, 1).await;
        let other = world.cloud().plant(sim::instance("other"));
        let taken =
            json!({"device_id": other.id, "device_owner": "compute:az1", "status": "ACTIVE"});
        stack(&world).amend(Kind::Port, text(&port, "/id"), taken);
        gate.release();
        world.gone(name).await;
        assert_eq!(
            (left(&world), world.cloud().count("ports.delete")),
            ([1, 2, 0, 0], 0)
        );
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_port_goes_though_nova_failed_to_unbind_it() {
    // On a dead host it stays up.
    let cases = itertools::iproduct!(BOTH, ["DOWN", "ACTIVE"]);
    on_each(cases, async |(pair, status)| {
        let world = start(pair).await;
        let name = &world.add_running_machine("a").await;
        let (id, port) = (world.vm(name).id, stack(&world).all(Kind::Port).remove(0));
        world.kill_controller();
        world.cloud().remove(&id);
        let stale = json!({"device_id": id, "device_owner": "compute:az1", "status": status});
        stack(&world).amend(Kind::Port, text(&port, "/id"), stale);
        world.start_controller();
        remove_and_find_nothing(&world, name).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_trunk_that_nova_left_bound_names_the_remedy_and_then_goes() {
    let world = start(ON_OPENSHIFT).await;
    let name = &add(&world, "a", &json!({"trunk": true})).await;
    world.reaches(name, Stage::Running).await;
    let (id, port) = (world.vm(name).id, stack(&world).all(Kind::Port).remove(0));
    world.cloud().remove(&id);
    let amend = |fields| stack(&world).amend(Kind::Port, text(&port, "/id"), fields);
    amend(json!({"device_id": id, "device_owner": "compute:az1"}));
    world.machines().delete(name).await.unwrap();
    world.tells(name, "openstack port unset --host").await;
    amend(json!({"device_id": "", "device_owner": ""}));
    world.gone(name).await;
    assert_eq!(left(&world), [0; 4]);
}
