//! Lists and the four channels.

use nearwire_dataflow::{Broadcast, Combined, List, Max, Min, Object, Push};

use crate::*;

/// The keys 0 to 99 with their owners, each with its key as its value.
fn hundred(job: &mut Job) -> Result<List<u64, u64>> {
    let mut list = job.list();
    (0..100)
        .filter(|key| *key as usize % job.size() == job.rank())
        .try_for_each(|key| list.add(&key, key))?;
    list.globalise();
    job.step().map(|()| list)
}

#[test]
fn collectives_give_all_the_same_in_the_order_of_ranks() {
    at_each_size(|job| {
        let (rank, size) = (job.rank(), job.size());
        job.barrier()?;
        assert_eq!(job.all_reduce(rank + 1, Sum)?, size * (size + 1) / 2);
        assert_eq!((job.all_reduce(rank, Min)?, job.all_reduce(rank, Max)?), (0, size - 1));
        let joined = job.all_reduce(rank.to_string(), |a: &mut String, b: String| *a += &b)?;
        assert_eq!(joined, "0123456"[..size]);
        assert_eq!(job.all_gather([rank])?, Vec::from_iter(0..size));
        assert_eq!(job.gather(vec![(); 40_000])?.len(), if rank == 0 { 40_000 * size } else { 0 });
        Ok(())
    });
}

#[test]
fn objects_are_added_found_removed_and_globalised() {
    at_each_size(|job| {
        let mut list = hundred(job)?;
        assert_eq!(job.all_reduce(list.len(), Sum)?, 100);
        for key in 0..100 {
            let is_own = list.owner(&key) == job.rank();
            assert_eq!(list.find(&key).map(|value| *value), is_own.then_some(key));
            if is_own {
                assert!(matches!(list.add(&key, 0), Err(Error::DuplicateKey { .. })));
                *list.find_mut(&key).unwrap() += 1000;
            }
            if key < 50 {
                assert_eq!(list.remove(&key), is_own.then_some(key + 1000));
            }
        }
        list.execute(|object| _ = (*object.key() < 90).then(|| Object::remove(object)))?;
        job.step()?;
        let mut sum = 0;
        list.execute(|object| sum += *object)?;
        assert_eq!(job.all_reduce(sum, Sum)?, (1090..1100).sum());
        assert!((90..100).all(|key| list.find(&key).is_some() == (list.owner(&key) == job.rank())));
        Ok(())
    });
}

#[test]
fn objects_with_one_key_are_merged_or_refused() {
    let program = |job: &mut Job, mut list: List<str, usize>| {
        list.add("it\n", 1)?;
        list.globalise();
        job.step()?;
        job.all_reduce(list.find("it\n").map_or(0, |value| *value), Sum)
    };
    let merged = on_threads(3, |job| {
        let list = job.list().merging(Sum);
        program(job, list)
    });
    assert_eq!(merged.unwrap(), [3; 3]);
    let refused = on_threads(3, |job| {
        let list = job.list();
        program(job, list)
    });
    assert_says(refused.unwrap_err(), &["two objects with the key \"it\\n\""]);
}

#[test]
fn pushes_are_read_in_the_next_step_only_and_in_order() {
    at_each_size(|job| {
        let (mut list, rank, size) = (hundred(job)?, job.rank(), job.size());
        let (all, least) = (job.push(&list), job.combined(&list, Min));
        for (number, key) in (0..3).flat_map(|number| (0..50).map(move |key| (number, key))) {
            all.send(&key, &(rank, format!("{number}")));
            least.send(&key, 10 + rank as u64 + number + key);
        }
        job.barrier()?;
        list.execute(|object| {
            assert!(all.get(&object).is_empty() && least.get(&object).is_none())
        })?;
        job.step()?;
        job.barrier()?;
        let expected = (0..size).flat_map(|rank| (0..3).map(move |it| (rank, it.to_string())));
        let expected: Vec<_> = expected.collect();
        list.execute(|object| {
            let was_sent = *object < 50;
            assert_eq!(*all.get(&object), *if was_sent { &expected[..] } else { &[] });
            assert_eq!(least.get(&object), was_sent.then_some(10 + *object));
        })?;
        job.step()?;
        list.execute(|object| assert!(all.get(&object).is_empty() && least.get(&object).is_none()))
    });
}

