//! Ranks that die, panic, fail, disagree or never come.

use std::time::Duration;

use nearwire_tests::{Child, argument, eventually, hear, park, say};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::*;

/// Rank 0 waits in a step, rank 1 sends more than rings hold, rank 2 is busy for ever, and rank 3 does as
/// it is told.
fn four_ranks(stage: &Stage) -> [Child; 4] {
    let mut ranks = [0, 1, 2, 3].map(|rank| {
        stage.spawn_with(rank, || {
            let outcome = Launcher::new(4).join("job", argument().parse().unwrap(), |job| {
                let mut list = job.list::<usize, ()>().creating(|_| ());
                let texts = job.push(&list);
                list.add(&job.rank(), ())?;
                say("in");
                match (job.rank(), &*hear()) {
                    (1, _) => (0..9000).for_each(|key| texts.send(&key, &"x".repeat(2000))),
                    (2, _) => loop {
                        list.execute(|_| std::thread::sleep(Duration::from_millis(1)))?;
                    },
                    (3, "panic") => panic!("it is\ntoo hot"),
                    (3, "fail") => return Err(Error::other("no luck")),
                    (3, "finish") => return Ok(()),
                    (3, "exit") => std::process::exit(0),
                    _ => {}
                }
                job.step()
            });
            say(outcome.unwrap_err());
        })
    });
    ranks.iter_mut().for_each(|rank| rank.expect("in"));
    ranks
}

#[test]
fn a_rank_that_is_killed_in_a_step_is_named_by_all_whatever_they_are_doing() {
    let stage = Stage::new();
    let [mut waiting, mut sending, mut busy, victim] = four_ranks(&stage);
    victim.stop();
    [&mut waiting, &mut sending, &mut busy].into_iter().for_each(|rank| rank.tell("go"));
    sending.wait_until_asleep();
    victim.kill();
    [waiting, sending, busy].into_iter().for_each(|mut rank| rank.expect("rank 3 died"));
}

#[test]
fn a_rank_that_panics_fails_or_exits_is_named_by_all_with_its_cause() {
    for (order, heard) in [
        ("panic", "rank 3 panicked: it is\\ntoo hot"),
        ("fail", "rank 3 failed: no luck"),
        ("exit", "rank 3 died"),
    ] {
        let stage = Stage::new();
        let mut ranks = four_ranks(&stage);
        ranks.iter_mut().for_each(|rank| rank.tell(order));
        ranks[..3].iter_mut().for_each(|rank| rank.expect(heard));
    }
}

#[test]
fn a_rank_that_is_killed_while_it_waits_for_the_others_to_finish_is_named() {
    let stage = Stage::new();
    let [_first, _second, mut busy, mut victim] = four_ranks(&stage);
    busy.tell("go");
    victim.tell("finish");
    victim.wait_until_asleep();
    victim.kill();
    busy.expect("rank 3 died");
}

#[test]
fn no_rank_succeeds_if_one_fails_after_the_last_step() {
    let outcome = on_threads(3, |job| {
        job.step()?;
        if job.rank() == 2 { Err(Error::other("late")) } else { Ok(()) }
    });
    assert_eq!(outcome.unwrap_err().to_string(), "late");
}

#[test]
fn ranks_that_do_different_things_are_told_so() {
    let says = |parts, program: fn(&mut Job) -> Result<()>| {
        assert_says(on_threads(2, program).unwrap_err(), parts);
    };
    says(&["out of step", "a barrier", "a step"], |job| match job.rank() {
        0 => job.barrier(),
        _ => job.step(),
    });
    says(&["out of step", "the end of the program"], |job| match job.rank() {
        0 => Ok(()),
        _ => job.step(),
    });
    says(&["all-reduce of u8", "all-reduce of i8"], |job| match job.rank() {
        0 => job.all_reduce(1u8, Sum).map(drop),
        _ => job.all_reduce(1i8, Sum).map(drop),
    });
    says(&["out of step", "lists and channels"], |job| {
        let _list = (job.rank() == 0).then(|| job.list::<u8, u8>());
        job.step()
    });
    says(&["rank 0 is out of step", "has dropped"], |job| {
        let pairs = Some(job.broadcast::<u8, u8>()).filter(|_| job.rank() == 0);
        job.step()?;
        pairs.inspect(|pairs| pairs.send(&1, &1));
        job.step()
    });
}

