//! Names the code at an address.

use cuwhy_abi::blocks::StackId;
use cuwhy_debuginfo::{
    CodeAddress, DebugInfo, KnownCode, Line, Loaded, MachineFrame, ReturnAddress, SourceFrame,
    is_users,
};
use cuwhy_evidence::{Frame, Gap, Location, Stack};

use super::observer::Observer;
use crate::analysis::Analysis;
use crate::modules;

fn is_users_frame(loaded: &Loaded, frame: &SourceFrame) -> bool {
    is_users(KnownCode {
        source: frame.line.as_ref().map(|line| line.path.as_str()),
        function: frame.function.as_deref(),
        is_between_symbols: frame.function.is_none() && loaded.module.has_section(".symtab"),
        ..KnownCode::in_module(&loaded.path)
    })
}

fn without_template_arguments(name: &str) -> &str {
    name.split_once('<').map_or(name, |(plain, _)| plain)
}

/// nvcc turns `kernel<<<...>>>()` into a call of a host function with the kernel's name and line,
/// which calls a stub.
fn stands_in_for_kernel(frame: &Frame, callee: &Frame) -> bool {
    let (Some(name), Some(callee)) = (&frame.function, &callee.function) else {
        return false;
    };
    let Some((_, stub)) = callee.split_once("__device_stub_") else {
        return false;
    };
    let stub = without_template_arguments(stub);
    let name = without_template_arguments(name);
    let name = name.rsplit_once("::").map_or(name, |(_, last)| last);
    let mangled = format!("{}{name}", name.len());
    stub.trim_start_matches('_') == name || stub.contains(&mangled)
}

/// The name by which the user called a function. A template in CUDA's headers may call another
/// function than the one whose name it bears.
pub(super) fn name_as_written(function: &str, stack: &Stack) -> String {
    let Stack(frames) = stack;
    let caller = frames.first().and_then(|frame| frame.function.as_deref());
    if caller.is_some_and(|name| name.starts_with("operator new")) {
        return "new".into();
    }
    let wrappers = frames.iter().take_while(|frame| !frame.is_users);
    let outermost = wrappers.last().and_then(|frame| frame.function.as_deref());
    if let Some(wrapper) = outermost.map(without_template_arguments)
        && function.starts_with("cuda")
        && wrapper.starts_with("cuda")
        && wrapper.chars().all(char::is_alphanumeric)
    {
        return wrapper.into();
    }
    function.into()
}