#[test]
fn a_message_to_a_missing_key_creates_is_counted_or_fails() {
    at_each_size(|job| {
        let creating = job.list::<(u8, String), String>().creating(|key| key.1.clone());
        let dropping = job.list::<[u8], ()>().dropping();
        job.push(&creating).send(&(1, "new".into()), &());
        job.push(&dropping).send(b"none", &());
        job.step()?;
        let found = creating.find(&(1, "new".into())).map(|value| value.clone());
        assert_eq!(job.all_gather(found)?, ["new"]);
        assert_eq!(job.all_reduce(dropping.dropped(), Sum)?, job.size() as u64);
        Ok(())
    });
    let failed = on_threads(2, |job| {
        let list = job.list::<u64, ()>();
        job.combined(&list, Sum).send(&77, 1);
        job.step()
    });
    assert_says(failed.unwrap_err(), &["the key 77 found no object"]);
}

#[test]
fn a_sender_combines_before_anything_travels() {
    #[derive(Clone, serde::Deserialize)]
    struct Counted(u64);
    thread_local!(static WRITTEN: std::cell::Cell<u32> = const { std::cell::Cell::new(0) });
    impl serde::Serialize for Counted {
        fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            WRITTEN.set(WRITTEN.get() + 1);
            self.0.serialize(serializer)
        }
    }
    at_each_size(|job| {
        let mut list = job.list::<str, ()>().creating(|_| ());
        let sums = job.combined(&list, |a: &mut Counted, b: Counted| a.0 += b.0);
        (0..10_000).for_each(|_| sums.send("hot", Counted(1)));
        job.step()?;
        assert_eq!(WRITTEN.get(), 1);
        list.execute(|object| assert_eq!(sums.get(&object).unwrap().0, 10_000 * job.size() as u64))
    });
}

#[test]
fn pushes_follow_objects_that_keep_migrating_between_ranks_and_lists() {
    at_each_size(|job| {
        let (rank, size) = (job.rank(), job.size());
        let mut lists = [hundred(job)?.dropping(), job.list().dropping()];
        let moves = lists.each_ref().map(|list| job.migrate(list));
        let pushes = lists.each_ref().map(|list| job.push::<_, usize>(list));
        let sums = lists.each_ref().map(|list| job.combined(list, Sum));
        // The list and the rank of a key after a step.
        let place = |key: u64, step: u64| {
            let mut random = fastrand::Rng::with_seed(key * 100 + step);
            (random.usize(..2), random.usize(..size))
        };
        for step in 0..20 {
            for list in &mut lists {
                list.execute(|object| {
                    let (list, rank) = place(*object, step);
                    moves[list].send(object, rank);
                })?;
            }
            for (key, list) in (0..100).flat_map(|key| [(key, 0), (key, 1)]) {
                pushes[list].send(&key, &rank);
                sums[list].send(&key, 1);
            }
            job.step()?;
            for (index, list) in lists.iter_mut().enumerate() {
                list.execute(|object| {
                    assert_eq!(place(*object.key(), step), (index, rank));
                    assert_eq!(*pushes[index].get(&object), Vec::from_iter(0..size));
                    assert_eq!(sums[index].get(&object), Some(size));
                })?;
            }
            assert_eq!(job.all_reduce(lists[0].len() + lists[1].len(), Sum)?, 100);
        }
        let dropped = job.all_reduce(lists[0].dropped() + lists[1].dropped(), Sum)?;
        assert_eq!(dropped, 20 * 100 * 2 * size as u64);

        lists[0].globalise();
        job.step()?;
        let owners: Vec<_> = (0..100).map(|key| lists[0].owner(&key)).collect();
        lists[0].execute(|object| assert_eq!(owners[*object as usize], rank))
    });
}

#[test]
fn the_key_of_a_migrated_object_is_taken_until_that_is_removed() {
    on_threads(2, |job| {
        let mut list = job.list::<u64, u64>().creating(|_| 2);
        let (moves, pushes, is_owner) =
            (job.migrate(&list), job.push(&list), list.owner(&7) == job.rank());
        if is_owner {
            moves.send_new(&7, &1, 1 - job.rank());
        }
        job.step()?;
        match is_owner {
            true => assert!(matches!(list.add(&7, 0), Err(Error::DuplicateKey { .. }))),
            false => assert_eq!(list.remove(&7), Some(1)),
        }
        pushes.send(&7, &());
        job.step()?;
        assert_eq!(list.find(&7).map(|value| *value), is_owner.then_some(2));
        Ok(())
    })
    .unwrap();
}

