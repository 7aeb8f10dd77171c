//! Calls, launches and constructors.

use clang_sys::*;
use cuwhy_cuda::{CudaFunction, Effect, calls};
use cuwhy_rules::functions;

use super::expressions::this;
use super::hidden::{has_call, has_users_constructor, leads_to_users_code};
use super::syntax::{bare, has_this, is_function, operands, pointee, uncast};
use super::types::{element_of, is_integer, is_reference, type_of};
use super::{Lowerer, assignment, node, unknown};
use crate::clang::AstCursor;
use crate::ir::*;

const NEVER_RETURN: [&str; 8] = [
    "exit",
    "_exit",
    "_Exit",
    "abort",
    "__assert_fail",
    "__trap",
    "std::terminate",
    "__builtin_unreachable",
];

/// "vector::size" for a member, "thrust::sort" for a function in a library's namespace.
fn full_name(function: AstCursor) -> String {
    let scope = if has_this(function) {
        function.parent()
    } else {
        outermost_namespace(function)
    };
    match scope {
        Some(scope) => format!("{}::{}", scope.name(), function.name()),
        None => function.name(),
    }
}

fn outermost_namespace(mut declaration: AstCursor) -> Option<AstCursor> {
    let mut namespace = None;
    while let Some(scope) = declaration.parent() {
        if scope.kind() == CXCursor_Namespace {
            namespace = Some(scope);
        }
        declaration = scope;
    }
    namespace
}

fn is_from_library(function: AstCursor) -> bool {
    function.is_in_system_header() || function.name().starts_with("__builtin")
}

fn is_of_a_lambda(function: AstCursor) -> bool {
    function
        .parent()
        .is_some_and(|class| class.of_type().name().starts_with("(lambda"))
}

/// Through its class, its arguments or what it makes.
fn may_call_back(call: AstCursor, callee: AstCursor) -> bool {
    let mut types = vec![call.of_type()];
    types.extend(callee.parent().map(AstCursor::of_type));
    types.extend(call.arguments().into_iter().map(AstCursor::of_type));
    types
        .into_iter()
        .any(|of_type| leads_to_users_code(of_type, 0))
}

fn never_returns(function: AstCursor, name: &str) -> bool {
    let is_listed = NEVER_RETURN.contains(&name) || name.contains("__throw_");
    (is_listed && is_from_library(function)) || function.of_type().name().contains("noreturn")
}

/// The checks know a vector's element, and its length, from its constructor on. `None` for a vector
/// that they can't follow.
fn vector_element(class: AstCursor, method: AstCursor) -> Option<Element> {
    let full_type = class.of_type().name();
    let is_on_the_heap = !full_type.contains(',') || full_type.contains(", std::allocator<");
    if !is_on_the_heap {
        return None;
    }
    if method.kind() == CXCursor_Constructor {
        let length = *method.arguments().first()?;
        if !is_integer(length.of_type()) {
            return None;
        }
    }
    // A vector of `bool` packs its elements into bits.
    element_of(class.of_type().first_template_argument()).filter(|element| &*element.name != "bool")
}

/// What clang turns `<<<...>>>` into a call of, by the version of the toolkit.
const LAUNCH_CONFIGURATION: [&str; 2] = ["cudaConfigureCall", "__cudaPushCallConfiguration"];

/// By the name of the enum behind the runtime's `cudaError_t` or the driver's `CUresult`.
fn is_status(type_name: &str) -> bool {
    type_name.trim_end_matches("_enum").ends_with("cudaError")
}

/// The description that fits a call with so many arguments.
fn described(name: &str, arguments: usize) -> Option<&'static CudaFunction> {
    if !functions::is_cudas(name) {
        return None;
    }
    // The C++ overloads of the allocators only add arguments after the size.
    let is_overloaded = |function: &&CudaFunction| matches!(function.effect, Effect::Allocate(_));
    let exact = calls::named(name).find(|function| function.parameters.len() == arguments);
    exact.or_else(|| calls::named(name).find(is_overloaded))
}

impl<'a> Lowerer<'a> {
    pub(super) fn delete(&mut self, pointer: AstCursor<'a>) -> SourceCall {
        SourceCall {
            is_from_library: true,
            may_call_back: has_users_constructor(pointer.of_type().pointee()),
            pointees: vec![pointee(uncast(pointer))],
            ..SourceCall::plain("delete", vec![self.value(pointer)])
        }
    }

