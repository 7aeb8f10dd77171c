//! From libclang's syntax tree to the IR. Only the user's own functions are lowered.
#![allow(non_upper_case_globals)]

mod calls;
mod expressions;
mod origins;
mod statements;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use clang_sys::*;
use cuwhy_evidence::Location;

use crate::clang::{self, AstCursor};
use crate::ir::*;

/// Deeper code is left opaque.
const DEPTH_LIMIT: usize = 400;
const FUNCTIONS: [CXCursorKind; 5] = [
    CXCursor_FunctionDecl,
    CXCursor_CXXMethod,
    CXCursor_Constructor,
    CXCursor_Destructor,
    CXCursor_ConversionFunction,
];

struct Lowerer<'a> {
    unit: LoweredUnit,
    pending: Vec<AstCursor<'a>>,
    seen: HashSet<Name>,
    depth: usize,
    returns_reference: bool,
    texts: HashMap<String, Vec<u8>>,
    read: &'a dyn Fn(&str) -> Vec<u8>,
}

pub(crate) fn lower<'a>(
    unit: &'a clang::ClangUnit,
    read: &'a dyn Fn(&str) -> Vec<u8>,
) -> LoweredUnit {
    let mut lowerer = Lowerer {
        unit: LoweredUnit::default(),
        pending: Vec::new(),
        seen: HashSet::new(),
        depth: 0,
        returns_reference: false,
        texts: HashMap::new(),
        read,
    };
    let mut scopes = vec![unit.root()];
    while let Some(scope) = scopes.pop() {
        for child in scope
            .children()
            .into_iter()
            .filter(|it| !it.is_in_system_header())
        {
            match child.kind() {
                CXCursor_Namespace
                | CXCursor_LinkageSpec
                | CXCursor_UnexposedDecl
                | CXCursor_StructDecl
                | CXCursor_ClassDecl => scopes.push(child),
                // A member of a template is lowered where it is instantiated.
                kind if FUNCTIONS.contains(&kind)
                    && child
                        .parent()
                        .is_none_or(|it| it.kind() != CXCursor_ClassTemplate) =>
                {
                    _ = lowerer.request(child)
                }
                CXCursor_VarDecl => {
                    let calls = child
                        .descendants()
                        .into_iter()
                        .filter(|it| it.kind() == CXCursor_CallExpr)
                        .filter_map(AstCursor::referenced);
                    lowerer.unit.has_code_before_main |= calls
                        .into_iter()
                        .any(|it| !it.position().is_in_system_header && !it.is_defaulted());
                    lowerer.global(child);
                }
                _ => {}
            }
        }
    }
    while let Some(definition) = lowerer.pending.pop() {
        let function = lowerer.function(definition);
        lowerer
            .unit
            .functions
            .extend(function.map(|function| (definition.identity().into(), function)));
    }
    lowerer.unit
}

fn at(cursor: AstCursor) -> At {
    thread_local!(static NAMES: RefCell<HashMap<String, String>> = RefCell::default());
    let clang::Position { file, line, .. } = cursor.position();
    let file = NAMES.with_borrow_mut(|names| {
        names
            .entry(file)
            .or_insert_with_key(|it| crate::inputs::shown(it))
            .clone()
    });
    Location { file, line }.into()
}

fn is_reference(of_type: clang::ClangType) -> bool {
    [CXType_LValueReference, CXType_RValueReference].contains(&of_type.kind())
}

fn is_array(of_type: clang::ClangType) -> bool {
    [
        CXType_ConstantArray,
        CXType_VariableArray,
        CXType_IncompleteArray,
    ]
    .contains(&of_type.kind())
}

fn type_of(of_type: clang::ClangType) -> Type {
    let size = || of_type.size().unwrap_or(0);
    match of_type.kind() {
        CXType_Bool => Type::Truth,
        CXType_Char_U..=CXType_ULongLong => Type::Integer {
            bytes: size() as u8,
            is_signed: false,
        },
        CXType_Char_S..=CXType_LongLong | CXType_Enum => Type::Integer {
            bytes: size() as u8,
            is_signed: true,
        },
        CXType_Float | CXType_Double | CXType_LongDouble => Type::Float(size() as u8),
        CXType_Pointer | CXType_NullPtr | CXType_LValueReference | CXType_RValueReference => {
            Type::Pointer
        }
        _ => Type::Record(size()),
    }
}

