//! Gives the agent a kernel's checked copy: from the cache, from the workshop, or as PTX for it to compile.

use cuwhy_abi::plan::{CodeForm, CopyAnswer, register_room};
use cuwhy_abi::proof::ProofParts;
use cuwhy_cuda::{Address, Bytes};
use cuwhy_ptx::rewrite::Variant;
use zerocopy::IntoBytes;

use super::cache::{self, Cache};
use super::checker::{Checker, Planned};
use super::stop::Stop;
use super::summary::{CopySummary, RegisterUse};
use super::workshop::{self, Claim, CopyOrder, Purpose};
use crate::modules;
use crate::os::ptrace;

const LOG_LIMIT: usize = 256;
const CODE_LIMIT: u64 = 1 << 30;
/// A kernel whose launches need other checks more often than this gets all of them.
const LEAN_COPIES: usize = 2;

/// One that the agent has been given.
pub(super) struct IssuedCopy {
    pub plan: u64,
    pub checked: ProofParts,
    /// No launch has asked for it. If it can't be loaded, one will.
    pub is_early: bool,
    /// Until the agent has compiled it: its key in the cache, and what is kept with the code.
    to_cache: Option<(String, CopySummary)>,
}

pub(super) struct FoundCopy {
    pub checked: ProofParts,
    pub summary: CopySummary,
    /// PTX is a C string.
    pub code: Vec<u8>,
    pub form: CodeForm,
}

pub(super) fn copy_key(family: &str, kernel: &str, registers: u32, checked: ProofParts) -> String {
    let numbers = [registers.into(), checked.0];
    cache::hash(&[family.as_bytes(), kernel.as_bytes(), numbers.as_bytes()])
}

impl Planned {
    fn register_limit(&self) -> u32 {
        self.registers.limit(self.may_wait)
    }

    fn copy_key(&self, stop: Stop, checked: ProofParts) -> String {
        copy_key(
            &self.family(stop),
            &self.name,
            self.register_limit(),
            checked,
        )
    }

    pub(super) fn cached_copy(&self, stop: Stop, checked: ProofParts) -> Option<FoundCopy> {
        let (summary, code) = Cache::recall::<CopySummary>(&self.copy_key(stop, checked))?;
        let form = if summary.is_linked {
            CodeForm::Linked
        } else {
            CodeForm::Object
        };
        Some(FoundCopy {
            checked,
            summary,
            code,
            form,
        })
    }

    fn written_copy(&self, stop: Stop, checked: ProofParts) -> Option<FoundCopy> {
        let rewritten = self.rewrite_to_check(stop.thread, checked).ok()?;
        let options = &self.ptx(stop.thread).ok()?.options;
        Some(FoundCopy {
            checked,
            summary: CopySummary::of(&rewritten, options, self.register_limit()),
            code: (rewritten.text + "\0").into_bytes(),
            form: CodeForm::Ptx,
        })
    }

    fn order(&self, stop: Stop, purpose: Purpose) -> Option<CopyOrder> {
        let mut modules = stop.image.modules.iter();
        let driver = modules.find(|module| modules::is_driver(module))?;
        Some(CopyOrder {
            driver: driver.path.clone(),
            family: self.family(stop),
            ptx: self.ptx(stop.thread).ok()?.clone(),
            kernel: self.name.clone(),
            variant: self.variant,
            architecture: self.architecture,
            registers: self.registers,
            purpose,
        })
    }

    /// A program that needs one copy will soon need others. What their launches will prove is not known yet, so they get
    /// all checks.
    fn order_siblings(&self, stop: Stop) -> Option<()> {
        let own = self.order(stop, Purpose::AheadOfNeed)?;
        if !workshop::is_new_family(&own.family) {
            return None;
        }
        let counts = self
            .code
            .as_ref()?
            .register_counts(stop.thread, self.architecture);
        let functions = own.ptx.units.iter().flat_map(|module| &module.functions);
        let mut kernels: Vec<_> = functions
            .filter(|function| {
                function.is_kernel && function.has_body && function.name != self.name
            })
            .collect();
        // The longest would be waited for longest.
        kernels.sort_by_key(|kernel| std::cmp::Reverse(kernel.instructions.len()));
        for kernel in kernels {
            let bound = kernel.directive("maxntid").or(kernel.directive("reqntid"));
            let threads = bound.map_or(0, |sizes| {
                sizes
                    .iter()
                    .fold(1u64, |all, &size| all.saturating_mul(size))
            });
            let registers = RegisterUse {
                original: counts.get(&kernel.name).copied().unwrap_or(u8::MAX.into()),
                room: register_room(threads),
            };
            workshop::order(CopyOrder {
                kernel: kernel.name.clone(),
                registers,
                ..own.clone()
            });
        }
        Some(())
    }

