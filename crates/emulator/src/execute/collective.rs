//! Shuffles, votes and `__syncwarp`. A lane goes on once every living lane in its member mask has come to one.

use super::warp::{Path, State, Warp};
use crate::lanes::{self, LANES, Lane};
use crate::routine::{Action, Exchange};

impl Warp<'_> {
    pub(super) fn complete_collectives(&mut self) {
        let (mut waiting, mut members, mut values) = (0, [0; LANES], [0; LANES]);
        for path in self
            .paths
            .iter()
            .filter(|path| path.state == State::AtCollective)
        {
            let (Action::Collective(collective), registers) = (
                &path.operation().action,
                self.storage.registers(&path.frame),
            ) else {
                continue;
            };
            waiting |= path.lanes;
            for lane in lanes::each(path.lanes) {
                members[lane] =
                    registers.get(collective.members, lane) as u32 & self.alive | 1 << lane;
                values[lane] = registers.get(collective.operands[0], lane);
            }
        }
        // A lane that waits at an earlier collective, with other members, has not come to this one yet.
        let is_agreed =
            |lane: usize| lanes::each(members[lane]).all(|other| members[other] & 1 << lane != 0);
        let is_uniform = lanes::each(waiting).all(|lane| members[lane] == waiting);
        let ready = lanes::each(waiting)
            .filter(|&lane| is_uniform || members[lane] & !waiting == 0 && is_agreed(lane));
        let ready = ready.fold(0, |mask, lane| mask | 1 << lane);
        let votes =
            lanes::each(waiting).fold(0, |mask, lane| mask | u32::from(values[lane] != 0) << lane);

        let mut released = Vec::new();
        for path in self.paths.iter_mut().filter(|path| path.lanes & ready != 0) {
            let Action::Collective(collective) = &path.operation().action else {
                continue;
            };
            let mut registers = self.storage.registers(&path.frame);
            for lane in lanes::each(path.lanes & ready) {
                let [_, distance, bounds] = collective
                    .operands
                    .map(|slot| registers.get(slot, lane) as i32);
                let (group, yes) = (members[lane], votes & members[lane]);
                let equal = || {
                    lanes::each(group)
                        .filter(|&other| values[other] == values[lane])
                        .fold(0, |mask, other| mask | 1u32 << other)
                };
                let (value, flag) = match collective.exchange {
                    Exchange::Nothing => break,
                    Exchange::All => ((yes == group).bits(), false),
                    Exchange::Any => ((yes != 0).bits(), false),
                    Exchange::Uniform => ((yes == group || yes == 0).bits(), false),
                    Exchange::Ballot => (yes.into(), false),
                    Exchange::MatchAny => (equal().into(), false),
                    Exchange::MatchAll => {
                        if equal() == group {
                            (group.into(), true)
                        } else {
                            (0, false)
                        }
                    }
                    Exchange::Reduce(combine) => (
                        lanes::each(group)
                            .map(|it| values[it] as u32)
                            .reduce(combine)
                            .unwrap_or(0)
                            .into(),
                        false,
                    ),
                    shuffle => {
                        let source = shuffle_source(shuffle, lane as i32, distance & 31, bounds);
                        (values[source.unwrap_or(lane)], source.is_some())
                    }
                };
                registers.set(collective.results[1], lane, flag.bits());
                registers.set(collective.results[0], lane, value);
            }
            released.push(Path {
                lanes: path.lanes & ready,
                pc: path.pc + 1,
                frame: path.frame.clone(),
                state: State::Ready,
            });
            path.lanes &= !ready;
        }
        self.paths.retain(|path| path.lanes != 0);
        self.paths.extend(released);
    }
}

/// `bounds` holds the limit of a segment's lanes, and above it a mask of the bits that name the segment.
fn shuffle_source(exchange: Exchange, lane: i32, distance: i32, bounds: i32) -> Option<usize> {
    let segment = bounds >> 8 & 31;
    let limit = lane & segment | bounds & 31 & !segment;
    let source = match exchange {
        Exchange::Up => {
            return Some(lane - distance)
                .filter(|&source| source >= limit)
                .map(|source| source as usize);
        }
        Exchange::Down => lane + distance,
        Exchange::Butterfly => lane ^ distance,
        _ => lane & segment | distance & !segment,
    };
    (source <= limit).then_some(source as usize)
}
