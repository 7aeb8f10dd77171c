//! Shuffles, votes and `__syncwarp`. A lane goes on once every living lane in its member mask has
//! come to one.

use cuwhy_ptx::ir::ShuffleMode;

use super::frame::{LanePath, PathState, RowStack};
use super::misuse::WarpCall;
use super::running::RunningPath;
use crate::lanes::{LANES, LaneMask, LaneRow, RegisterRows, Slot, predicate_bits};
use crate::operation::{LaneExchange, WarpAction, WarpCollective};
use crate::os::Vectors;
use crate::watch::{Taint, WarpTaints};

/// What the lanes that wait at collectives have put in.
struct Contributions {
    waiting: LaneMask,
    /// Those whose value is not zero.
    voting_yes: LaneMask,
    members: [LaneMask; LANES],
    values: [u64; LANES],
    /// Those whose own mask does not name them.
    left_out: LaneMask,
    tainted: LaneMask,
    taints: [Taint; LANES],
}

fn awaited_collective<'a>(path: &LanePath<'a>) -> Option<&'a WarpCollective> {
    match &path.operation().action {
        WarpAction::Collective(collective) if path.state == PathState::AtCollective => {
            Some(collective)
        }
        _ => None,
    }
}

/// Gives their results to the lanes whose members have all come, and lets them go on.
pub(super) fn complete_collectives(
    paths: &mut Vec<LanePath>,
    (rows, taints): (&mut RowStack, &mut WarpTaints),
    alive: LaneMask,
    call: &mut WarpCall,
) {
    let contributions = Contributions::gather(paths, (rows, taints), alive);
    let ready = contributions.ready_lanes();
    if let Some(races) = &mut call.worker.races {
        let mut left = ready;
        while !left.is_empty() {
            let group = contributions.members[left.first()] & left;
            races.lanes_meet(call.block.number, call.warp, group, alive);
            left = left.without(group);
        }
    }
    let mut released = Vec::new();
    for path in paths.iter_mut() {
        let lanes = path.lanes & ready;
        if let Some(collective) = awaited_collective(path)
            && !lanes.is_empty()
        {
            let registers = &mut rows.of(&path.frame);
            let is_usual = ready == LaneMask::ALL
                && contributions.left_out.is_empty()
                && taints.is_empty()
                && contributions.members[lanes.first()] == LaneMask::ALL;
            if !is_usual {
                contributions.judge(path, lanes, (registers, taints), call);
            }
            contributions.answer(collective, lanes, registers);
            let mut going_on = path.split_off(lanes);
            going_on.release();
            released.push(going_on);
        }
    }
    paths.retain(|path| !path.lanes.is_empty());
    paths.extend(released);
}

impl Contributions {
    fn gather(
        paths: &[LanePath],
        (rows, taints): (&mut RowStack, &WarpTaints),
        alive: LaneMask,
    ) -> Self {
        let mut all = Self {
            waiting: LaneMask::NONE,
            voting_yes: LaneMask::NONE,
            members: [LaneMask::NONE; LANES],
            values: [0; LANES],
            left_out: LaneMask::NONE,
            tainted: LaneMask::NONE,
            taints: [Taint::NONE; LANES],
        };
        for path in paths {
            let Some(collective) = awaited_collective(path) else {
                continue;
            };
            let registers = rows.of(&path.frame);
            all.waiting = all.waiting | path.lanes;
            let value = path.frame.in_warp(collective.value);
            for lane in (taints.lanes(value) & path.lanes).iter() {
                all.tainted.insert(lane);
                all.taints[lane] = taints.get(value, lane);
            }
            for lane in path.lanes.iter() {
                let named = LaneMask::new(registers.get(collective.members, lane) as u32);
                all.members[lane] = named & alive;
                if !named.contains(lane) {
                    all.left_out.insert(lane);
                }
                all.members[lane].insert(lane);
                all.values[lane] = registers.get(collective.value, lane);
                if all.values[lane] != 0 {
                    all.voting_yes.insert(lane);
                }
            }
        }
        all
    }