fn element_of(of_type: clang::ClangType) -> Option<Element> {
    let size = if of_type.kind() == CXType_Void {
        1
    } else {
        of_type.size().filter(|&size| size > 0)?
    };
    Some(Element {
        name: of_type
            .name()
            .replace("const ", "")
            .replace("volatile ", "")
            .replace("*const", "*")
            .replace("*__restrict", "*")
            .into(),
        size,
    })
}

/// One that the user wrote, for the class or for a part of it.
fn has_destructor(of_type: clang::ClangType, depth: usize) -> bool {
    let is_class = of_type.kind() == CXType_Record && !of_type.is_plain_data() && depth < 8;
    let Some(class) = of_type
        .declaration()
        .filter(|it| is_class && !it.position().is_in_system_header)
    else {
        return false;
    };
    // An instance of a template shows no members.
    let members = class.children();
    members.is_empty()
        || members
            .iter()
            .any(|it| [CXCursor_Destructor, CXCursor_CXXBaseSpecifier].contains(&it.kind()))
        || of_type
            .fields()
            .iter()
            .any(|it| has_destructor(it.of_type(), depth + 1))
}

fn annotations(declaration: AstCursor) -> Vec<String> {
    declaration
        .children()
        .into_iter()
        .filter(|it| it.kind() == CXCursor_AnnotateAttr)
        .map(AstCursor::name)
        .collect()
}

fn has_this(function: AstCursor) -> bool {
    function.kind() != CXCursor_FunctionDecl
        && FUNCTIONS.contains(&function.kind())
        && !function.is_static_method()
}

/// A local's own name for it would be the same in each instance of a template, which does no harm.
fn key_of(declaration: AstCursor) -> Name {
    if declaration.has_global_storage() {
        declaration.identity()
    } else {
        format!("{}#{}", declaration.name(), declaration.hash())
    }
    .into()
}

impl<'a> Lowerer<'a> {
    fn text(&mut self, file: &str) -> &[u8] {
        self.texts
            .entry(file.into())
            .or_insert_with(|| (self.read)(file))
    }

    /// Returns its key.
    fn request(&mut self, function: AstCursor<'a>) -> Name {
        let key: Name = function.identity().into();
        if let Some(definition) = function
            .definition()
            .filter(|it| !it.position().is_in_system_header)
            && self.seen.insert(key.clone())
        {
            self.pending.push(definition);
        }
        key
    }

    fn function(&mut self, definition: AstCursor<'a>) -> Option<Function> {
        let (children, at) = (definition.children(), at(definition));
        let body = *children
            .iter()
            .rfind(|it| [CXCursor_CompoundStmt, CXCursor_CXXTryStmt].contains(&it.kind()))?;
        self.returns_reference = is_reference(definition.result_type());
        let this = has_this(definition).then(|| Declaration {
            key: "this".into(),
            name: "this".into(),
            at: at.clone(),
            storage: StorageClass::Stack,
            of_type: Type::Pointer,
            element: None,
            length: None,
            length_origins: SizeOrigins::default(),
            value: None,
            is_constant: false,
            is_volatile: false,
            has_destructor: false,
            destructor: None,
        });
        let parameters = this
            .into_iter()
            .chain(
                definition
                    .arguments()
                    .into_iter()
                    .map(|it| self.declaration(it)),
            )
            .collect();
        let mut statements = if definition.kind() == CXCursor_Constructor {
            self.initialisers(definition, &children)
        } else {
            Vec::new()
        };
        let jumps = body
            .descendants()
            .into_iter()
            .filter(|it| it.kind() == CXCursor_GotoStmt);
        let goes_back = |jump: AstCursor| {
            jump.referenced()
                .is_none_or(|label| label.position().offset < jump.position().offset)
        };
        if jumps.into_iter().any(goes_back) {
            self.unit.passed_over.push((at, definition.name().into()));
            return None;
        }
        let (start, end) = (body.start(), body.end());
        let text = self
            .text(&start.file)
            .get(start.offset..end.offset)
            .unwrap_or_default();
        let differs_on_the_device = text.windows(13).any(|it| it == b"__CUDA_ARCH__");
        statements.push(self.statement(body));
        Some(Function {
            name: definition.name().into(),
            at,
            is_kernel: children
                .iter()
                .any(|it| it.kind() == CXCursor_CUDAGlobalAttr),
            differs_on_the_device,
            is_on_device: annotations(definition).iter().any(|it| it == "device"),
            parameters,
            body: Statement::Block(statements),
        })
    }

