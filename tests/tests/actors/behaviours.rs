//! The server, the state machine and the event manager.

use nearwire::actor::{EventManager, Machine, Request, Served, Server, StateMachine, Transition};

use crate::*;

struct Stack(Vec<u32>);

impl Server for Stack {
    type Call = ();
    type Reply = Option<u32>;
    type Cast = u32;

    fn call(&mut self, (): (), _: &mut Context<Served<Self>>) -> Outcome<Option<u32>> {
        Ok(self.0.pop())
    }

    fn cast(&mut self, value: u32, _: &mut Context<Served<Self>>) -> Outcome {
        self.0.push(value);
        Ok(())
    }
}

#[test]
fn a_server_in_another_process_takes_casts_and_answers_calls() {
    let stage = Stage::new();
    let _server = stage.spawn_ready(|| {
        let system = System::start().unwrap();
        system.actor().name("stack").spawn(Served(Stack(Vec::new()))).unwrap();
        park();
    });
    let (system, stack) = (system(&stage), Addr::<Request<Stack>>::named("stack"));
    (1..=2).for_each(|value| system.send(&stack, Request::Cast(value)).unwrap());
    assert_eq!([0; 3].map(|_| system.ask(&stack, (), LONG).unwrap()), [Some(2), Some(1), None]);
}

/// Opens on the right code, and locks again after a while.
struct Door(Sender<bool>);

impl StateMachine for Door {
    type State = bool;
    type Event = u32;

    fn enter(
        &mut self,
        &is_open: &bool,
        _: &mut Context<Machine<Self>>,
    ) -> Outcome<Option<Duration>> {
        self.0.send(is_open)?;
        Ok(is_open.then_some(SHORT))
    }

    fn event(
        &mut self,
        _: &bool,
        code: u32,
        _: &mut Context<Machine<Self>>,
    ) -> Outcome<Transition<bool>> {
        Ok(if code == 7 { Transition::To(true) } else { Transition::Stay })
    }

    fn timed_out(&mut self, _: &bool, _: &mut Context<Machine<Self>>) -> Outcome<Transition<bool>> {
        Ok(Transition::To(false))
    }
}

#[test]
fn a_states_timeout_runs_on_through_events_that_keep_the_state() {
    let stage = Stage::new();
    let (system, (report, states)) = (system(&stage), mpsc::channel());
    let door = system.spawn(Machine::new(Door(report), false)).unwrap();
    let start = Instant::now();
    [1, 7].into_iter().for_each(|code| system.send(&door, code).unwrap());
    assert_eq!([next(&states), next(&states)], [false, true]);
    eventually("it locks", || system.send(&door, 1).is_ok() && states.try_recv() == Ok(false));
    assert!(start.elapsed() >= SHORT);
}

#[test]
fn handlers_come_and_go_and_one_that_fails_is_removed_and_reported() {
    let stage = Stage::new();
    let (system, (report, failures), (see, seen)) =
        (system(&stage), mpsc::channel(), mpsc::channel());
    let observer = system.actor().spawn_fn(move |failure, _| Ok(report.send(failure)?)).unwrap();
    let manager = system.spawn(EventManager::<u32>::new().report_to(observer)).unwrap();
    let [steady, failing, panicking] = ["steady", "failing", "panicking"].map(|name| {
        let see = see.clone();
        let handler = move |&event: &u32| match (name, event) {
            ("failing", 2) => Err("two".into()),
            ("panicking", 1) => crash("one"),
            _ => Outcome::Ok(see.send((name, event))?),
        };
        system.add_handler(&manager, handler).unwrap()
    });
    (1..=3).for_each(|event| system.send(&manager, event).unwrap());
    system.remove_handler(&manager, steady).unwrap();
    system.call::<_, ()>(&manager, 4, LONG).unwrap();
    assert_eq!(
        Vec::from_iter(seen.try_iter()),
        [("steady", 1), ("failing", 1), ("steady", 2), ("steady", 3)]
    );
    assert_eq!(
        [next(&failures), next(&failures)],
        [(panicking, Reason::Panicked("one".into())), (failing, Reason::Failed("two".into()))]
    );
}