#[test]
fn a_job_that_cannot_start_says_why() {
    let stage = Stage::new();
    let launcher = |size| Launcher::new(size).domain(&stage.domain());
    let join = |launcher: Launcher, rank| launcher.join("job", rank, |_| Ok(())).unwrap_err();
    assert_says(join(launcher(0), 0), &["0 ranks", "1 to 256"]);
    assert_says(join(launcher(257), 0), &["257 ranks"]);
    assert_says(join(launcher(2), 2), &["no rank 2"]);
    let alone = join(launcher(3).start_timeout(Duration::from_millis(50)), 1);
    assert_says(alone, &["\"job\" lacks the ranks [0, 2]", "\"local\""]);
    std::thread::scope(|scope| {
        let other = scope.spawn(|| join(launcher(2), 0));
        eventually("it has its name", || stage.domain().find("job.0").is_ok());
        assert_says(join(launcher(2), 0), &["job.0", "is taken"]);
        assert_says(join(launcher(3), 2), &["2 ranks", "3 ranks"]);
        assert_says(other.join().unwrap(), &["rank 2 is out of step", "3 ranks"]);
    });
}

#[test]
fn a_job_can_be_run_again_under_its_name_at_once() {
    let stage = Stage::new();
    let ranks = [0, 1, 2].map(|rank| {
        stage.spawn_with(rank, || {
            for run in 0..100u32 {
                let launcher = Launcher::new(3);
                let sum = launcher
                    .join("job", argument().parse().unwrap(), |job| job.all_reduce(run, Sum));
                assert_eq!(sum.unwrap(), 3 * run);
            }
        })
    });
    ranks.into_iter().for_each(Child::succeeds);
}

#[test]
fn a_job_of_the_most_threads_works() {
    assert_eq!(on_threads(128, |job| job.all_reduce(1, Sum)).unwrap(), [128; 128]);
    assert_says(on_threads(129, |_| Ok(())).unwrap_err(), &["129 threads", "1 to 128"]);
}

#[test]
#[ignore = "heavy: 256 processes, with a ring between each two"]
fn heavy_job_of_the_most_processes_works() {
    let stage = Stage::new();
    let mut launcher = stage.spawn(|| {
        say(Launcher::new(nearwire_dataflow::MAX_RANKS)
            .processes(|job| job.all_reduce(1, Sum))
            .unwrap());
    });
    launcher.expect("256");
}

/// Says the process ids of its three ranks, which then wait in a step for rank 1.
fn launched() {
    let outcome = Launcher::new(3).processes(|job| {
        let pids = job.gather([std::process::id()])?;
        pids.iter().for_each(say);
        job.barrier()?;
        if job.rank() == 1 && argument() == "stuck" {
            park();
        }
        job.step().map(|()| job.size())
    });
    say(outcome.map_or_else(|error| error.to_string(), |size| size.to_string()));
}

fn pids(launcher: &mut Child) -> [Pid; 3] {
    [0; 3].map(|_| Pid::from_raw(launcher.line().parse().unwrap()))
}

fn is_running(pid: Pid) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z"))
}

#[test]
fn a_launcher_starts_a_process_for_each_rank_and_leaves_none() {
    let stage = Stage::new();
    let mut launcher = stage.spawn(launched);
    let [own, first, second] = pids(&mut launcher);
    assert!(own == launcher.pid() && first != own && second != first);
    launcher.expect("3");
    assert!(!is_running(first) && !is_running(second));
    launcher.succeeds();
}

#[test]
fn a_launcher_names_a_killed_rank_and_ends_one_that_is_stuck() {
    let stage = Stage::new();
    let mut launcher = stage.spawn_with("stuck", launched);
    let [_, stuck, victim] = pids(&mut launcher);
    launcher.expect("ready");
    kill(victim, Signal::SIGKILL).unwrap();
    launcher.expect("rank 2 died");
    assert!(!is_running(stuck));
}

#[test]
fn the_ranks_of_a_killed_launcher_say_so_and_end_even_if_stuck() {
    let stage = Stage::new();
    let mut launcher = stage.spawn(|| {
        let outcome = Launcher::new(3).processes(|job| {
            job.gather([std::process::id()])?.iter().for_each(say);
            match job.rank() {
                0 => park(),
                1 => job.step(),
                _ => loop {
                    std::thread::park()
                },
            }
        });
        say(outcome.unwrap_err());
    });
    let [_, first, second] = pids(&mut launcher);
    launcher.expect("ready");
    launcher.signal(Signal::SIGKILL);
    launcher.expect("rank 0 died");
    eventually("they end", || !is_running(first) && !is_running(second));
}

#[test]
fn a_launcher_does_not_wait_for_a_process_that_ends_before_it_joins() {
    let stage = Stage::new();
    let mut launcher = stage.spawn(|| {
        if std::env::args().next().unwrap().contains("rank 1") {
            std::process::exit(3);
        }
        say(Launcher::new(3).processes(|_| Ok(())).unwrap_err());
    });
    assert_says(launcher.line(), &["rank 1 failed", "before it joined", "status: 3"]);
}