    /// The error is that one is being compiled.
    fn find_copy(&self, stop: Stop, checked: ProofParts) -> Result<Option<FoundCopy>, Claim> {
        if let Some(exact) = self.cached_copy(stop, checked) {
            return Ok(Some(exact));
        }
        let whole = match workshop::claim(&self.family(stop), &self.name, self.register_limit()) {
            Claim::Underway => return Err(Claim::Underway),
            Claim::Settled => self.cached_copy(stop, ProofParts::ALL),
        };
        // An earlier run ended before the workshop had made it.
        let order_key = cache::hash(&[self.copy_key(stop, checked).as_bytes(), b"ordered"]);
        let was_ordered =
            Cache::recall::<u32>(&order_key).is_some_and(|(run, _)| run != std::process::id());
        if whole.is_none() || was_ordered {
            self.order_siblings(stop);
            return Ok(self.written_copy(stop, checked));
        }
        // Thrust and CUB have many long kernels, which would make the next runs slow to start too.
        if checked != ProofParts::ALL
            && self.is_users()
            && let Some(order) = self.order(stop, Purpose::NextRun)
        {
            let variant = Variant {
                proved: checked.complement(),
                ..order.variant
            };
            Cache::keep(&order_key, &std::process::id(), &[]);
            workshop::order(CopyOrder { variant, ..order });
        }
        Ok(whole)
    }
}

impl Checker {
    /// `place` has the agent's wish, and gets the answer.
    pub(crate) fn copy(&mut self, stop: Stop, plan: u64, place: Address) -> Option<()> {
        let mut checked = stop.memory.value::<CopyAnswer>(place)?.checked;
        if self.copies.iter().filter(|copy| copy.plan == plan).count() >= LEAN_COPIES {
            checked = ProofParts::ALL;
        }
        self.prepared.remember_copy(plan, checked);
        let answer = match self.planned(plan)?.find_copy(stop, checked) {
            Ok(found) => found.and_then(|found| self.issue(stop, plan, found)),
            Err(_) => Some(CopyAnswer {
                is_pending: 1,
                ..CopyAnswer::NONE
            }),
        };
        if answer.is_none() {
            self.add_gap(plan, "it could not be given memory; try `--emulate`");
        }
        stop.write(place, answer?.as_bytes())
    }

    /// Puts the code in the program.
    pub(super) fn issue(&mut self, stop: Stop, plan: u64, found: FoundCopy) -> Option<CopyAnswer> {
        let FoundCopy {
            checked,
            summary,
            code: mut image,
            form,
        } = found;
        let code_size = Bytes(image.len() as u64);
        for name in &summary.variables {
            image.extend(name.bytes());
            image.push(0);
        }
        let answer = CopyAnswer {
            number: self.copies.len() as u64 + 1,
            checked,
            image: stop.hand_over(&image)?,
            image_size: Bytes(image.len() as u64),
            code_size,
            variable_count: summary.variables.len() as u64,
            is_pending: 0,
            form: form as u32,
            registers: summary.registers,
            optimisation: summary.optimisation.into(),
            cache_mode: summary.cache_mode.into(),
            needs_table: summary.needs_table.into(),
        };
        for omission in &summary.omissions {
            self.add_gap(plan, omission);
        }
        let planned = self.planned(plan)?;
        let to_cache =
            (form != CodeForm::Linked).then(|| (planned.copy_key(stop, checked), summary));
        self.copies.push(IssuedCopy {
            plan,
            checked,
            is_early: false,
            to_cache,
        });
        Some(answer)
    }

    pub(super) fn issued_copy(&self, number: u64) -> Option<&IssuedCopy> {
        self.copies.get((number as usize).checked_sub(1)?)
    }

    /// `place` has the address and the size of the copy's machine code.
    pub(crate) fn compiled(&mut self, stop: Stop, number: u64, place: Address) -> Option<()> {
        let copy = self.copies.get_mut((number as usize).checked_sub(1)?)?;
        let (key, mut summary) = copy.to_cache.take()?;
        summary.is_linked = true;
        let [address, size] = stop.memory.value::<[u64; 2]>(place)?;
        let mut code = vec![0; size.min(CODE_LIMIT) as usize];
        if ptrace::read_memory(stop.thread, address, &mut code) as u64 == size {
            Cache::keep(&key, &summary, &code);
        }
        Some(())
    }

    pub(crate) fn not_loaded(&mut self, stop: Stop, number: u64, log: Address) {
        let log = stop.memory.c_string(log.0, LOG_LIMIT);
        let mut reason = "the driver would not load its checked copy".to_owned();
        if let Some(line) = String::from_utf8_lossy(&log).lines().next() {
            reason += &format!(" ({})", line.trim());
        }
        if let Some(copy) = self.issued_copy(number).filter(|copy| !copy.is_early) {
            self.add_gap(copy.plan, &format!("{reason}; try `--emulate`"));
        }
    }
}
