//! Several GPUs. They share one address space, and each has its own code, variables, limits and faults.

use cuwhy_cuda::{Address, Api, DeviceNumber, Effect, Error, Invocation, Memory, ParameterType};

use super::refusal::{Result, require, unsupported};
use super::serving::Serving;
use super::state::GpuState;
use crate::memory::{BlockKind, GpuNumber, Reach};

/// How many of `count` GPUs a value of `CUDA_VISIBLE_DEVICES` leaves. The list ends at its first wrong entry.
pub(super) fn visible_gpus(list: &str, count: u8) -> u8 {
    let names_one = |entry: &&str| {
        entry.starts_with("GPU-") || entry.parse().is_ok_and(|number: u8| number < count)
    };
    let entries = list.split(',').map(str::trim).take_while(names_one);
    entries.take(count.into()).count() as u8
}

/// The arguments that name a GPU.
fn gpus_named_by(call: &Invocation) -> Vec<u64> {
    let values = call.function.values(&call.arguments);
    values
        .filter(|(parameter, _)| parameter.of_type == ParameterType::Device)
        .map(|(_, value)| value)
        .collect()
}

/// Whether the first GPU that a call names differs from the second.
pub(super) fn names_two_gpus(call: &Invocation) -> bool {
    matches!(gpus_named_by(call)[..], [one, other] if one != other)
}

impl Serving<'_> {
    pub(super) fn current_gpu(&self) -> GpuNumber {
        self.emulator.context.gpu.reach.own
    }

    pub(super) fn select(&mut self, wanted: GpuNumber) {
        if wanted == self.current_gpu() {
            return;
        }
        let context = self.context();
        let known = context
            .other_gpus
            .iter()
            .position(|gpu| gpu.reach.own == wanted);
        let state = match known {
            Some(position) => context.other_gpus.swap_remove(position),
            None => GpuState::of(wanted),
        };
        context
            .other_gpus
            .push(std::mem::replace(&mut context.gpu, state));
    }

    pub(super) fn select_callers_gpu(&mut self) {
        let gpu = self.caller().gpu;
        self.select(gpu);
    }

    pub(super) fn require_emulated_gpus(&mut self, call: &Invocation) -> Result {
        let named = gpus_named_by(call);
        require(
            named
                .iter()
                .all(|&gpu| gpu < self.emulator.gpu_count.into()),
            Error::InvalidDevice,
        )?;
        let is_for_a_later_one = named.iter().any(|&gpu| gpu > 0);
        if call.function.api == Api::Driver
            && is_for_a_later_one
            && matches!(call.effect, Effect::Create(_) | Effect::Context(_))
        {
            return Err(unsupported(
                "the driver's contexts are emulated only on the first GPU",
            ));
        }
        if !matches!(call.effect, Effect::Launch(_) | Effect::Transfer(_)) {
            return Ok(());
        }
        if self.current_gpu().0 > 0 && !self.emulator.registry.managed.is_empty() {
            return Err(unsupported(
                "`__managed__` variables are emulated only on the first GPU",
            ));
        }
        let blocks = &self.emulator.context.memory.blocks;
        if self
            .emulator
            .survivors
            .iter()
            .any(|start| blocks.contains_key(start))
        {
            return Err(unsupported(
                "going on after one GPU's reset is not emulated, while another has memory allocated",
            ));
        }
        Ok(())
    }

    pub(super) fn set_peer_access(&mut self, peer: DeviceNumber, flags: Option<u32>) -> Result {
        let peer = GpuNumber(peer.0 as u8);
        let reach = &mut self.context().gpu.reach;
        require(flags.is_none_or(|flags| flags == 0), Error::InvalidValue)?;
        require(peer != reach.own, Error::InvalidDevice)?;
        let has_access = reach.peers.contains(&peer);
        if flags.is_some() {
            require(!has_access, Error::PeerAccessAlreadyEnabled)?;
            reach.peers.push(peer);
        } else {
            require(has_access, Error::PeerAccessNotEnabled)?;
            reach.peers.retain(|&other| other != peer);
        }
        Ok(())
    }

    /// Where other GPUs are in use too.
    pub(super) fn reset_one_gpu(&mut self) {
        let gpu = self.current_gpu();
        let blocks = self.emulator.context.memory.blocks.values();
        let (own, others): (Vec<_>, Vec<_>) = blocks.partition(|block| block.owner == gpu);
        let own: Vec<_> = own.iter().map(|block| Address(block.start)).collect();
        let is_recorded = |kind: &BlockKind| {
            matches!(
                kind,
                BlockKind::Allocated(Memory::Device | Memory::Pinned | Memory::Managed)
            )
        };
        self.emulator.survivors = others
            .iter()
            .filter(|block| is_recorded(&block.kind))
            .map(|block| block.start)
            .collect();
        for start in own {
            self.release(start);
        }
        let context = self.context();
        context.streams.retain(|_, stream| stream.gpu != gpu);
        context.events.retain(|_, event| event.gpu != gpu);
        // Their launches may be of its code.
        context.graphs.clear();
        context.executables.clear();
        context.non_finite = None;
        for other in &mut context.other_gpus {
            other.reach.peers.retain(|&peer| peer != gpu);
        }
        let sticky_error = context.gpu.sticky_error;
        context.gpu = GpuState {
            sticky_error,
            ..GpuState::of(gpu)
        };
    }
}

impl GpuState {
    pub(super) fn of(own: GpuNumber) -> Self {
        Self {
            reach: Reach {
                own,
                peers: Vec::new(),
            },
            ..Self::default()
        }
    }
}
