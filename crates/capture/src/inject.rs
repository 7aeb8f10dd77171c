//! Edits a new program's environment on its initial stack, before its first instruction.
//!
//! The loader reads `LD_PRELOAD` from there. The entry is taken out again before any of the
//! program's code runs, so the program, its children and `/proc/PID/environ` never see it.

use std::io;

use cuwhy_debuginfo::ReadMemory;

use crate::memory::{Reader, Writer};

/// The kernel's limit on one argument or variable.
const STRING_LIMIT: usize = 128 << 10;

/// The vectors that the kernel leaves on a new stack.
pub(crate) struct InitialStack {
    address: u64,
    arguments: Vec<u64>,
    environment: Vec<u64>,
    /// Each a kind and a value.
    auxiliary: Vec<[u64; 2]>,
}

/// Where the copy of the vectors was put.
pub(crate) struct RewrittenStack {
    pub stack_pointer: u64,
    pub arguments: u64,
    pub environment: u64,
    /// Of the strings that were added to the environment, and of the one that was set aside.
    pub added: Vec<u64>,
    pub extra: u64,
}

impl InitialStack {
    pub(crate) fn read(memory: &Reader, address: u64) -> Option<Self> {
        let after_the_count = (address + 8..).step_by(8);
        let mut words = after_the_count.map_while(|at| memory.word(at));
        let arguments = words.by_ref().take_while(|&word| word != 0).collect();
        let environment = words.by_ref().take_while(|&word| word != 0).collect();
        let mut auxiliary = Vec::new();
        loop {
            let kind = words.next()?;
            auxiliary.push([kind, words.next()?]);
            if kind == libc::AT_NULL {
                break;
            }
        }
        Some(Self {
            address,
            arguments,
            environment,
            auxiliary,
        })
    }

    pub(crate) fn auxiliary(&self, wanted: u64) -> Option<u64> {
        let [_, value] = self.auxiliary.iter().find(|[kind, _]| *kind == wanted)?;
        Some(*value)
    }

    fn holds(memory: &Reader, entry: u64, name: &str) -> bool {
        memory.c_string(entry, name.len() + 1).strip_suffix(b"=") == Some(name.as_bytes())
    }

    pub(crate) fn variable(&self, memory: &Reader, name: &str) -> Option<Vec<u8>> {
        let entry = self
            .environment
            .iter()
            .rfind(|&&entry| Self::holds(memory, entry, name))?;
        Some(memory.c_string(entry + name.len() as u64 + 1, STRING_LIMIT))
    }

    pub(crate) fn arguments(&self, memory: &Reader) -> Vec<Vec<u8>> {
        self.arguments
            .iter()
            .map(|&address| memory.c_string(address, STRING_LIMIT))
            .collect()
    }

    /// Writes the vectors again, lower on the stack, with more entries at the end of the
    /// environment.
    pub(crate) fn rewrite(
        &self,
        writer: &Writer,
        entries: &[&[u8]],
        extra: &[u8],
    ) -> io::Result<RewrittenStack> {
        let mut top = self.address;
        let mut push = |string: &[u8]| {
            top -= string.len() as u64 + 1;
            writer.bytes(top, &[string, &[0]].concat())?;
            io::Result::Ok(top)
        };
        let mut added = Vec::new();
        for entry in entries {
            added.push(push(entry)?);
        }
        let extra = push(extra)?;

        let mut words = vec![self.arguments.len() as u64];
        words.extend(&self.arguments);
        words.push(0);
        words.extend(&self.environment);
        words.extend(&added);
        words.push(0);
        words.extend(self.auxiliary.as_flattened());
        let stack_pointer = (top - 8 * words.len() as u64) & !15;
        writer.words(stack_pointer, &words)?;
        let environment = stack_pointer + 8 * (self.arguments.len() as u64 + 2);
        Ok(RewrittenStack {
            stack_pointer,
            arguments: stack_pointer + 8,
            environment,
            added,
            extra,
        })
    }

    /// The loader obeys the last `LD_PRELOAD`. It goes in twice, so that withdrawing it leaves room
    /// for a pair of words.
    pub(crate) fn preload(&self, writer: &Writer, libraries: &[u8]) -> io::Result<Preload> {
        let entry = [b"LD_PRELOAD=", libraries].concat();
        let rewritten = self.rewrite(writer, &[&entry, &entry], b"")?;
        Ok(Preload {
            stack_pointer: rewritten.stack_pointer,
            place: rewritten.environment + 8 * self.environment.len() as u64,
            entry: rewritten.added.first().copied().unwrap_or_default(),
        })
    }
}

/// The `LD_PRELOAD` that was added.
#[derive(Clone, Copy)]
pub(crate) struct Preload {
    pub stack_pointer: u64,
    /// Where in the environment it was put, and its string.
    place: u64,
    entry: u64,
}

impl Preload {
    /// Ends the environment where it ended before. What follows it becomes an auxiliary entry that
    /// means nothing.
    pub(crate) fn withdraw(self, memory: &Reader, writer: &Writer) -> io::Result<()> {
        // A loader that is run as a command moves everything down over its own arguments.
        let mut places = (self.stack_pointer..=self.place).step_by(8);
        match places.find(|&place| memory.word(place) == Some(self.entry)) {
            Some(place) => writer.words(place, &[0, libc::AT_IGNORE, 0]),
            None => Ok(()),
        }
    }
}
