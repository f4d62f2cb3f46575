//! Histories that each stage one race. The seed still chooses the order of all that the script leaves open.

use super::process::SYSTEM;
use super::senders::Sender;
use super::world::World;
use super::{TIMEOUT, for_each_seed};

/// The actor that moves.
const ACTOR: usize = 0;

/// The actor starts in `OLD`. `NEAR` is on the same host, and the other two are on another.
const OLD: usize = 0;
const NEAR: usize = 1;
const FAR: usize = 2;
const OTHER: usize = 3;

/// Plays a script for some seeds, and checks the promises at the end of each.
fn stage(mut script: impl FnMut(&World)) {
    for_each_seed(20, |seed, is_printed| play(seed, is_printed, &mut script));
}

fn play(seed: u64, is_printed: bool, script: impl FnOnce(&World)) {
    let world = World::new(seed, is_printed);
    world.spawn(ACTOR, OLD);
    world.spawn(1 - ACTOR, OLD);
    world.run();
    script(&world);
    world.settle();
    world.check_at_rest();
}

/// Plays a script once for each number of steps that a move can take. The script is given the world after those steps.
/// Meanwhile `senders` take turns to send.
fn at_each_step_of_a_move(
    destination: usize,
    senders: &[(usize, Sender<'_>)],
    prepare: impl Fn(&World),
    mut script: impl FnMut(&World),
) {
    for_each_seed(3, |seed, is_printed| {
        let mut is_over = false;
        for steps in 0..1000 {
            play(seed, is_printed, |world| {
                prepare(world);
                world.run();
                world.request_move(ACTOR, destination);
                for step in 0..steps {
                    let (process, sender) = senders[step / 4 % senders.len()];
                    if step % 4 == 0 {
                        world.process(process).send(sender, ACTOR);
                    }
                    world.take_one_step();
                }
                is_over = world
                    .find(ACTOR)
                    .is_some_and(|(at, actor)| at.index == destination && actor.is_at_rest());
                script(world);
            });
            if is_over {
                return;
            }
        }
        panic!("the move never ends");
    });
}

/// The process that the actor is in, unless the actor has ended.
fn place(world: &World) -> Option<usize> {
    world.find(ACTOR).map(|(process, _)| process.index)
}

fn handled(world: &World) -> u64 {
    world.promises.borrow().handled(ACTOR)
}

#[track_caller]
fn move_to(world: &World, destination: usize) {
    world.request_move(ACTOR, destination);
    world.run();
    assert_eq!(place(world), Some(destination));
}

#[track_caller]
fn assert_has_failed(world: &World, words: &str) {
    let problem = world.promises.borrow().last_outcome(ACTOR).unwrap().unwrap_err();
    assert!(problem.contains(words), "{problem}");
}

#[track_caller]
fn assert_runs_in(world: &World, process: usize) {
    let before = handled(world);
    world.process(process).look_up(ACTOR);
    world.process(process).send(Sender::Plain, ACTOR);
    world.run();
    assert_eq!((place(world), handled(world)), (Some(process), before + 1));
}

fn have_outage(world: &World) {
    world.set_outage(true);
    world.set_outage(false);
}

/// Leaves `OLD` stopped just after its offer, and the destination stopped before it has read that.
fn stop_both_after_the_offer(world: &World, destination: usize) {
    world.process(destination).set_stopped(true);
    world.request_move(ACTOR, destination);
    world.run();
    world.process(OLD).set_stopped(true);
}

#[test]
fn whichever_party_is_killed_at_whichever_step_it_runs_in_one_place_or_is_reported_dead() {
    let senders = [(OTHER, Sender::System), (OTHER, Sender::Plain), (FAR, Sender::System)];
    for victim in [OLD, NEAR] {
        let mut has_seen = [false; 2];
        let watch = |world: &World| world.process(OTHER).watch_actor(ACTOR);
        at_each_step_of_a_move(NEAR, &senders, watch, |world| {
            let holder = place(world).unwrap();
            has_seen[usize::from(holder == NEAR)] = true;
            world.process(victim).kill();
            world.settle();
            let survives = holder != victim;
            assert_eq!(place(world), survives.then_some(holder));
            assert_eq!(world.promises.borrow().has_waiting_watch(), survives);
            if survives {
                assert_runs_in(world, holder);
            }
        });
        assert_eq!(has_seen, [true; 2]);
    }
}

#[test]
fn a_sender_killed_at_whichever_step_loses_nothing_and_its_notice_comes_last() {
    for (destination, kind) in
        [NEAR, FAR].into_iter().flat_map(|to| [(to, Sender::Plain), (to, Sender::System)])
    {
        let watch = |world: &World| {
            let process = world.process(OTHER);
            let sender =
                if matches!(kind, Sender::Plain) { process.plain() } else { process.system() };
            world.have_actor_watch(ACTOR, sender);
        };
        at_each_step_of_a_move(destination, &[(OTHER, kind)], watch, |world| {
            // The destination runs on alone, so that the notice would come first if it could.
            world.process(OLD).set_stopped(true);
            world.process(OTHER).kill();
            world.run();
            world.process(OLD).set_stopped(false);
            world.run();
            assert_eq!(place(world), Some(destination));
            assert!(!world.promises.borrow().has_waiting_watch());
        });
    }
}

#[test]
fn an_actor_outlives_the_deletion_of_its_entry_at_whichever_step() {
    for destination in [NEAR, FAR] {
        at_each_step_of_a_move(
            destination,
            &[(OTHER, Sender::System)],
            |_| {},
            |world| {
                world.delete_entries();
                world.settle();
                assert_runs_in(world, place(world).expect("the actor lives"));
            },
        );
    }
}

#[test]
fn an_actor_outlives_an_outage_at_whichever_step() {
    at_each_step_of_a_move(
        FAR,
        &[(NEAR, Sender::System)],
        |_| {},
        |world| {
            world.set_outage(true);
            world.run();
            world.settle();
            assert_runs_in(world, place(world).expect("the actor lives"));
        },
    );
}

#[test]
fn an_actor_moves_only_once_what_an_outage_has_left_in_doubt_has_been_read() {
    stage(|world| {
        let receiver = 1 - ACTOR;
        world.request_move(receiver, FAR);
        world.run();
        world.process(FAR).set_slow_sender(Some(OLD));
        world.send_between_actors(ACTOR, receiver);
        world.run();
        world.set_outage(true);
        world.request_move(ACTOR, NEAR);
        world.run();
        world.set_outage(false);
        world.run();
        assert_eq!(place(world), Some(OLD));

        world.recover();
        assert_eq!(place(world), Some(NEAR));
    });
}

#[test]
fn an_actor_runs_on_while_a_stopped_sender_holds_its_next_move_up() {
    for kind in [Sender::Plain, Sender::System] {
        stage(|world| {
            world.process(OTHER).send(kind, ACTOR);
            world.run();
            world.process(OTHER).set_stopped(true);
            move_to(world, NEAR);
            world.request_move(ACTOR, FAR);
            world.run();
            assert_runs_in(world, NEAR);
            world.let_time_pass(TIMEOUT);
            world.run();
            assert_has_failed(
                world,
                "a sender has not followed its last move in time: is it stopped?",
            );

            world.process(OTHER).set_stopped(false);
            move_to(world, FAR);
        });
    }
}

#[test]
fn the_late_answer_to_one_offer_does_not_commit_the_next() {
    stage(|world| {
        world.process(OLD).set_slow_sender(Some(NEAR));
        world.request_move(ACTOR, NEAR);
        world.run();
        world.let_time_pass(TIMEOUT);
        world.run();
        assert_has_failed(world, "the destination did not answer in time");
        assert_runs_in(world, OLD);

        world.request_move(ACTOR, NEAR);
        world.run();
        assert_eq!(world.process(NEAR).actors().len(), 2);
        world.recover();
        assert_runs_in(world, NEAR);
    });
}

#[test]
fn an_actor_stays_if_its_copy_was_cut_off_while_its_process_was_stopped() {
    stage(|world| {
        stop_both_after_the_offer(world, FAR);
        world.process(FAR).set_stopped(false);
        world.run();
        assert_eq!(world.process(FAR).actors().len(), 1);
        have_outage(world);
        world.run();

        world.settle();
        assert!(world.process(FAR).actors().is_empty());
        assert_has_failed(world, "unreachable");
        assert_runs_in(world, OLD);
        move_to(world, FAR);
        assert_runs_in(world, FAR);
    });
}

#[test]
fn an_actor_stays_at_once_if_the_answer_to_its_offer_was_lost_in_an_outage_that_is_over() {
    stage(|world| {
        stop_both_after_the_offer(world, FAR);
        world.set_outage(true);
        world.process(FAR).set_stopped(false);
        world.run();

        world.recover();
        assert_has_failed(world, "unreachable");
        assert_runs_in(world, OLD);
    });
}

#[test]
fn news_of_an_outage_that_is_over_does_not_end_a_later_move() {
    stage(|world| {
        move_to(world, FAR);
        move_to(world, OLD);
        assert!(world.process(FAR).actors().is_empty());
        world.process(FAR).set_stopped(true);
        have_outage(world);
        world.run();

        stop_both_after_the_offer(world, FAR);
        world.recover();
        assert_runs_in(world, FAR);
    });
}

/// Moves the actor to `NEAR` while `OTHER` is stopped, after a message from there. So `OTHER` stays behind.
fn move_with_a_sender_behind(world: &World) {
    world.process(OTHER).send(Sender::System, ACTOR);
    world.run();
    world.process(OTHER).set_stopped(true);
    move_to(world, NEAR);
}

#[test]
fn an_actor_does_not_move_while_its_message_waits_at_a_gate_however_often_it_is_asked() {
    stage(|world| {
        let feeder = 1 - ACTOR;
        let feeders_place = || world.find(feeder).map(|(process, _)| process.index);
        world.request_move(feeder, OTHER);
        world.run();
        move_with_a_sender_behind(world);
        world.process(OLD).set_stopped(true);
        world.process(OTHER).set_stopped(false);
        world.run();
        world.send_between_actors(feeder, ACTOR);
        for _ in 0..2 {
            world.request_move(feeder, FAR);
            world.run();
            world.let_time_pass(TIMEOUT);
            world.run();
            assert_eq!(feeders_place(), Some(OTHER));
        }
        world.request_move(feeder, FAR);
        world.recover();
        assert_eq!(feeders_place(), Some(FAR));
    });
}

#[test]
fn a_message_that_is_passed_on_after_a_later_one_has_come_directly_is_dropped() {
    stage(|world| {
        move_with_a_sender_behind(world);
        // With no entry, a new sender learns of the move only from the old system.
        world.delete_entries();
        world.process(OLD).set_slow_sender(Some(FAR));
        for _ in 0..2 {
            world.process(FAR).send(Sender::System, ACTOR);
            world.run();
        }
        assert_eq!(handled(world), 2);
        world.process(OLD).set_slow_sender(None);
        world.run();
        assert_eq!(handled(world), 2);
    });
}

#[test]
fn a_sender_that_finds_the_old_process_dead_before_it_hears_of_the_move_goes_on() {
    stage(|world| {
        move_with_a_sender_behind(world);
        world.process(OLD).kill();
        let sender = world.process(OTHER);
        sender.set_stopped(false);
        world.run_bridge();
        // The promises let none of these sends fail.
        while sender.work() {
            sender.send(Sender::System, ACTOR);
        }
        world.run();
        assert!(handled(world) > 1);
    });
}

#[test]
fn a_route_follows_news_that_skips_a_place() {
    stage(|world| {
        move_to(world, NEAR);
        // The route leads to the second place, while its monitor has yet to hear from the first.
        world.process(OLD).set_stopped(true);
        world.process(OTHER).send(Sender::System, ACTOR);
        world.run();
        world.process(OTHER).set_stopped(true);
        have_outage(world);
        world.process(OLD).set_stopped(false);
        move_to(world, OLD);
        world.recover();
        world.process(OTHER).send(Sender::System, ACTOR);
        world.run();
        assert_eq!(handled(world), 2);
    });
}

#[test]
fn an_actor_whose_old_process_died_while_its_entry_was_gone_is_reached_once_the_entry_is_back() {
    stage(|world| {
        move_to(world, NEAR);
        world.delete_entries();
        world.process(OLD).set_stopped(true);
        world.process(OTHER).send(Sender::System, ACTOR);
        world.process(OLD).kill();
        world.run();
        world.restore_entries();
        world.run();
        world.check_that_it_is_reached(ACTOR, OTHER);
    });
}

#[test]
fn a_message_to_a_place_that_was_left_long_ago_is_counted_if_that_process_is_killed() {
    stage(|world| {
        move_to(world, NEAR);
        world.delete_entries();
        world.process(OLD).set_slow_sender(Some(OTHER));
        world.process(OTHER).send(Sender::System, ACTOR);
        // The route changes over, so no monitor of the actor hears of the death.
        world.run();
        world.process(OLD).kill();
        world.run();
        assert_eq!(handled(world), 0);
    });
}

#[test]
fn news_for_a_monitor_that_began_in_an_outage_does_not_discard_a_later_copy() {
    stage(|world| {
        move_to(world, FAR);
        move_to(world, OLD);
        world.set_outage(true);
        world.run();
        // As a departure does for a sender that is behind.
        world.process(FAR).watch(SYSTEM, world.process(OLD).system());
        world.process(FAR).set_stopped(true);
        world.set_outage(false);

        stop_both_after_the_offer(world, FAR);
        world.recover();
        assert_runs_in(world, FAR);
    });
}
