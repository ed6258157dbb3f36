//! Messages are written as `x1[` (begin), `x2`, `x3]` (end) and `w1!` (discrete), with `<y1,z2` for a history.

use std::collections::HashMap;

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

use super::*;

type Message = (Id, Kind, Vec<Id>);

fn id(text: &str) -> Id {
    Id { source: text[..1].into(), seq: text[1..].parse().unwrap() }
}

fn messages(text: &str) -> Vec<Message> {
    let message = |word: &str| {
        let (name, history) = word.split_once('<').unwrap_or((word, ""));
        let kind = match name.chars().last().unwrap() {
            '[' => Kind::Begin,
            ']' => Kind::End,
            '!' => Kind::Discrete,
            _ => Kind::Data,
        };
        let history = history.split_terminator(',').map(id).collect();
        (id(name.trim_end_matches(['[', ']', '!'])), kind, history)
    };
    text.split_whitespace().map(message).collect()
}

fn offer(aligner: &mut Aligner, messages: &[Message], now: Time) -> Vec<Output> {
    let mut out = Vec::new();
    for (id, kind, history) in messages {
        aligner.offer(id, *kind, history, now, &mut out);
    }
    out
}

/// `|` closes a slot, `<` starts what a message follows, and `?` what it did not get.
fn show(out: &[Output]) -> String {
    let name = |id: &Id| format!("{}{}", id.source, id.seq);
    let list = |mark: &str, ids: &[Id]| match ids {
        [] => String::new(),
        _ => format!("{mark}{}", Vec::from_iter(ids.iter().map(name)).join(",")),
    };
    let words = out.iter().map(|output| match output {
        Output::Delivered(it) => name(&it.id) + &list("<", &it.follows) + &list("?", &it.unmet),
        Output::Closed(_) => "|".into(),
        Output::Gap { from, to } => format!("({}-{to})", name(from)),
    });
    Vec::from_iter(words).join(" ")
}

fn delivered(out: &[Output]) -> impl Iterator<Item = &Delivered> {
    out.iter().filter_map(|it| if let Output::Delivered(it) = it { Some(it) } else { None })
}

fn relayed(input: &[Message], out: &[Output]) -> Vec<Message> {
    let relay = |it: &Delivered| {
        let (id, kind, sent_with) = input.iter().find(|message| message.0 == it.id).unwrap();
        (id.clone(), *kind, it.history(sent_with))
    };
    delivered(out).map(relay).collect()
}

/// Aligns `first`, relays it, and aligns it again with a source `z` whose messages come where `order` says.
fn two_hops(first: &str, order: &str) -> (String, String) {
    let first = messages(first);
    let out = offer(&mut Aligner::default(), &first, 0);
    let relayed = relayed(&first, &out);
    let pick =
        |message: Message| relayed.iter().find(|it| it.0 == message.0).cloned().unwrap_or(message);
    let second = Vec::from_iter(messages(order).into_iter().map(pick));
    (show(&out), show(&offer(&mut Aligner::default(), &second, 0)))
}

#[test]
fn figures_5_8_and_5_9() {
    let (first, second) = two_hops(
        "x1[ x2 x3 y1[ x4 y2 y3 x5 y4 y5 y6 x6] y7 y8 y9]",
        "z1[ z2 x1 z3 x2 z4 x3 z5 y1 x4 z6 y2 y3 x5 y4 z7 y5 y6 x6 y7 z8 y8 z9 y9 z10 z11]",
    );
    assert_eq!(first, "x1 x2 x3 | y1<x3 x4<x3 y2 y3 x5 y4 y5 y6 x6 | y7<x6,y6 y8 y9 |");
    assert_eq!(
        second,
        "z1 z2 | x1<z2 z3<z2 x2 z4 x3 z5 | y1<x3,z5 x4<x3,z5 z6<x3,z5 y2 y3 x5 y4 z7 y5 y6 x6 | \
         y7<x6,y6,z7 z8<x6,y6,z7 y8 z9 y9 | z10<y9,z9 z11 |"
    );
}

#[test]
fn figures_5_10_and_5_11() {
    let (first, second) = two_hops(
        "x1[ x2 w1! x3 x4 x5 x6]",
        "z1[ z2 z3 z4 x1 z5 x2 w1 x3 z6 x4 z7 x5 z8 z9 x6 z10 z11]",
    );
    assert_eq!(first, "x1 x2 | w1<x2 | x3<w1 x4 x5 x6 |");
    assert_eq!(
        second,
        "z1 z2 z3 z4 | x1<z4 z5<z4 x2 | w1<x2,z5 | x3<w1 z6<w1 x4 z7 x5 z8 z9 x6 | z10<x6,z9 z11 |"
    );
}

#[test]
fn cuts_close_together_are_all_kept() {
    let out = offer(&mut Aligner::default(), &messages("x1[ y1[ w1! w2! x2] y2] z1["), 0);
    assert_eq!(show(&out), "x1 | y1<x1 | w1<y1 | w2<w1 | x2<w2 | y2<x2 | z1<y2");
}

#[test]
fn what_never_comes_is_reported_and_passed() {
    for (posted, at_once, at_last) in [
        ("x1 x4 x5 x7", "x1", "(x2-3) x4 x5 (x6-6) x7"),
        ("x1<y9 x2 y1", "y1", "x1?y9 x2"),
        ("x1<y2 y2", "", "(y1-1) y2 x1"),
        ("x1<y1 y1<x1", "", "y1?x1 x1"),
        ("x1<y1,z1 y1<q1", "", "y1?q1 x1?z1"),
        ("x1<x1", "", "x1?x1"),
    ] {
        let (mut aligner, mut out) = (Aligner::default(), Vec::new());
        assert_eq!(show(&offer(&mut aligner, &messages(posted), 5)), at_once);
        aligner.give_up(4, &mut out);
        assert_eq!((out.len(), aligner.waiting_since()), (0, Some(5)));
        aligner.give_up(5, &mut out);
        assert_eq!((show(&out).as_str(), aligner.backlog()), (at_last, 0), "{posted}");
    }
}