    fn ready_lanes(&self) -> LaneMask {
        let waiting = self.waiting;
        if waiting.iter().all(|lane| self.members[lane] == waiting) {
            return waiting;
        }
        // A lane that waits at an earlier collective, with other members, has not come to this one.
        waiting.filter(|lane| {
            let has_come = |other: usize| self.members[other].contains(lane);
            // Nobody waits for a lane that is left out, and it waits for nobody.
            self.left_out.contains(lane) || self.members[lane].iter().all(has_come)
        })
    }

    /// Notes the misuses of a mask, and gives the results their taints.
    fn judge(
        &self,
        path: &LanePath,
        lanes: LaneMask,
        (registers, taints): (&RegisterRows, &mut WarpTaints),
        call: &mut WarpCall,
    ) {
        let Some(collective) = awaited_collective(path) else {
            return;
        };
        for lane in lanes.iter() {
            let named = LaneMask::new(registers.get(collective.members, lane) as u32);
            let members = self.members[lane];
            let steering = [collective.selector, collective.bounds]
                .map(|slot| taints.get(path.frame.in_warp(slot), lane));
            let mut taint = Taint::NONE;
            if self.left_out.contains(lane) {
                call.note_left_out(path, lane, named);
            } else if let Some(astray) = steering.iter().find(|taint| !taint.is_none()) {
                taint = Taint::whole(astray.state);
            } else if let LaneExchange::Shuffle(mode) = collective.exchange {
                let selector = registers.get(collective.selector, lane) as i32;
                let bounds = registers.get(collective.bounds, lane) as i32;
                let source = shuffle_source(mode, lane as i32, selector, bounds).unwrap_or(lane);
                taint = if (members | self.left_out).contains(source) {
                    self.taints[source]
                } else {
                    call.taint_from_absent(path, [lane, source], named)
                };
            } else if let spoilt = self.tainted & members
                && !spoilt.is_empty()
            {
                let unknown = spoilt.iter().find(|&other| self.taints[other].is_unknown());
                taint = Taint::whole(self.taints[unknown.unwrap_or(spoilt.first())].state);
                if collective.exchange == LaneExchange::Ballot {
                    taint.bits = spoilt.bits.into();
                }
            }
            // Whether a shuffle's source is in range does not depend on the values.
            let is_flag_sound = matches!(collective.exchange, LaneExchange::Shuffle(_))
                && steering == [Taint::NONE; 2];
            let of_flag = if is_flag_sound { Taint::NONE } else { taint };
            taints.set(
                path.frame.in_warp(collective.flag),
                LaneMask::only(lane),
                of_flag,
            );
            taints.set(
                path.frame.in_warp(collective.result),
                LaneMask::only(lane),
                taint,
            );
        }
    }

    fn answer(&self, collective: &WarpCollective, lanes: LaneMask, registers: &mut RegisterRows) {
        for lane in lanes.iter() {
            let members = self.members[lane];
            let yes = self.voting_yes & members;
            let (result, flag) = match collective.exchange {
                LaneExchange::Nothing => return,
                LaneExchange::Shuffle(mode) => {
                    let selector = registers.get(collective.selector, lane) as i32;
                    let bounds = registers.get(collective.bounds, lane) as i32;
                    match shuffle_source(mode, lane as i32, selector, bounds) {
                        Some(source) => (self.values[source], true),
                        None => (self.values[lane], false),
                    }
                }
                LaneExchange::All => (predicate_bits(yes == members), false),
                LaneExchange::Any => (predicate_bits(!yes.is_empty()), false),
                LaneExchange::Uniform => (predicate_bits(yes == members || yes.is_empty()), false),
                LaneExchange::Ballot => (yes.bits.into(), false),
                LaneExchange::MatchAny => (self.matching(lane).bits.into(), false),
                LaneExchange::MatchAll if self.matching(lane) == members => {
                    (members.bits.into(), true)
                }
                LaneExchange::MatchAll => (0, false),
                LaneExchange::Elect => (members.first() as u64, members.first() == lane),
                LaneExchange::Reduce(combiner) => {
                    let values = members.iter().map(|member| self.values[member]);
                    let total = values.reduce(|total, value| combiner.apply(total, [value, 0]));
                    (total.unwrap_or(0), false)
                }
            };
            registers.set(collective.flag, lane, predicate_bits(flag));
            registers.set(collective.result, lane, result);
        }
    }