#[test]
fn a_broadcast_reaches_every_rank_and_stays_until_it_is_replaced() {
    at_each_size(|job| {
        let pairs = job.broadcast::<str, usize>();
        pairs.send(&format!("rank {}", job.rank()), &job.rank());
        pairs.send("all", &job.rank());
        assert!(pairs.is_empty());
        job.step()?;
        pairs.send("rank 0", &9);
        assert_eq!(
            (*pairs.get("all").unwrap(), *pairs.get("rank 0").unwrap()),
            (job.size() - 1, 0)
        );
        job.step()?;
        let mut sum = 0;
        pairs.for_each(|key, value| sum += if key == "all" { 0 } else { *value });
        assert_eq!((pairs.len(), sum), (job.size() + 1, 9 + (0..job.size()).sum::<usize>()));
        pairs.clear();
        assert!(pairs.get("all").is_none());
        Ok(())
    });
}

#[test]
fn channels_are_fetched_and_dropped_by_name() {
    at_each_size(|job| {
        let mut list = hundred(job)?;
        let sums: Combined<u64, u32, Sum> = job.combined(&list, Sum);
        job.name_channel("sums", &sums)?;
        assert_says(job.name_channel("sums", &sums).unwrap_err(), &["\"sums\" already"]);
        drop(sums);
        job.step()?;
        job.channel::<Combined<u64, u32, Sum>>("sums")?.send(&5, 2);
        job.step()?;
        let (sums, size) = (job.channel::<Combined<u64, u32, Sum>>("sums")?, job.size() as u32);
        list.execute(|object| assert_eq!(sums.get(&object), (*object == 5).then_some(2 * size)))?;

        let wrong = job.channel::<Push<u64, u32>>("sums").unwrap_err();
        assert_says(wrong, &["\"sums\"", "Combined<u64, u32", "Push<u64, u32>"]);
        job.drop_channel("sums")?;
        assert!(matches!(job.channel::<Broadcast<u64, u32>>("sums"), Err(Error::NoChannel { .. })));
        assert_says(job.drop_channel("sums").unwrap_err(), &["no channel \"sums\""]);
        Ok(())
    });
}

#[test]
fn all_may_send_far_more_than_their_rings_hold_to_each_other_at_once() {
    on_threads(3, |job| {
        let mut list = job.list::<u32, ()>().creating(|_| ());
        let texts = job.push(&list);
        let text = |key: u32| key.to_string().repeat(if key < 3 { 3 << 20 } else { 2000 });
        (0..3000).for_each(|key| texts.send(&key, &text(key)));
        job.step()?;
        assert_eq!(job.all_reduce(list.len(), Sum)?, 3000);
        list.execute(|object| assert!(*texts.get(&object) == [0; 3].map(|_| text(*object.key()))))
    })
    .unwrap();
}

#[test]
fn misuse_fails_the_job_and_says_what_it_was() {
    let says = |parts, program: fn(&mut Job, List<u64, u64>) -> Result<()>| {
        let outcome = on_threads(2, |job| hundred(job).and_then(|list| program(job, list)));
        assert_says(outcome.unwrap_err(), parts);
    };
    says(&["rank 2 of a job of 2"], |job, mut list| {
        let moves = job.migrate(&list);
        list.execute(|object| moves.send(object, 2))
    });
    says(&["inside `execute`"], |job, mut list| list.try_execute(|_| job.step()));
    says(&["panicked", "another list"], |job, mut list| {
        let other = job.list::<u64, ()>();
        let pushes = job.push::<_, u8>(&other);
        list.execute(|object| drop(pushes.get(&object)))
    });
    says(&["two objects with the key 5"], |job, list| {
        job.migrate(&list).send_new(&5, &0, 1 - list.owner(&5));
        job.step()
    });
    says(&["cannot pass", "Either"], |job, _| {
        #[derive(serde::Deserialize, serde::Serialize)]
        #[serde(untagged)]
        enum Either {
            Number(u8),
        }
        job.all_gather([Either::Number(1)]).map(drop)
    });
}

#[test]
fn what_is_sent_while_an_object_is_created_goes_with_the_next_step() {
    at_each_size(|job| {
        let mut list = job.list::<u64, ()>();
        let pushes = job.push::<_, u64>(&list);
        let own = pushes.clone();
        list = list.creating(move |key| own.send(key, &2));
        pushes.send(&7, &1);
        for expected in [vec![1; job.size()], vec![2]] {
            job.step()?;
            list.execute(|object| assert_eq!(*pushes.get(&object), expected))?;
        }
        Ok(())
    });
}