#[test]
fn a_late_message_is_told_from_a_repeated_one() {
    let (mut aligner, mut out) = (Aligner::default(), Vec::new());
    offer(&mut aligner, &messages("x1 x3<y7"), 0);
    offer(&mut aligner, &messages("x9"), 1);
    aligner.give_up(0, &mut out);
    let receipts = ["x1", "x2", "x3", "x9", "x4", "y1"]
        .map(|text| aligner.offer(&id(text), Kind::Data, &[], 2, &mut out));
    use Receipt::{Accepted, Late, Repeated};
    assert_eq!(receipts, [Repeated, Late, Repeated, Repeated, Accepted, Accepted]);
}

/// Two sources' messages, some of which name one that was made earlier.
fn local(random: &mut StdRng, names: [&str; 2]) -> Vec<Message> {
    let mut all: Vec<Message> = Vec::new();
    for _ in 0..random.gen_range(1..30) {
        let source = names.choose(random).unwrap().to_string();
        let seq = all.iter().filter(|it| it.0.source == source).count() as i64 + 1;
        let kinds = [Kind::Begin, Kind::End, Kind::Discrete, Kind::Data, Kind::Data, Kind::Data];
        let cause = all.choose(random).map(|it| it.0.clone()).filter(|_| random.gen_bool(0.2));
        all.push((Id { source, seq }, *kinds.choose(random).unwrap(), Vec::from_iter(cause)));
    }
    all
}

#[test]
fn three_hops_of_shuffled_and_repeated_messages_give_disjoint_slots_in_causal_order() {
    for seed in 0..300 {
        let random = &mut StdRng::seed_from_u64(seed);
        let (mut input, mut earlier) = (Vec::new(), Vec::<HashMap<Id, i64>>::new());
        for names in [["a", "b"], ["c", "d"], ["e", "f"]] {
            input.extend(local(random, names));
            let mut wire = [input.clone(), input.clone()].concat();
            wire.truncate(input.len() + random.gen_range(0..input.len()));
            wire.shuffle(random);
            let (mut aligner, mut out) = (Aligner::default(), Vec::new());
            for part in wire.chunks(random.gen_range(1..20)) {
                out.extend(offer(&mut aligner, part, 0));
                aligner = serde_json::from_str(&serde_json::to_string(&aligner).unwrap()).unwrap();
            }
            assert_eq!(out, offer(&mut Aligner::default(), &wire, 0), "seed {seed}");

            let order = Vec::from_iter(delivered(&out));
            let place = |id: &Id| order.iter().position(|it| it.id == *id).unwrap();
            assert_eq!((order.len(), aligner.waiting()), (input.len(), 0), "seed {seed}");
            for (id, kind, history) in &input {
                let before = (id.seq > 1).then(|| Id { seq: id.seq - 1, ..id.clone() });
                assert!(history.iter().chain(&before).all(|cause| place(cause) < place(id)));
                let at = place(id);
                let opens = at == 0 || order[at - 1].slot < order[at].slot;
                let closes = order.get(at + 1).is_none_or(|next| next.slot > order[at].slot);
                assert!(opens || matches!(kind, Kind::Data | Kind::End), "seed {seed}");
                assert!(closes || matches!(kind, Kind::Data | Kind::Begin), "seed {seed}");
            }
            assert!(order.windows(2).all(|two| (0..=1).contains(&(two[1].slot - two[0].slot))));
            for slots in &earlier {
                let upstream = order.iter().filter_map(|it| slots.get(&it.id));
                assert!(
                    upstream.is_sorted(),
                    "seed {seed}: an earlier hop's slots are out of order"
                );
            }
            earlier.push(order.iter().map(|it| (it.id.clone(), it.slot)).collect());
            input = relayed(&input, &out);
        }
    }
}

#[test]
fn no_loss_or_wrong_history_stalls_a_stream_or_its_parent() {
    for seed in 0..300 {
        let random = &mut StdRng::seed_from_u64(seed);
        let mut input = local(random, ["a", "b"]);
        let ids = Vec::from_iter(input.iter().map(|it| it.0.clone()));
        for message in &mut input {
            message.2.extend(ids.choose(random).filter(|_| random.gen_bool(0.2)).cloned());
        }
        input.retain(|_| random.gen_bool(0.8));
        for hop in 0..2 {
            input.shuffle(random);
            let mut aligner = Aligner::default();
            let mut out = offer(&mut aligner, &input, 0);
            aligner.give_up(0, &mut out);
            assert_eq!(delivered(&out).count(), input.len(), "seed {seed}");
            let is_circular =
                |it: &Delivered| it.unmet.iter().any(|id| input.iter().any(|m| m.0 == *id));
            assert!(hop == 0 || !delivered(&out).any(is_circular), "seed {seed}");
            input = relayed(&input, &out);
        }
    }
}

#[test]
fn only_a_silent_source_with_nothing_waiting_is_forgotten() {
    let mut aligner = Aligner::default();
    offer(&mut aligner, &messages("x1 y2"), 1);
    offer(&mut aligner, &messages("z1"), 2);
    aligner.forget(1);
    assert_eq!(aligner.sources(), 2);
    assert_eq!(show(&offer(&mut aligner, &messages("y1 z1 z2"), 3)), "y1 y2 z2");
}
