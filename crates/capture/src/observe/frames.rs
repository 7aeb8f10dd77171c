//! Names the code at an address, and tells the user's code from the rest.

use cuwhy_abi::blocks::StackId;
use cuwhy_debuginfo::{DebugInfo, KnownCode, Line, Loaded, SourceFrame, is_users};
use cuwhy_evidence::{Frame, Gap, Location, Stack};

use super::observer::Observer;
use crate::modules;

fn is_users_frame(loaded: &Loaded, frame: &SourceFrame) -> bool {
    is_users(KnownCode {
        source: frame.line.as_ref().map(|line| line.path.as_str()),
        function: frame.function.as_deref(),
        is_between_symbols: frame.function.is_none() && loaded.module.has_section(".symtab"),
        ..KnownCode::in_module(&loaded.path)
    })
}

/// nvcc turns `kernel<<<...>>>()` into a call of a host function with the kernel's name and line, which calls a stub.
fn stands_in_for_kernel(frame: &Frame, inner: &Frame) -> Option<bool> {
    let stub = inner
        .function
        .as_deref()?
        .split_once("__device_stub_")?
        .1
        .split('<')
        .next()?;
    let name = frame
        .function
        .as_deref()?
        .split('<')
        .next()?
        .rsplit("::")
        .next()?;
    Some(stub.trim_start_matches('_') == name || stub.contains(&format!("{}{name}", name.len())))
}

/// A template in CUDA's headers may call another function than the one whose name it bears.
pub(super) fn name_as_written(function: &str, stack: &Stack) -> String {
    let outermost = stack
        .0
        .iter()
        .take_while(|frame| !frame.is_users)
        .last()
        .and_then(|frame| frame.function.as_deref());
    let is_cuda_function =
        |name: &&str| name.starts_with("cuda") && name.chars().all(char::is_alphanumeric);
    let wrapper = outermost
        .and_then(|name| name.split('<').next())
        .filter(is_cuda_function);
    match stack.0.first().and_then(|frame| frame.function.as_deref()) {
        Some(name) if name.starts_with("operator new") => "new",
        _ => wrapper
            .filter(|_| function.starts_with("cuda"))
            .unwrap_or(function),
    }
    .into()
}

impl Observer<'_> {
    pub(super) fn location(&self, line: &Line, loaded: &Loaded) -> Location {
        self.shared.borrow_mut().sources.locate(
            line,
            Some(&loaded.path),
            is_users(KnownCode {
                source: Some(&line.path),
                ..KnownCode::in_module(&loaded.path)
            }),
        )
    }

    /// Innermost first. The agent's own frames are left out.
    pub(super) fn describe(&self, pc: u64) -> Vec<Frame> {
        let Some(loaded) = self.space.module_at(pc) else {
            return vec![Frame {
                offset: pc,
                ..Frame::default()
            }];
        };
        let offset = loaded.in_file(pc);
        let describe = |frame: SourceFrame| Frame {
            is_users: is_users_frame(loaded, &frame),
            location: frame.line.map(|line| self.location(&line, loaded)),
            function: frame.function,
            module: loaded.name(),
            offset,
        };
        if modules::is_agent(loaded) {
            Vec::new()
        } else {
            loaded
                .module
                .source_frames(offset)
                .into_iter()
                .map(describe)
                .collect()
        }
    }

    /// The user's line at an address, even where a library's function is inlined there.
    pub(super) fn frame_at(&self, pc: u64) -> Frame {
        let stack = Stack(self.describe(pc));
        stack
            .user_frame()
            .or(stack.0.last())
            .cloned()
            .unwrap_or_default()
    }

    pub(super) fn is_users_code(&self, pc: u64) -> bool {
        let has_users_frame = |it: &Loaded| {
            it.module
                .source_frames(it.in_file(pc))
                .iter()
                .any(|frame| is_users_frame(it, frame))
        };
        self.space
            .module_at(pc)
            .is_some_and(|loaded| loaded.is_users() && has_users_frame(loaded))
    }

    pub(super) fn stack(&self, code_addresses: impl IntoIterator<Item = u64>) -> Stack {
        let mut frames: Vec<Frame> = Vec::new();
        for pc in code_addresses {
            for mut frame in self.describe(pc) {
                frame.is_users &= frames
                    .last()
                    .and_then(|inner| stands_in_for_kernel(&frame, inner))
                    != Some(true);
                frames.push(frame);
            }
        }
        Stack(frames)
    }

    pub(super) fn current_stack(&self, from_depth: usize) -> Stack {
        self.with_python(
            self.stack(
                self.frames()
                    .iter()
                    .skip(from_depth)
                    .map(|frame| frame.code_address()),
            ),
            &self.python_places(),
        )
    }

    pub(super) fn recorded_stack(&self, id: StackId) -> Stack {
        let addresses = self
            .ledger
            .map(|ledger| ledger.stack(id).return_addresses)
            .unwrap_or_default();
        self.stack(addresses.into_iter().map(|address| address - 1))
    }

    /// Notes it if the user's part of the current stack has no lines.
    pub(super) fn note_missing_lines(&self) {
        let Some(pc) = self
            .frames()
            .iter()
            .map(|frame| frame.code_address())
            .find(|&pc| self.is_users_code(pc))
        else {
            return;
        };
        let gap = self.space.module_at(pc).and_then(|loaded| {
            match loaded.module.debug_info(loaded.in_file(pc)) {
                DebugInfo::Present => None,
                DebugInfo::Absent => Some(Gap::NoDebugInfo(loaded.name())),
                DebugInfo::Damaged => Some(Gap::DamagedDebugInfo(loaded.name())),
            }
        });
        self.shared.borrow_mut().gaps.extend(gap);
    }
}