    /// A lane's members that have put in the same value.
    fn matching(&self, lane: usize) -> LaneMask {
        self.members[lane].filter(|other| self.values[other] == self.values[lane])
    }
}

/// The lane to read from, if that is in the same segment. `bounds` holds the limit of a segment's
/// lanes, and above it a mask of the bits that name the segment.
#[inline(always)]
fn shuffle_source(mode: ShuffleMode, lane: i32, selector: i32, bounds: i32) -> Option<usize> {
    let selector = selector & 31;
    let segment_bits = (bounds >> 8) & 31;
    let segment_start = lane & segment_bits;
    let limit = segment_start | (bounds & 31 & !segment_bits);
    let source = match mode {
        ShuffleMode::Up => lane.wrapping_sub(selector),
        ShuffleMode::Down => lane.wrapping_add(selector),
        ShuffleMode::Butterfly => lane ^ selector,
        ShuffleMode::Index => segment_start | (selector & !segment_bits),
    };
    let is_in_range = if mode == ShuffleMode::Up {
        source >= limit
    } else {
        source <= limit
    };
    is_in_range.then_some(source as usize)
}

/// The lane that each reads, and whether that is the one that it asked for.
#[inline(always)]
fn shuffle_sources(
    mode: ShuffleMode,
    selectors: &[u32; LANES],
    bounds: &[u32; LANES],
) -> ([u32; LANES], [u32; LANES]) {
    let (mut sources, mut flags) = ([0; LANES], [0; LANES]);
    for lane in 0..LANES {
        let source = shuffle_source(
            mode,
            lane as i32,
            selectors[lane] as i32,
            bounds[lane] as i32,
        );
        sources[lane] = source.map_or(lane as u32, |source| source as u32);
        flags[lane] = predicate_bits(source.is_some()) as u32;
    }
    (sources, flags)
}

impl RunningPath<'_, '_> {
    /// For the usual case: all 32 lanes are in this path, and name each other. Returns whether it was that.
    #[inline(always)]
    pub(super) fn exchange_at_once(
        &mut self,
        vectors: Vectors,
        collective: &WarpCollective,
        lanes: LaneMask,
    ) -> bool {
        let registers = &mut self.registers;
        let slots = [
            collective.members,
            collective.value,
            collective.selector,
            collective.bounds,
            collective.result,
            collective.flag,
        ];
        if lanes != LaneMask::ALL || slots.iter().any(|slot| slot.is_wide) {
            return false;
        }
        let row = |slot: Slot| &registers.narrow[slot.index as usize].lanes;
        if row(collective.members)
            .iter()
            .fold(u32::MAX, |all, named| all & named)
            != u32::MAX
        {
            return false;
        }
        let values = row(collective.value);
        let (mut results, mut flags) = ([0; LANES], [0; LANES]);
        let yes = || LaneMask::ALL.filter(|lane| values[lane] != 0);
        match collective.exchange {
            LaneExchange::Nothing => return true,
            LaneExchange::Shuffle(mode) => {
                let (selectors, bounds) = (row(collective.selector), row(collective.bounds));
                // With one loop for each mode, they become vector code.
                let (sources, are_in_range) = match mode {
                    ShuffleMode::Up => shuffle_sources(ShuffleMode::Up, selectors, bounds),
                    ShuffleMode::Down => shuffle_sources(ShuffleMode::Down, selectors, bounds),
                    ShuffleMode::Butterfly => {
                        shuffle_sources(ShuffleMode::Butterfly, selectors, bounds)
                    }
                    ShuffleMode::Index => shuffle_sources(ShuffleMode::Index, selectors, bounds),
                };
                flags = are_in_range;
                results = vectors.pick_lanes(
                    &registers.narrow[collective.value.index as usize],
                    &LaneRow { lanes: sources },
                );
            }
            LaneExchange::Ballot => results.fill(yes().bits),
            LaneExchange::Any => results.fill(predicate_bits(!yes().is_empty()) as u32),
            LaneExchange::All => results.fill(predicate_bits(yes() == LaneMask::ALL) as u32),
            _ => return false,
        }
        registers.store(collective.flag.index, flags, LaneMask::NONE);
        registers.store(collective.result.index, results, LaneMask::NONE);
        true
    }
}