    /// What a constructor does before its body. A member that it does not mention is taken to be set.
    fn initialisers(
        &mut self,
        constructor: AstCursor<'a>,
        children: &[AstCursor<'a>],
    ) -> Vec<Statement> {
        let written = children
            .windows(2)
            .filter(|pair| pair[0].kind() == CXCursor_MemberRef && pair[1].is_expression());
        let written: Vec<_> = written
            .filter_map(|pair| Some((pair[0].referenced()?, pair[1])))
            .collect();
        let fields = constructor
            .parent()
            .map(|class| class.of_type().fields())
            .unwrap_or_default();
        let mut initialise = |field: AstCursor<'a>| {
            let default = || {
                field
                    .children()
                    .into_iter()
                    .rfind(|it| it.is_expression())
                    .filter(|_| !is_array(field.of_type()) && !field.is_bit_field())
            };
            let value = written
                .iter()
                .find(|(member, _)| member.name() == field.name())
                .map(|it| it.1)
                .or_else(default)?;
            let to = self.member(self.this(value), field, value)?;
            let value = if is_reference(field.of_type()) {
                self.address(value)
            } else {
                self.value(value)
            };
            Some(Statement::Expression(Expression {
                at: to.at.clone(),
                form: Form::Store {
                    to,
                    value,
                    of_type: type_of(field.of_type()),
                    operator: None,
                    gives_old: false,
                }
                .into(),
            }))
        };
        fields.into_iter().filter_map(&mut initialise).collect()
    }

    fn declaration(&mut self, variable: AstCursor<'a>) -> Declaration {
        let (declared, marks) = (variable.of_type(), annotations(variable));
        let (has, is_parameter) = (
            |mark: &str| marks.iter().any(|it| it == mark),
            variable.kind() == CXCursor_ParmDecl,
        );
        let is_sized_later = declared.kind() == CXType_VariableArray && !is_parameter;
        let innermost =
            std::iter::successors(Some(declared), |it| is_array(*it).then(|| it.element()))
                .last()
                .unwrap_or(declared);
        // The lengths come last to first.
        let lengths = || {
            variable
                .children()
                .into_iter()
                .filter(|it| it.is_expression() && it.kind() != CXCursor_InitListExpr)
        };
        let length_origins = if is_array(declared) {
            self.origins(&lengths().collect::<Vec<_>>())
        } else {
            SizeOrigins::default()
        };
        let lengths: Vec<_> = is_sized_later
            .then(lengths)
            .into_iter()
            .flatten()
            .map(|it| self.value(it))
            .collect();
        let times = |a: Expression, b| Expression {
            at: a.at.clone(),
            form: Form::Binary(
                Operator::Multiply,
                a,
                b,
                Type::Integer {
                    bytes: 8,
                    is_signed: true,
                },
            )
            .into(),
        };
        let class = declared
            .declaration()
            .filter(|_| has_destructor(declared, 0));
        let destructor = class.and_then(|it| {
            it.children()
                .into_iter()
                .find(|it| it.kind() == CXCursor_Destructor)
        });
        let value = variable.initialiser().filter(|_| !is_parameter);
        Declaration {
            key: key_of(variable),
            name: variable.name().into(),
            at: at(variable),
            storage: match () {
                () if has("managed") => StorageClass::Managed,
                () if has("shared") && variable.is_extern() => StorageClass::DynamicShared,
                () if has("shared") => StorageClass::Shared,
                () if has("device") => StorageClass::Symbol,
                () if variable.has_global_storage() => StorageClass::Global,
                () => StorageClass::Stack,
            },
            of_type: if is_parameter && is_array(declared) {
                Type::Pointer
            } else {
                type_of(if is_sized_later { innermost } else { declared })
            },
            element: element_of(innermost).filter(|_| is_array(declared) && !is_parameter),
            length: lengths.into_iter().reduce(times),
            length_origins,
            value: value.map(|it| {
                if is_reference(declared) {
                    self.address(it)
                } else {
                    self.value(it)
                }
            }),
            has_destructor: has_destructor(innermost, 0),
            destructor: destructor.map(|it| self.request(it)),
            is_constant: innermost.is_const() || declared.is_const(),
            is_volatile: innermost.is_volatile()
                || variable.has_global_storage()
                    && variable.definition().is_none()
                    && !has("shared")
                    && !has("device"),
        }
    }
}
