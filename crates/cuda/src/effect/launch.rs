//! Calls that start kernels, or put them in a graph.

use crate::arguments::{Arg, Arguments, Dim3, In};
use crate::handles::{Executable, KernelHandle};
use crate::memory::{CallingProgram, Unknown};
use crate::structs::{
    DriverLaunchConfiguration, KernelNode, LaunchConfiguration, LongKernelNode, TaggedNode,
};
use crate::units::{Address, Bytes};

#[derive(Clone, Copy, Debug)]
pub enum LaunchForm {
    Kernel(KernelArguments),
    Node(NodeArgument),
    Graph(Arg<Executable>),
    /// One of the obsolete forms, whose kernels cuwhy does not see.
    Unseen,
}

#[derive(Clone, Copy, Debug)]
pub struct KernelArguments {
    pub kernel: Arg<KernelHandle>,
    pub shape: ShapeArguments,
    /// An array with the address of each parameter's value.
    pub parameters: Arg<Address>,
    /// The driver also takes the parameters packed in one buffer, which this list names.
    pub extra: Option<Arg<Address>>,
    /// All of its blocks run at once.
    pub is_cooperative: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum ShapeArguments {
    Structs {
        grid: Arg<Dim3>,
        block: Arg<Dim3>,
        dynamic_shared: Arg<Bytes>,
    },
    Numbers {
        grid: [Arg<u32>; 3],
        block: [Arg<u32>; 3],
        dynamic_shared: Arg<u32>,
    },
    Configuration(Arg<In<LaunchConfiguration>>),
    DriverConfiguration(Arg<In<DriverLaunchConfiguration>>),
}

#[derive(Clone, Copy, Debug)]
pub enum NodeArgument {
    Short(Arg<In<KernelNode>>),
    Long(Arg<In<LongKernelNode>>),
    /// The driver's, with the type of a kernel.
    Tagged(Arg<In<TaggedNode>>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct LaunchShape {
    pub grid: Dim3,
    pub block: Dim3,
    pub dynamic_shared: Bytes,
}

/// One call's values.
#[derive(Clone, Copy, Debug)]
pub struct KernelLaunch {
    pub kernel: KernelHandle,
    pub shape: LaunchShape,
    pub parameters: Address,
    pub extra: Address,
}

impl LaunchShape {
    pub fn threads_per_block(&self) -> u64 {
        product(self.block)
    }

    pub fn blocks(&self) -> u64 {
        product(self.grid)
    }
}

fn product([x, y, z]: Dim3) -> u64 {
    (u64::from(x) * u64::from(y)).saturating_mul(z.into())
}

impl KernelArguments {
    #[inline(always)]
    pub fn read(
        &self,
        arguments: &Arguments,
        program: &impl CallingProgram,
    ) -> Result<KernelLaunch, Unknown> {
        Ok(KernelLaunch {
            kernel: arguments.get(self.kernel),
            shape: self.shape.read(arguments, program)?,
            parameters: arguments.get(self.parameters),
            extra: self
                .extra
                .map_or(Address::NULL, |extra| arguments.get(extra)),
        })
    }
}

impl ShapeArguments {
    fn read(
        &self,
        arguments: &Arguments,
        program: &impl CallingProgram,
    ) -> Result<LaunchShape, Unknown> {
        let shape = match *self {
            Self::Structs {
                grid,
                block,
                dynamic_shared,
            } => LaunchShape {
                grid: arguments.get(grid),
                block: arguments.get(block),
                dynamic_shared: arguments.get(dynamic_shared),
            },
            Self::Numbers {
                grid,
                block,
                dynamic_shared,
            } => LaunchShape {
                grid: grid.map(|size| arguments.get(size)),
                block: block.map(|size| arguments.get(size)),
                dynamic_shared: Bytes(arguments.get(dynamic_shared).into()),
            },
            Self::Configuration(argument) => {
                let configuration = arguments.get(argument).read(program)?;
                LaunchShape {
                    grid: configuration.grid,
                    block: configuration.block,
                    dynamic_shared: configuration.dynamic_shared,
                }
            }
            Self::DriverConfiguration(argument) => {
                let configuration = arguments.get(argument).read(program)?;
                LaunchShape {
                    grid: configuration.grid,
                    block: configuration.block,
                    dynamic_shared: Bytes(configuration.dynamic_shared.into()),
                }
            }
        };
        Ok(shape)
    }
}

impl NodeArgument {
    /// In the longest form, of which the shorter ones are parts. What the call does not give is 0.
    pub fn read(
        self,
        arguments: &Arguments,
        program: &impl CallingProgram,
    ) -> Result<TaggedNode, Unknown> {
        let mut node = TaggedNode::default();
        match self {
            Self::Short(argument) => node.kernel.start = arguments.get(argument).read(program)?,
            Self::Long(argument) => node.kernel = arguments.get(argument).read(program)?,
            Self::Tagged(argument) => node = arguments.get(argument).read(program)?,
        }
        Ok(node)
    }

    pub fn pointer(self) -> Arg<Address> {
        match self {
            Self::Short(argument) => argument.cast(),
            Self::Long(argument) => argument.cast(),
            Self::Tagged(argument) => argument.cast(),
        }
    }
}

impl LongKernelNode {
    pub fn launch(&self) -> KernelLaunch {
        let node = &self.start;
        let has_function = node.kernel != KernelHandle(0);
        KernelLaunch {
            kernel: if has_function {
                node.kernel
            } else {
                self.library_kernel
            },
            shape: LaunchShape {
                grid: node.grid,
                block: node.block,
                dynamic_shared: Bytes(node.dynamic_shared.into()),
            },
            parameters: node.parameters,
            extra: node.extra,
        }
    }
}

impl KernelLaunch {
    /// The buffer that holds all of them, if `extra` names one. That is a short list of keys and values.
    pub fn packed_parameters(&self, program: &impl CallingProgram) -> Option<Address> {
        const END: u64 = 0;
        const BUFFER: u64 = 1;
        if self.extra.is_null() {
            return None;
        }
        for pair in 0..4 {
            let key = self.extra + Bytes(16 * pair);
            match program.read::<u64>(key)? {
                END => return None,
                BUFFER => return program.read(key + Bytes(8)),
                _ => {}
            }
        }
        None
    }
}
