//! Adds to a kernel's fault what only the host knows: the launch's line, the parameters' names, and the blocks.

use cuwhy_abi::blocks::StackId;
use cuwhy_cuda::effect::{LaunchForm, Span, Transfer};
use cuwhy_cuda::{Address, Effect, Release};
use cuwhy_debuginfo::{
    CodeAddress, CodeLanguage, DebugType, KnownCode, Line, Loaded, TypeShape, demangle, is_users,
};
use cuwhy_evidence::{
    Call, Frame, Gap, Holder, KernelAccess, KernelFault, KernelLanguage, Launch, Location, Object,
    Parameter, ParameterKind, Place, Problem,
};

use super::observer::Observer;
use super::places::elements;
use super::variables::{Detached, VariableReader};
use crate::modules;

/// It stands for the module of a frame on the GPU.
const IN_A_KERNEL: &str = "the kernel";

/// A call's sequence number and stack.
pub(crate) type Site = (u64, StackId);

/// How far into a struct its pointers are named.
const NAMED_BYTES: u64 = 512;

/// Adds what a parameter's declaration says of it.
fn describe_parameter(parameter: &mut Parameter, name: Option<String>, of_type: DebugType) {
    // Some versions of nvcc make the names up.
    parameter.name = name.filter(|name| !name.starts_with("__cuda_"));
    parameter.pointee = of_type.pointee().and_then(elements);
    parameter.members.clear();
    if of_type.is_made_by_nvcc() {
        return;
    }
    for offset in (0..parameter.size.min(NAMED_BYTES)).step_by(8) {
        if let Some((path, member)) = of_type.path_to(offset)
            && member.is_pointer()
            && !path.is_empty()
        {
            parameter.members.push((offset, path));
        }
    }
    parameter.kind = match (of_type.shape(), parameter.kind) {
        (TypeShape::Pointer(_), _) => ParameterKind::Pointer,
        (TypeShape::Number, ParameterKind::Word) => ParameterKind::Integer,
        (_, kind) => kind,
    };
}

/// nvcc puts each `static` device function in one that it makes up.
fn without_internal_namespace(name: String) -> String {
    match name.split_once("::") {
        Some((namespace, rest)) if namespace.starts_with("_INTERNAL_") => rest.into(),
        _ => name,
    }
}

pub(super) fn shorten_name(object: &mut Option<Object>) {
    if let Some(object) = object
        && let Some(name) = &mut object.name
    {
        let qualified = demangle(name.as_bytes());
        *name = qualified.rsplit("::").next().unwrap_or_default().into();
    }
}