impl Observer<'_> {
    pub(super) fn location(&self, line: &Line, loaded: &Loaded) -> Location {
        let keeps_text = is_users(KnownCode {
            source: Some(&line.path),
            ..KnownCode::in_module(&loaded.path)
        });
        let sources = &mut self.shared.borrow_mut().sources;
        sources.locate(line, Some(&loaded.path), keeps_text)
    }

    fn source_frames(&self, loaded: &Loaded, pc: CodeAddress) -> Vec<SourceFrame> {
        let look_up = || loaded.module.source_frames(loaded.in_file(pc));
        self.attempt(Analysis::Lines, look_up)
    }

    /// Innermost first. The agent's own frames are left out.
    pub(super) fn describe(&self, pc: CodeAddress) -> Vec<Frame> {
        let Some(loaded) = self.space.module_at(pc) else {
            return vec![Frame {
                offset: pc.into(),
                ..Frame::default()
            }];
        };
        if modules::is_agent(loaded) {
            return Vec::new();
        }
        let describe = |frame: SourceFrame| Frame {
            is_users: is_users_frame(loaded, &frame),
            location: frame.line.map(|line| self.location(&line, loaded)),
            function: frame.function,
            module: loaded.name(),
            offset: loaded.in_file(pc).0,
        };
        let frames = self.source_frames(loaded, pc);
        frames.into_iter().map(describe).collect()
    }

    /// The user's line at an address, even where a library's function is inlined there.
    pub(super) fn frame_at(&self, pc: CodeAddress) -> Frame {
        let frames = self.describe(pc);
        let users = frames.iter().find(|frame| frame.is_users);
        users.or(frames.last()).cloned().unwrap_or_default()
    }

    /// Whether the thread is in a function with such a symbol, at any depth.
    pub(crate) fn is_inside(&self, is_the_name: impl Fn(&[u8]) -> bool) -> bool {
        let addresses = self.frames().iter().map(|frame| frame.code_address());
        let mut symbols = addresses.filter_map(|address| self.space.symbol_at(address));
        symbols.any(|symbol| is_the_name(symbol.name))
    }

    pub(super) fn is_users_code(&self, pc: CodeAddress) -> bool {
        // The module is asked first, which spares reading a library's debug info.
        let Some(loaded) = self.space.module_at(pc).filter(|loaded| loaded.is_users()) else {
            return false;
        };
        let frames = self.source_frames(loaded, pc);
        frames.iter().any(|frame| is_users_frame(loaded, frame))
    }

    /// Innermost first.
    pub(super) fn users_frames(&self) -> impl Iterator<Item = &MachineFrame> {
        let all = self.frames().iter();
        all.filter(|frame| self.is_users_code(frame.code_address()))
    }

    pub(super) fn stack(&self, code: impl IntoIterator<Item = CodeAddress>) -> Stack {
        let mut frames: Vec<Frame> = Vec::new();
        for pc in code {
            for mut frame in self.describe(pc) {
                if let Some(callee) = frames.last()
                    && stands_in_for_kernel(&frame, callee)
                {
                    frame.is_users = false;
                }
                frames.push(frame);
            }
        }
        Stack(frames)
    }

    pub(super) fn current_stack(&self, from_depth: usize) -> Stack {
        let frames = self.frames().iter().skip(from_depth);
        let native = self.stack(frames.map(MachineFrame::code_address));
        self.with_python(native, &self.python_places())
    }

    pub(super) fn recorded_stack(&self, id: StackId) -> Stack {
        let Some(ledger) = self.ledger else {
            return Stack::default();
        };
        let addresses = ledger.stack(id).return_addresses.into_iter();
        let native = self.stack(addresses.map(|address| ReturnAddress(address).call_site()));
        self.with_python(native, &ledger.python_places(id))
    }

    /// The library whose own code has called CUDA or a compiler. `None` for the user's code, and for Python's bindings.
    pub(crate) fn calling_library(&self) -> Option<String> {
        let mut callers = self
            .frames()
            .iter()
            .filter_map(|frame| self.space.module_at(frame.code_address()));
        let passes_it_on = |loaded: &Loaded| {
            modules::is_agent(loaded)
                || modules::is_driver(loaded)
                || loaded.name().starts_with("libcudart.")
        };
        let caller = callers.find(|loaded| !passes_it_on(loaded))?;
        let name = caller.name();
        let is_a_binding = ["libffi", "libtorch_python"]
            .iter()
            .any(|start| name.starts_with(start));
        let is_library = name.starts_with("lib") || name.starts_with("xla_");
        (is_library && !is_a_binding && !caller.is_users()).then_some(name)
    }

    /// The files of the user's lines on the thread's stack, as a report names them.
    pub(crate) fn users_files(&self) -> Vec<String> {
        let Stack(frames) = self.current_stack(0);
        let users = frames.into_iter().filter(|frame| frame.is_users);
        users
            .filter_map(|frame| Some(frame.location?.file))
            .collect()
    }

    /// Lets a report show the lines of a kernel's source that is a string, perhaps in one of those files.
    pub(crate) fn note_quoted_source(&self, path: String, text: Option<String>) {
        let hosts = self.users_files();
        self.shared
            .borrow_mut()
            .sources
            .add_quoted(path, text, hosts);
    }

    /// Notes it if the user's part of the current stack has no lines.
    pub(super) fn note_missing_lines(&self) {
        let Some(pc) = self.users_frames().next().map(MachineFrame::code_address) else {
            return;
        };
        let Some(loaded) = self.space.module_at(pc) else {
            return;
        };
        let gap = match loaded.module.debug_info(loaded.in_file(pc)) {
            DebugInfo::Present => return,
            DebugInfo::Absent => Gap::NoDebugInfo(loaded.name()),
            DebugInfo::Damaged => Gap::DamagedDebugInfo(loaded.name()),
        };
        self.shared.borrow_mut().gaps.insert(gap);
    }
}
