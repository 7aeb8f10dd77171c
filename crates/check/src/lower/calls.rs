//! Calls, launches, constructors and `new`.

use clang_sys::*;
use cuwhy_cuda::{CudaFunction, Effect, calls};
use cuwhy_rules::functions;

use super::expressions::{bare, node, operands, pointee, uncast};
use super::{FUNCTIONS, Lowerer, element_of, has_this, is_reference, type_of};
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
    let mut scopes = std::iter::successors(function.parent(), |it| it.parent());
    let scope = if has_this(function) {
        scopes.next()
    } else {
        scopes.filter(|it| it.kind() == CXCursor_Namespace).last()
    };
    scope.map(|it| it.name() + "::").unwrap_or_default() + &function.name()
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
    pub(super) fn built_in(&mut self, name: &str, arguments: Vec<AstCursor<'a>>) -> SourceCall {
        let (pointees, arguments) = arguments
            .into_iter()
            .map(|it| (pointee(uncast(it)), self.value(it)))
            .unzip();
        SourceCall {
            key: "".into(),
            name: name.into(),
            is_from_library: true,
            never_returns: false,
            result: Type::Record(0),
            described: None,
            gives_status: false,
            arguments,
            pointees,
            origins: Vec::new(),
            launch: None,
        }
    }

    pub(super) fn call(&mut self, cursor: AstCursor<'a>) -> Option<Expression> {
        let callee = cursor
            .referenced()
            .filter(|it| FUNCTIONS.contains(&it.kind()) && !it.is_virtual())?;
        let (mut given, parameters, name) =
            (cursor.arguments(), callee.arguments(), full_name(callee));
        let is_from_library =
            callee.position().is_in_system_header || callee.name().starts_with("__builtin");
        let (is_constructor, of_type) = (
            callee.kind() == CXCursor_Constructor,
            type_of(cursor.of_type()),
        );
        // What a lambda captures has been given up where it was made.
        if callee
            .parent()
            .is_some_and(|it| it.of_type().name().starts_with("(lambda"))
        {
            return None;
        }
        let is_generated = callee.is_defaulted();
        match given[..] {
            [original]
                if is_generated
                    && (callee.is_copy_constructor() || callee.is_move_constructor())
                    && !name.starts_with("vector::") =>
            {
                let fields = cursor.of_type().fields();
                let is_shallow = fields
                    .iter()
                    .all(|it| it.of_type().is_plain_data() || it.of_type().name() == "dim3");
                return is_shallow.then(|| self.value(original));
            }
            [to, value]
                if is_generated
                    && callee.name() == "operator="
                    && (cursor.of_type().is_plain_data() || name.starts_with("dim3")) =>
            {
                let (to, again) = (self.address(to), node(cursor, Form::Opaque(Vec::new())));
                let store = Form::Store {
                    to,
                    value: self.value(value),
                    of_type,
                    operator: None,
                    gives_old: false,
                };
                return Some(node(cursor, Form::Sequence(node(cursor, store), again)));
            }
            [] if is_constructor && is_generated => {
                return Some(node(cursor, self.default_members(cursor)));
            }
            [_, _, _] if name == "dim3::dim3" => {
                let size = |(axis, size): (u64, AstCursor<'a>)| {
                    (
                        4 * axis,
                        type_of(size.of_type()),
                        if operands(size).is_empty() && size.kind() == CXCursor_UnexposedExpr {
                            node(cursor, Form::Integer(1))
                        } else {
                            self.value(size)
                        },
                    )
                };
                return Some(node(
                    cursor,
                    Form::Braces((0..).zip(given).map(size).collect()),
                ));
            }
            _ => {}
        }
        let first = operands(cursor).first().copied().map(bare);
        let mut arguments = Vec::new();
        if has_this(callee) && !is_constructor {
            arguments.push(
                match first
                    .filter(|_| given.len() <= parameters.len())
                    .map(operands)
                    .as_deref()
                {
                    Some([owner]) => self.object(*owner),
                    Some(_) => self.this(cursor),
                    None => self.address(given.drain(..1.min(given.len())).next()?),
                },
            );
        }
        let mut pointees: Vec<_> = arguments.iter().map(|_| None).collect();
        for (index, &argument) in given.iter().enumerate() {
            let by_reference = parameters
                .get(index)
                .is_some_and(|it| is_reference(it.of_type()));
            arguments.push(if by_reference {
                self.address(argument)
            } else {
                self.value(argument)
            });
            pointees.push(pointee(uncast(argument)));
        }
        if let Some(class) = callee
            .parent()
            .filter(|_| is_from_library && name.starts_with("vector::"))
        {
            // The checks know a vector's length, and its element, from its constructor on.
            let is_counted = parameters
                .first()
                .is_some_and(|it| matches!(type_of(it.of_type()), Type::Integer { .. }));
            let full = class.of_type().name();
            let is_on_the_heap = !full.contains(',') || full.contains(", std::allocator<");
            pointees = vec![
                element_of(class.of_type().first_template_argument()).filter(|it| {
                    is_on_the_heap && &*it.name != "bool" && (is_counted || !is_constructor)
                }),
            ];
        }
        let configuration = operands(cursor).into_iter().find(|it| {
            it.kind() == CXCursor_CallExpr && LAUNCH_CONFIGURATION.contains(&it.name().as_str())
        });
        let origins = given
            .iter()
            .filter(|_| is_from_library)
            .map(|&argument| self.origins(&[argument]))
            .collect();
        let key = self.request(callee);
        self.unit
            .called
            .extend((!is_from_library).then(|| key.clone()));
        let described = if is_from_library {
            described(&name, arguments.len())
        } else {
            None
        };
        let call = SourceCall {
            key,
            result: if is_reference(callee.result_type()) {
                Type::Pointer
            } else {
                of_type
            },
            described,
            gives_status: is_status(&cursor.of_type().name()),
            never_returns: is_from_library
                && (NEVER_RETURN.contains(&name.as_str()) || name.contains("__throw_"))
                || callee.of_type().name().contains("noreturn"),
            // The driver's header turns `cuMemAlloc` into `cuMemAlloc_v2`.
            name: described
                .map_or(name.as_str(), |function| function.public_name())
                .into(),
            is_from_library,
            arguments,
            pointees,
            origins,
            launch: configuration.map(|it| {
                it.arguments()
                    .into_iter()
                    .map(|it| self.value(it))
                    .collect()
            }),
        };
        Some(node(
            cursor,
            if is_constructor {
                Form::Construct(call, of_type)
            } else {
                Form::Call(call)
            },
        ))
    }

    /// What a class's own default values set. The rest is taken to be set too, unless the class is plain data.
    fn default_members(&mut self, cursor: AstCursor<'a>) -> Form {
        let mut default = |field: AstCursor<'a>| {
            let of_type = type_of(field.of_type());
            let value = operands(field)
                .pop()
                .filter(|_| !matches!(of_type, Type::Record(_)) && !field.is_bit_field());
            Some((
                field.bit_offset()? / 8,
                of_type,
                value.map_or_else(
                    || node(cursor, Form::Opaque(Vec::new())),
                    |it| self.value(it),
                ),
            ))
        };
        let members: Option<Vec<_>> = cursor
            .of_type()
            .fields()
            .into_iter()
            .map(&mut default)
            .collect();
        let has_base = cursor.of_type().declaration().is_none_or(|it| {
            it.children()
                .iter()
                .any(|it| it.kind() == CXCursor_CXXBaseSpecifier)
        });
        members
            .filter(|it| !it.is_empty() && !has_base && cursor.of_type().kind() == CXType_Record)
            .map_or(Form::Opaque(Vec::new()), Form::Braces)
    }

    /// libclang does not say which of its parts a `new` has, so the text is asked.
    pub(super) fn new_object(
        &mut self,
        cursor: AstCursor<'a>,
        parts: &[AstCursor<'a>],
    ) -> Option<Form> {
        let (start, created) = (cursor.start(), cursor.of_type().pointee());
        let text = self.text(&start.file);
        let written = text
            .get(start.offset..)?
            .strip_prefix(b"new")?
            .trim_ascii_start();
        let is_array = written
            .iter()
            .find(|byte| b"[({;,)".contains(byte))
            .filter(|_| !written.starts_with(b"("))?
            == &b'[';
        let element = element_of(created).filter(|_| created.kind() != CXType_ConstantArray)?;
        let origins = self.origins(parts.get(..1).unwrap_or_default());
        Some(match parts {
            [count] if is_array => Form::New {
                count: Some(self.value(*count)),
                origins,
                element,
                value: None,
            },
            [count, _] if is_array => Form::New {
                count: Some(self.value(*count)),
                origins,
                element,
                value: Some((node(cursor, Form::Opaque(Vec::new())), Type::Truth)),
            },
            [] | [_] if !is_array => Form::New {
                count: None,
                origins,
                element,
                value: parts.first().map(|&it| (self.value(it), type_of(created))),
            },
            _ => return None,
        })
    }
}