impl Observer<'_> {
    pub(crate) fn current_site(&self) -> Option<Site> {
        self.current_call()
            .map(|current| (current.call.sequence, current.call.stack))
    }

    /// Where the current call's return address lies.
    pub(crate) fn return_slot(&self) -> Option<Address> {
        Some(Address(self.current_call()?.return_slot))
    }

    /// For a launch through CUDA 11's runtime: the wrapper of the binary that its kernel is in.
    pub(crate) fn binary_of_current_launch(&self) -> Option<Address> {
        let (ledger, call) = (self.ledger?, self.current_call()?.call.invocation);
        if call.callee.release != Release::Cuda11 {
            return None;
        }
        let launch = match call.effect {
            Effect::Launch(LaunchForm::Kernel(kernel)) => {
                kernel.read(&call.arguments, &ledger).ok()?
            }
            Effect::Launch(LaunchForm::Node(node)) => {
                node.read(&call.arguments, &ledger).ok()?.kernel.launch()
            }
            _ => return None,
        };
        ledger.binary_of(launch.kernel)
    }

    /// From the C library, or from its library for threads.
    pub(crate) fn c_function(&self, name: &str) -> Option<Address> {
        let is_its = |loaded: &&Loaded| {
            modules::is_c_library(loaded) || loaded.name().starts_with("libpthread")
        };
        let address_in = |loaded: &Loaded| {
            Some(Address(
                loaded.address(loaded.module.exported_function(name.as_bytes())?),
            ))
        };
        self.image
            .modules
            .iter()
            .filter(is_its)
            .find_map(address_in)
    }

    pub(crate) fn users_line(&self) -> Option<String> {
        self.current_stack(0)
            .user_location()
            .map(|at| format!("{}:{}", at.file, at.line))
    }

    /// The host function that stands for a kernel has its parameters, and they are in the host's debug info.
    fn parameter_types(
        &self,
        launch: &Launch,
        stand_in: Option<u64>,
    ) -> Vec<(Option<String>, DebugType)> {
        let declared = stand_in
            .map(|address| self.space.parameters(CodeAddress(address)))
            .unwrap_or_default();
        if declared.len() == launch.parameters.len() {
            declared
        } else {
            Vec::new()
        }
    }

    pub(crate) fn launch(
        &self,
        mut launch: Launch,
        (sequence, stack): Site,
        stand_in: Option<u64>,
    ) -> Launch {
        let declared = self.parameter_types(&launch, stand_in);
        for (parameter, (name, of_type)) in launch.parameters.iter_mut().zip(declared) {
            describe_parameter(parameter, name, of_type);
            if !of_type.is_made_by_nvcc() {
                let bytes = Detached(&parameter.bytes);
                let local = VariableReader::new(self, &bytes).read(
                    String::new(),
                    of_type,
                    0,
                    of_type.size(),
                );
                (parameter.type_name, parameter.shown, parameter.parts) =
                    (Some(local.type_name), local.value, local.parts);
            }
        }
        let mut kernel = demangle(launch.kernel.as_bytes());
        // Numba puts a function's module and its enclosing functions before its name.
        if launch.language == KernelLanguage::Numba || kernel.starts_with("__main__::") {
            kernel = kernel.rsplit("::").next().unwrap_or_default().into();
        }
        // A launch that a kernel has made comes with that kernel's frames.
        let in_the_parent = std::mem::replace(&mut launch.stack, self.recorded_stack(stack));
        let owner = self.launching_module(&launch);
        let completed = in_the_parent
            .0
            .iter()
            .map(|frame| self.device_frame(frame, owner));
        launch.stack.0.splice(..0, completed.collect::<Vec<_>>());
        Launch {
            kernel,
            symbol: launch.kernel.clone(),
            sequence,
            ..launch
        }
    }

    pub(crate) fn launched_from_python(&self, launch: Launch, places: &[[u64; 2]]) -> Launch {
        Launch {
            stack: self.with_python(launch.stack, places),
            ..launch
        }
    }

    /// The module that made a launch, and so probably holds its kernel.
    fn launching_module(&self, launch: &Launch) -> Option<&Loaded> {
        let modules = self.space.modules;
        let mut modules_of_frames = launch.stack.0.iter().map(|frame| &frame.module);
        let caller = modules_of_frames.find(|module| *module != IN_A_KERNEL);
        let named = modules.iter().find(|loaded| Some(&loaded.name()) == caller);
        named.or(modules.first())
    }

    /// Completes a frame of which only the PTX's own name and line are known.
    pub(super) fn device_frame(&self, frame: &Frame, owner: Option<&Loaded>) -> Frame {
        let function = frame
            .function
            .as_ref()
            .map(|name| without_internal_namespace(demangle(name.as_bytes())));
        let is_users = is_users(KnownCode {
            language: CodeLanguage::Device,
            source: frame.location.as_ref().map(|at| at.file.as_str()),
            function: function.as_deref(),
            ..KnownCode::default()
        });
        let users_owner = owner.filter(|loaded| loaded.is_users());
        let binary = users_owner.map(|loaded| loaded.path.as_path());
        let locate = |at: &Location| {
            let line = Line {
                path: at.file.clone(),
                number: at.line,
            };
            let sources = &mut self.shared.borrow_mut().sources;
            sources.locate(&line, binary, is_users)
        };
        Frame {
            is_users,
            location: frame.location.as_ref().map(locate),
            module: IN_A_KERNEL.into(),
            function,
            offset: frame.offset,
        }
    }

    pub(crate) fn kernel_fault(&self, mut fault: KernelFault) -> KernelFault {
        let owner = self.launching_module(&fault.launch);
        let has_frames = !fault.stack.0.is_empty();
        // An access that the compiler has merged from two lines has none, but its neighbours do.
        let has_lines = fault
            .frames_mut()
            .iter()
            .any(|frame| frame.location.is_some());
        if let Some(owner) = owner
            && has_frames
            && !has_lines
        {
            let gap = Gap::NoLineInfo(owner.name());
            self.shared.borrow_mut().gaps.insert(gap);
        }
        for frame in fault.frames_mut() {
            *frame = self.device_frame(frame, owner);
        }
        match &mut fault.problem {
            Problem::Access(access) => self.complete_access(access),
            Problem::Race(race) => self.complete_access(&mut race.access),
            Problem::NonFinite(made) => made.download = self.current_stack(0),
            Problem::Unset { source, .. } => self.complete_source(source),
            _ => {}
        }
        fault
    }

    fn complete_access(&self, access: &mut KernelAccess) {
        // A piece of a pool is known already, as it was at the launch.
        if !matches!(&access.place, Place::Block { block, .. } if block.piece.is_some()) {
            access.place = self.place(access.anchor.0);
        }
        shorten_name(&mut access.object);
        if let Holder::Memory {
            address: Some(address),
            filled_by,
        } = &mut access.holder
        {
            *filled_by = self.last_copy_to(address.0).map(|(call, _)| call.into());
        }
    }

    pub(super) fn last_copy_to(&self, address: u64) -> Option<(Call, Span)> {
        let ledger = self.ledger?;
        let writes_it =
            |span: &Span| span.is_written && address.wrapping_sub(span.address.0) < span.length.0;
        for call in ledger
            .history()
            .iter()
            .rev()
            .filter(|call| call.result == 0)
        {
            let invocation = &call.invocation;
            // The structs of the other forms may be gone by now.
            if let Effect::Transfer(transfer @ Transfer::Plain(_)) = invocation.effect
                && let Some(span) = transfer
                    .spans(&invocation.arguments, &ledger)
                    .find(writes_it)
            {
                return Some((self.past_call(call), span));
            }
        }
        None
    }
}
