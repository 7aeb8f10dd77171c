//! Adds to a kernel's fault what only the host knows: the launch's line, the parameters' names, and the blocks.

use cuwhy_abi::blocks::StackId;
use cuwhy_cuda::effect::{LaunchForm, Span, Transfer};
use cuwhy_cuda::{Address, Effect, Release};
use cuwhy_debuginfo::{
    CodeAddress, CodeLanguage, DebugType, KnownCode, Line, TypeShape, demangle, is_users,
};
use cuwhy_evidence::{Call, Frame, Gap, Holder, KernelFault, Launch, ParameterKind, Problem};

use super::observer::Observer;
use super::places::elements;
use crate::ledger::RawCall;

/// A call's sequence number and stack.
pub(crate) type Site = (u64, StackId);

impl Observer<'_> {
    pub(crate) fn current_site(&self) -> Option<Site> {
        self.current_call()
            .map(|current| (current.call.sequence, current.call.stack))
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
        for (index, (name, of_type)) in self
            .parameter_types(&launch, stand_in)
            .into_iter()
            .enumerate()
        {
            let parameter = &mut launch.parameters[index];
            (parameter.name, parameter.pointee) = (
                name.filter(|name| !name.starts_with("__cuda_")),
                of_type.pointee().and_then(elements),
            );
            parameter.members = (0..parameter.size.min(512))
                .step_by(8)
                .filter_map(|offset| {
                    of_type
                        .path_to(offset)
                        .filter(|(path, it)| it.is_pointer() && !path.is_empty())
                        .map(|(path, _)| (offset, path))
                })
                .collect();
            parameter.kind = match (of_type.shape(), parameter.kind) {
                (TypeShape::Pointer(_), _) => ParameterKind::Pointer,
                (TypeShape::Number, ParameterKind::Word) => ParameterKind::Integer,
                (_, kind) => kind,
            };
        }
        Launch {
            kernel: demangle(launch.kernel.as_bytes()),
            sequence,
            stack: self.recorded_stack(stack),
            ..launch
        }
    }

    pub(crate) fn launched_from_python(&self, launch: Launch, places: &[[u64; 2]]) -> Launch {
        Launch {
            stack: self.with_python(launch.stack, places),
            ..launch
        }
    }

    pub(crate) fn kernel_fault(&self, mut fault: KernelFault) -> KernelFault {
        let caller = fault.launch.stack.0.first().and_then(|frame| {
            self.space
                .modules
                .iter()
                .find(|it| it.name() == frame.module)
        });
        let owner = caller.or(self.space.modules.first());
        if let Some(owner) = owner.filter(|_| {
            !fault.stack.0.is_empty() && fault.stack.0.iter().all(|frame| frame.location.is_none())
        }) {
            self.shared
                .borrow_mut()
                .gaps
                .insert(Gap::NoLineInfo(owner.name()));
        }
        for frame in fault.frames_mut() {
            let function = frame
                .function
                .as_ref()
                .map(|name| demangle(name.as_bytes()));
            let line = frame.location.take().map(|at| Line {
                path: at.file,
                number: at.line,
            });
            let is_users = is_users(KnownCode {
                language: CodeLanguage::Device,
                source: line.as_ref().map(|line| line.path.as_str()),
                function: function.as_deref(),
                ..KnownCode::default()
            });
            *frame = Frame {
                is_users,
                location: line.map(|line| {
                    let binary = owner.filter(|it| it.is_users()).map(|it| it.path.as_path());
                    self.shared
                        .borrow_mut()
                        .sources
                        .locate(&line, binary, is_users)
                }),
                module: "the kernel".into(),
                function,
                offset: frame.offset,
            };
        }
        if let Problem::Access(access) = &mut fault.problem {
            access.place = self.place(access.anchor);
            if let Some(name) = access
                .object
                .as_mut()
                .and_then(|object| object.name.as_mut())
            {
                *name = demangle(name.as_bytes())
                    .rsplit("::")
                    .next()
                    .unwrap_or_default()
                    .into();
            }
            if let Holder::Memory {
                address: Some(address),
                filled_by,
            } = &mut access.holder
            {
                *filled_by = self.last_copy_to(*address).map(Box::new);
            }
        }
        fault
    }

    fn last_copy_to(&self, address: u64) -> Option<Call> {
        let ledger = self.ledger?;
        let writes_it =
            |span: Span| span.is_written && address.wrapping_sub(span.address.0) < span.length.0;
        let fills_it = |call: &&RawCall| {
            let invocation = &call.invocation;
            // The structs of the other forms may be gone by now.
            let Effect::Transfer(transfer @ Transfer::Plain(_)) = invocation.effect else {
                return false;
            };
            call.result == 0
                && transfer
                    .spans(&invocation.arguments, &ledger)
                    .any(writes_it)
        };
        let history = ledger.history();
        Some(self.past_call(history.iter().rfind(fills_it)?))
    }
}
