//! A seeded sensor network in which every node aligns and relays, and the errors of its times.
//!
//! Only the measuring reads the simulation's clock. The nodes know histories, hops and places.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use watchword_engine::align::{Aligner, Id, Kind, Output};
use watchword_tah::Closeness;

const NODES: usize = 50;
const DEPTH: usize = 9;
const SECONDS: f64 = 3600.0;
const STREAMS_AN_HOUR: f64 = 110.0;

struct Node {
    parent: usize,
    depth: usize,
    place: [f64; 2],
    aligner: Aligner,
    waiting: HashMap<Id, Message>,
    /// When it took its last sample, while it is sending.
    sampled: Option<f64>,
}

#[derive(Clone)]
struct Message {
    id: Id,
    kind: Kind,
    history: Vec<Id>,
    origin: usize,
    hops: usize,
    sampled: f64,
    sent: f64,
    arrived: f64,
}

#[derive(Default)]
struct Mean(f64, f64);

impl Mean {
    fn add(&mut self, seconds: f64) {
        *self = Mean(self.0 + seconds.abs(), self.1 + 1.0);
    }
}

#[derive(Default)]
struct Errors {
    link: Mean,
    hop: Mean,
    neighbour: Mean,
    any: Mean,
    closeness: Mean,
    arrival: Mean,
}

fn main() {
    println!("Means, in seconds");
    println!(
        "| Sampling | Link delay | With waiting | Synchronisation, one hop | Any hops | Closeness | Arrival alone |"
    );
    println!("|---|---|---|---|---|---|---|");
    for period in [25, 75, 200, 400, 600, 830, 1000] {
        let Errors { link, hop, neighbour, any, closeness, arrival } =
            simulate(f64::from(period) / 1000.0);
        let means = [link, hop, neighbour, any, closeness, arrival];
        let cells = means.map(|Mean(sum, count)| format!("{:.2}", sum / count));
        println!("| {period} ms | {} |", cells.join(" | "));
    }
}

/// Node 0 is the sink. Each other lies 10 to 15 metres outward of its parent.
fn network(rng: &mut StdRng) -> Vec<Node> {
    let node = |parent, depth, place| Node {
        parent,
        depth,
        place,
        aligner: Aligner::default(),
        waiting: HashMap::new(),
        sampled: None,
    };
    let mut nodes = vec![node(0, 0, [0.0, 0.0])];
    for index in 0..NODES - 1 {
        let depth = index % DEPTH + 1;
        let above = Vec::from_iter((0..nodes.len()).filter(|n| nodes[*n].depth == depth - 1));
        let parent = above[rng.gen_range(0..above.len())];
        let (length, angle) = (rng.gen_range(10.0..15.0), rng.gen_range(0.0..90_f64).to_radians());
        let [x, y] = nodes[parent].place;
        nodes.push(node(parent, depth, [x + length * angle.cos(), y + length * angle.sin()]));
    }
    nodes
}

/// Runs of 9 to 100 samples, with pauses between.
fn samples(origin: usize, period: f64, rng: &mut StdRng) -> Vec<Message> {
    let pause = (SECONDS / STREAMS_AN_HOUR - 54.5 * period).max(period);
    let (mut messages, mut now) = (Vec::new(), 0.0);
    while now < SECONDS {
        now += rng.gen_range(0.0..2.0 * pause);
        let length = rng.gen_range(9..=100);
        for index in 1..=length {
            let kind = match index {
                1 => Kind::Begin,
                _ if index == length => Kind::End,
                _ => Kind::Data,
            };
            let id = Id { source: origin.to_string(), seq: messages.len() as i64 + 1 };
            let (history, sampled, sent, arrived) = (Vec::new(), now, now, now);
            messages.push(Message { id, kind, history, origin, hops: 0, sampled, sent, arrived });
            now += period;
        }
    }
    messages
}

/// Messages on their way to a node, by time of arrival.
#[derive(Default)]
struct Air {
    order: BinaryHeap<Reverse<(i64, usize)>>,
    messages: Vec<Option<(usize, Message)>>,
}

impl Air {
    fn send(&mut self, to: usize, message: Message) {
        self.order.push(Reverse(((message.arrived * 1e6) as i64, self.messages.len())));
        self.messages.push(Some((to, message)));
    }

    fn next(&mut self) -> Option<(usize, Message)> {
        self.messages[self.order.pop()?.0.1].take()
    }
}

fn simulate(period: f64) -> Errors {
    let mut rng = StdRng::seed_from_u64(1);
    let (mut nodes, mut air, mut errors) = (network(&mut rng), Air::default(), Errors::default());
    let distance = |node: &Node| node.place[0].hypot(node.place[1]);
    let distances = Vec::from_iter(nodes.iter().map(distance));
    let farthest = distances.iter().copied().fold(0.0, f64::max);
    let Some(scales) = Closeness::new([10.0, farthest], [1.0, DEPTH as f64], [0.3, 2.7]) else {
        return errors;
    };
    for origin in 1..NODES {
        samples(origin, period, &mut rng).into_iter().for_each(|sample| air.send(origin, sample));
    }
    let (made, mut reached) = (air.messages.len(), 0);
    while let Some((at, message)) = air.next() {
        let (node, now, mut output) = (&mut nodes[at], message.arrived, Vec::new());
        node.aligner.offer(&message.id, message.kind, &message.history, 0, &mut output);
        node.waiting.insert(message.id.clone(), message);
        for output in output {
            let Output::Delivered(delivered) = output else { continue };
            let Some(message) = node.waiting.remove(&delivered.id) else { continue };
            errors.measure(node, &message, now);
            if at == 0 {
                reached += 1;
                if message.kind == Kind::Begin {
                    let closeness = scales.of(distances[message.origin], message.hops as f64);
                    errors.closeness.add(message.arrived - closeness - message.sampled);
                    errors.arrival.add(message.arrived - message.sampled);
                }
                continue;
            }
            let (history, hops) = (delivered.history(&message.history), message.hops + 1);
            let arrived = now + rng.gen_range(0.2..0.4);
            air.send(node.parent, Message { history, hops, sent: now, arrived, ..message });
        }
    }
    assert_eq!(reached, made, "every message reaches the sink once");
    errors
}

impl Errors {
    /// The synchronisation error is how far a begin or an end lies from the sample of the
    /// receiver's own that it is aligned with.
    fn measure(&mut self, node: &mut Node, message: &Message, now: f64) {
        if message.hops == 0 {
            node.sampled = (message.kind != Kind::End).then_some(message.sampled);
            return;
        }
        self.link.add(message.arrived - message.sent);
        self.hop.add(now - message.sent);
        if let Some(sampled_here) = node.sampled.filter(|_| message.kind != Kind::Data) {
            self.any.add(message.sampled - sampled_here);
            if message.hops == 1 {
                self.neighbour.add(message.sampled - sampled_here);
            }
        }
    }
}