    pub(super) fn call(&mut self, cursor: AstCursor<'a>) -> Option<Expression> {
        let callee = cursor.referenced()?;
        // What a lambda captures has been given up where it was made.
        if !is_function(callee) || callee.is_virtual() || is_of_a_lambda(callee) {
            return None;
        }
        let name = full_name(callee);
        let given = cursor.arguments();
        let of_type = type_of(cursor.of_type());

        // What the compiler generates has no body to lower, so its effect stands in for the call.
        let is_generated = callee.is_defaulted();
        let is_constructor = callee.kind() == CXCursor_Constructor;
        let copies = callee.is_copy_constructor() || callee.is_move_constructor();
        let assigns_bytes = || {
            callee.name() == "operator="
                && (cursor.of_type().is_plain_data() || name.starts_with("dim3"))
        };
        let form = match given[..] {
            [original] if is_generated && copies && !name.starts_with("vector::") => {
                return self.generated_copy(cursor, original);
            }
            [to, value] if is_generated && assigns_bytes() => {
                let store = assignment(self.address(to), self.value(value), of_type);
                Form::Sequence(node(cursor, store), unknown(cursor))
            }
            [] if is_generated && is_constructor => self.default_members(cursor),
            [_, _, _] if name == "dim3::dim3" => self.dim3(cursor, &given),
            _ if is_constructor => {
                Form::Construct(self.source_call(cursor, callee, &name)?, of_type)
            }
            _ => Form::Call(self.source_call(cursor, callee, &name)?),
        };
        Some(node(cursor, form))
    }

    /// `None` if copying a member may do more than copy its bytes.
    fn generated_copy(
        &mut self,
        copy: AstCursor<'a>,
        original: AstCursor<'a>,
    ) -> Option<Expression> {
        for field in copy.of_type().fields() {
            if !field.of_type().is_plain_data() && field.of_type().name() != "dim3" {
                return None;
            }
        }
        Some(self.value(original))
    }

    pub(super) fn source_call(
        &mut self,
        cursor: AstCursor<'a>,
        callee: AstCursor<'a>,
        name: &str,
    ) -> Option<SourceCall> {
        let parameters = callee.arguments();
        let mut given = cursor.arguments();
        let mut arguments = Vec::new();
        let mut pointees = Vec::new();
        if has_this(callee) && callee.kind() != CXCursor_Constructor {
            arguments.push(self.take_object(cursor, &mut given, parameters.len())?);
            pointees.push(None);
        }
        for (index, &argument) in given.iter().enumerate() {
            let parameter = parameters.get(index);
            let is_by_reference =
                parameter.is_some_and(|parameter| is_reference(parameter.of_type()));
            let is_left_out =
                argument.kind() == CXCursor_UnexposedExpr && operands(argument).is_empty();
            arguments.push(match parameter {
                Some(&parameter)
                    if is_left_out && !is_from_library(callee) && has_call(parameter) =>
                {
                    self.opaque(parameter)
                }
                _ => self.address_or_value(argument, is_by_reference),
            });
            pointees.push(pointee(uncast(argument)));
        }

        let key = self.request(callee);
        let is_from_library = is_from_library(callee);
        let mut origins = Vec::new();
        let mut description = None;
        if is_from_library {
            for &argument in &given {
                origins.push(self.origins(&[argument]));
            }
            description = described(name, arguments.len());
            if name.starts_with("vector::")
                && let Some(class) = callee.parent()
            {
                pointees = vec![vector_element(class, callee)];
            }
        } else {
            self.unit.called.push(key.clone());
        }

        // The driver's header turns `cuMemAlloc` into `cuMemAlloc_v2`.
        let public_name = description.map_or(name, |function| function.public_name());
        let result = if is_reference(callee.result_type()) {
            Type::Pointer
        } else {
            type_of(cursor.of_type())
        };
        Some(SourceCall {
            key,
            name: public_name.into(),
            is_from_library,
            may_call_back: is_from_library && may_call_back(cursor, callee),
            never_returns: never_returns(callee, name),
            result,
            described: description,
            gives_status: is_status(&cursor.of_type().name()),
            arguments,
            pointees,
            origins,
            launch: self.launch_configuration(cursor),
        })
    }

    /// The address of the object that a method is called on. An operator has it as an extra first
    /// argument, which is taken out of `given`.
    fn take_object(
        &mut self,
        call: AstCursor<'a>,
        given: &mut Vec<AstCursor<'a>>,
        parameter_count: usize,
    ) -> Option<Expression> {
        if given.len() <= parameter_count
            && let Some(&method) = operands(call).first()
        {
            return match operands(bare(method))[..] {
                [owner] => Some(self.object(owner)),
                _ => Some(this(call)),
            };
        }
        if given.is_empty() {
            return None;
        }
        Some(self.address(given.remove(0)))
    }

    /// What stands in `<<<...>>>`. `None` unless the call is a launch.
    fn launch_configuration(&mut self, call: AstCursor<'a>) -> Option<Vec<Expression>> {
        let is_configuration = |operand: &AstCursor| {
            operand.kind() == CXCursor_CallExpr
                && LAUNCH_CONFIGURATION.contains(&operand.name().as_str())
        };
        let configuration = operands(call).into_iter().find(is_configuration)?;
        let mut values = Vec::new();
        for argument in configuration.arguments() {
            values.push(self.value(argument));
        }
        Some(values)
    }
}
