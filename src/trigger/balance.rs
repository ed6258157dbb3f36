//! Decides which agent should run which shard.
//!
//! Every agent works this out from the same tables and acts only on its own part. They need not
//! agree: leases alone decide who may commit.

use crate::store::shards::Standing;

/// What an agent should do about its leases.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Moves {
    pub take: Vec<i32>,
    pub give_up: Vec<i32>,
}

#[derive(Clone, Copy, Default)]
struct Load {
    /// Rules in shards of their own, and in shared ones. The two are evened out apart.
    rules: [i64; 2],
    shards: i64,
}

impl Load {
    fn against(self, shard: &Standing) -> (i64, i64) {
        (self.rules[usize::from(shard.is_shared)], self.shards)
    }

    fn with(mut self, shard: &Standing, sign: i64) -> Load {
        self.rules[usize::from(shard.is_shared)] += sign * shard.rules;
        self.shards += sign;
        self
    }
}

/// `agents` are those that offer to run shards, in the same order for all.
pub(super) fn plan(me: &str, agents: &[String], shards: &[Standing]) -> Moves {
    let index = |name: &str| agents.iter().position(|agent| agent == name);
    let lightest =
        |loads: &[Load], shard| (0..loads.len()).min_by_key(|n| loads[*n].against(shard));
    let mut shards: Vec<_> = shards.iter().collect();
    shards.sort_by_key(|shard| (-shard.rules, shard.id));
    let held = shards.iter().filter_map(|shard| Some((*shard, index(shard.holder.as_ref()?)?)));

    let (mut loads, mut moves) = (vec![Load::default(); agents.len()], Moves::default());
    for (shard, holder) in held.clone() {
        loads[holder] = loads[holder].with(shard, 1);
    }
    for shard in shards.iter().filter(|shard| shard.holder.is_none()) {
        let Some(taker) = lightest(&loads, shard) else { break };
        loads[taker] = loads[taker].with(shard, 1);
        moves.take.extend((agents[taker] == me).then_some(shard.id));
    }
    // A shard moves only if that makes the loads strictly more even, so moving comes to an end.
    for (shard, holder) in held {
        let Some(taker) = lightest(&loads, shard) else { break };
        let relieved = loads[holder].with(shard, -1);
        if loads[taker].against(shard) < relieved.against(shard) {
            (loads[holder], loads[taker]) = (relieved, loads[taker].with(shard, 1));
            moves.give_up.extend((agents[holder] == me).then_some(shard.id));
        }
    }
    moves
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn from_any_start_the_shards_come_to_rest_evenly_spread() {
        let mut random = StdRng::seed_from_u64(7);
        for _ in 0..500 {
            let agents: Vec<_> =
                (0..random.gen_range(1..5)).map(|n| format!("agent {n}")).collect();
            let mut shards = Vec::new();
            for id in 0..random.gen_range(0..14) {
                let is_shared = random.gen_bool(0.3);
                let rules = if is_shared { random.gen_range(1..50) } else { 1 };
                let holder = agents.get(random.gen_range(0..3)).cloned();
                shards.push(Standing { id, is_shared, holder, rules, rule: None });
            }
            for turn in 0.. {
                assert!(turn < 1000, "the shards keep moving");
                if agents.iter().all(|me| plan(me, &agents, &shards) == Moves::default()) {
                    break;
                }
                let me = agents.choose(&mut random).unwrap();
                let Moves { take, give_up } = plan(me, &agents, &shards);
                take.iter().for_each(|id| shards[*id as usize].holder = Some(me.clone()));
                give_up.iter().for_each(|id| shards[*id as usize].holder = None);
            }
            let load = |agent: &String, is_shared| -> i64 {
                let held = shards.iter().filter(|shard| shard.holder.as_ref() == Some(agent));
                held.filter(|shard| shard.is_shared == is_shared).map(|shard| shard.rules).sum()
            };
            for shard in &shards {
                let holders = load(shard.holder.as_ref().unwrap(), shard.is_shared);
                assert!(
                    agents
                        .iter()
                        .all(|other| holders - load(other, shard.is_shared) <= shard.rules)
                );
            }
            let is_idle = |agent| load(agent, true) + load(agent, false) == 0;
            assert!(shards.len() < agents.len() || !agents.iter().any(is_idle));
        }
    }
}
