//! Steps from a frame to its caller's, with each return address's rule read once and cached.

use cuwhy_abi::Word;
use cuwhy_cuda::{Address, Bytes};

use crate::ledger::LEDGER;
use crate::x86_64::DWARF_FRAME_POINTER;
use crate::x86_64::entry::Caller;
use crate::x86_64::supervisor::peek_or_zero;
use crate::{cfi, hash};

const RULE_BITS: u32 = 13;
static RULES: [CachedRule; 1 << RULE_BITS] = [const {
    CachedRule {
        rule: Word::zero(),
        check: Word::zero(),
    }
}; _];

struct CachedRule {
    rule: Word,
    /// Its key XORed with the rule, so that a pair that two threads have torn never matches.
    check: Word,
}

/// A [`cfi::Rule`] in one word: three flags, the frame pointer's offset in 16 bits, then the base's offset.
#[derive(Clone, Copy)]
struct PackedRule(u64);

impl PackedRule {
    const NONE: Self = Self(0);
    const KNOWN: u64 = 1;
    const FROM_FRAME_POINTER: u64 = 2;
    const REALIGNED: u64 = 4;

    fn of(rule: cfi::Rule) -> Option<Self> {
        let saved = i16::try_from(rule.frame_pointer_offset).ok()? as u16;
        let mut word = Self::KNOWN | u64::from(saved) << 8 | (rule.base_offset << 24) as u64;
        if rule.base_register == DWARF_FRAME_POINTER {
            word |= Self::FROM_FRAME_POINTER;
        }
        if rule.is_realigned {
            word |= Self::REALIGNED;
        }
        Some(Self(word))
    }

    #[inline(always)]
    fn has(self, flag: u64) -> bool {
        self.0 & flag != 0
    }

    #[inline(always)]
    fn frame_pointer_offset(self) -> i64 {
        ((self.0 >> 8) as i16).into()
    }

    #[inline(always)]
    fn base_offset(self) -> i64 {
        self.0 as i64 >> 24
    }
}

/// A function's registers as they will be when its call returns.
#[derive(Clone, Copy)]
pub(crate) struct CallerFrame {
    pub return_address: u64,
    stack_pointer: u64,
    frame_pointer: u64,
}

impl CallerFrame {
    #[inline(always)]
    pub(crate) fn of(caller: Caller) -> Self {
        Self {
            return_address: caller.return_address(),
            stack_pointer: caller.stack_pointer() + 8,
            frame_pointer: caller.frame_pointer(),
        }
    }

    #[inline(always)]
    pub(crate) fn caller(self) -> Option<Self> {
        let rule = cached_rule(self.return_address);
        if !rule.has(PackedRule::KNOWN) {
            return None;
        }
        let register = if rule.has(PackedRule::FROM_FRAME_POINTER) {
            self.frame_pointer
        } else {
            self.stack_pointer
        };
        let mut base = register.wrapping_add_signed(rule.base_offset());
        if rule.has(PackedRule::REALIGNED) {
            base = peek_or_zero(base);
        }
        if base <= self.stack_pointer {
            return None;
        }
        let frame_pointer = if rule.has(PackedRule::REALIGNED) {
            peek_or_zero(self.frame_pointer)
        } else if rule.frame_pointer_offset() == 0 {
            self.frame_pointer
        } else {
            peek_or_zero(base.wrapping_add_signed(rule.frame_pointer_offset()))
        };
        let return_address = peek_or_zero(base - 8);
        if return_address == 0 {
            return None;
        }
        Some(Self {
            return_address,
            stack_pointer: base,
            frame_pointer,
        })
    }
}

#[inline(always)]
fn cached_rule(return_address: u64) -> PackedRule {
    let key = return_address ^ LEDGER.module_generation.get() << 48;
    let place = &RULES[hash::place(return_address, RULE_BITS)];
    let cached = place.rule.get();
    if place.check.get() ^ cached == key {
        return PackedRule(cached);
    }
    let rule = read_rule(return_address.wrapping_sub(1)).unwrap_or(PackedRule::NONE);
    place.rule.set(rule.0);
    place.check.set(key ^ rule.0);
    rule
}

#[cold]
fn read_rule(pc: u64) -> Option<PackedRule> {
    let mut modules = LEDGER
        .modules
        .iter()
        .take(LEDGER.module_count.get() as usize);
    let module = modules.find(|module| module.code.covers(Address(pc), Bytes(1)))?;
    // SAFETY: the supervisor found the table there, in a module whose code is on the stack.
    let rule = unsafe { cfi::rule_for(module.eh_frame_hdr.get(), pc) }?;
    PackedRule::of(rule)
}
