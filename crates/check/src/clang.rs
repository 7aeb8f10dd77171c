//! libclang behind safe types. It is loaded at run time, and each thread that uses it must be given it.
#![allow(non_upper_case_globals)]

use std::ffi::{CStr, CString};
use std::marker::PhantomData;
use std::ops::Range;
use std::path::Path;
use std::ptr::null_mut;

use clang_sys::*;
pub(crate) use clang_sys::{get_library as library, set_library as use_library};

pub(crate) struct ClangUnit {
    index: CXIndex,
    unit: CXTranslationUnit,
}

// SAFETY: libclang lets any thread use a unit, one at a time.
unsafe impl Send for ClangUnit {}

/// A word or a sign as it is written, also in a directive or in lines that `#if` leaves out. No comments.
#[derive(Clone)]
pub(crate) struct Token {
    pub span: Range<usize>,
    pub line: u32,
}

/// Cursors and types point into their unit, which the lifetime keeps alive. That is all that libclang asks of them.
#[derive(Clone, Copy)]
pub(crate) struct AstCursor<'a>(CXCursor, PhantomData<&'a ClangUnit>);

#[derive(Clone, Copy)]
pub(crate) struct ClangType<'a>(CXType, PhantomData<&'a ClangUnit>);

pub(crate) struct Position {
    pub file: String,
    pub line: u32,
    pub offset: usize,
    pub is_in_system_header: bool,
}

pub(crate) struct Diagnostic {
    pub is_fatal: bool,
    /// It is about the grammar, and not about types or sides.
    pub is_in_parsing: bool,
    pub message: String,
    pub at: Position,
}

/// Looks in the folder, or else in the usual places. It takes a libclang that can name operators: 17 or later.
pub(crate) fn load(folder: Option<&Path>) -> bool {
    // SAFETY: this is done before any other thread is started.
    unsafe {
        folder.inspect(|it| std::env::set_var("LIBCLANG_PATH", it));
        // It then parses on the caller's stack, which is far larger than its own.
        std::env::set_var("LIBCLANG_NOTHREADS", "1");
    }
    clang_sys::load().is_ok() && clang_getCursorBinaryOperatorKind::is_loaded()
}

pub(crate) fn version() -> String {
    // SAFETY: takes nothing.
    text(unsafe { clang_getClangVersion() })
}

fn text(string: CXString) -> String {
    // SAFETY: the string is libclang's, and is copied before it is released, once.
    unsafe {
        let start = clang_getCString(string);
        let text = if start.is_null() {
            String::new()
        } else {
            CStr::from_ptr(start).to_string_lossy().into_owned()
        };
        clang_disposeString(string);
        text
    }
}

/// Inside a macro, this is where the macro is used.
fn position(location: CXSourceLocation) -> Position {
    let (mut file, mut line, mut offset) = (null_mut(), 0, 0);
    // SAFETY: writes to locals. A location with no file gives a null file, which has an empty name.
    unsafe {
        clang_getFileLocation(location, &mut file, &mut line, null_mut(), &mut offset);
        let is_in_system_header = clang_Location_isInSystemHeader(location) != 0;
        Position {
            file: text(clang_getFileName(file)),
            line,
            offset: offset as usize,
            is_in_system_header,
        }
    }
}

impl ClangUnit {
    /// `overlays` are read in place of the files of those names.
    pub(crate) fn parse(path: &str, flags: &[String], overlays: &[(&str, &[u8])]) -> Option<Self> {
        let c = |text: &str| CString::new(text).ok();
        let (path, flags) = (
            c(path)?,
            flags.iter().map(|it| c(it)).collect::<Option<Vec<_>>>()?,
        );
        let names = overlays
            .iter()
            .map(|(name, _)| c(name))
            .collect::<Option<Vec<_>>>()?;
        let pointers: Vec<_> = flags.iter().map(|flag| flag.as_ptr()).collect();
        let unsaved = |(name, (_, bytes)): (&CString, &(&str, &[u8]))| CXUnsavedFile {
            Filename: name.as_ptr(),
            Contents: bytes.as_ptr().cast(),
            Length: bytes.len() as _,
        };
        let mut files: Vec<_> = names.iter().zip(overlays).map(unsaved).collect();
        // SAFETY: every pointer is to a local that outlives the call, with its length. libclang copies what it keeps.
        unsafe {
            let mut unit = Self {
                index: clang_createIndex(0, 0),
                unit: null_mut(),
            };
            let status = clang_parseTranslationUnit2(
                unit.index,
                path.as_ptr(),
                pointers.as_ptr(),
                pointers.len() as _,
                files.as_mut_ptr(),
                files.len() as _,
                CXTranslationUnit_DetailedPreprocessingRecord,
                &mut unit.unit,
            );
            (status == CXError_Success).then_some(unit)
        }
    }

    pub(crate) fn root(&self) -> AstCursor<'_> {
        // SAFETY: the unit is alive.
        AstCursor(
            unsafe { clang_getTranslationUnitCursor(self.unit) },
            PhantomData,
        )
    }

    pub(crate) fn users_includes(&self) -> Vec<String> {
        extern "C" fn note(file: CXFile, _: *mut CXSourceLocation, depth: u32, data: CXClientData) {
            // SAFETY: it is the vector below, which nothing else touches during the visit.
            unsafe { &mut *data.cast::<Vec<CXFile>>() }.extend((depth > 0).then_some(file));
        }
        let mut files = Vec::<CXFile>::new();
        // SAFETY: the unit is alive, and so is the vector. The files are the unit's.
        let starts: Vec<_> = unsafe {
            clang_getInclusions(self.unit, note, (&raw mut files).cast());
            files
                .into_iter()
                .map(|file| position(clang_getLocationForOffset(self.unit, file, 0)))
                .collect()
        };
        starts
            .into_iter()
            .filter(|it| !it.is_in_system_header && Path::new(&it.file).is_file())
            .map(|it| it.file)
            .collect()
    }

    /// Those of a whole file, which is `length` bytes long.
    pub(crate) fn tokens(&self, file: &str, length: usize) -> Vec<Token> {
        let Ok(name) = CString::new(file) else {
            return Vec::new();
        };
        let (mut first, mut count) = (null_mut(), 0);
        // SAFETY: the unit is alive. libclang gives `count` tokens, which are released once, after their last use.
        unsafe {
            let file = clang_getFile(self.unit, name.as_ptr());
            let [start, end] = [0, length as u32]
                .map(|offset| clang_getLocationForOffset(self.unit, file, offset));
            clang_tokenize(
                self.unit,
                clang_getRange(start, end),
                &mut first,
                &mut count,
            );
            let mut tokens = Vec::new();
            for token in (0..count as usize).map(|index| *first.add(index)) {
                let extent = clang_getTokenExtent(self.unit, token);
                let (mut line, mut start, mut end) = (0, 0, 0);
                clang_getFileLocation(
                    clang_getRangeStart(extent),
                    null_mut(),
                    &mut line,
                    null_mut(),
                    &mut start,
                );
                clang_getFileLocation(
                    clang_getRangeEnd(extent),
                    null_mut(),
                    null_mut(),
                    null_mut(),
                    &mut end,
                );
                if clang_getTokenKind(token) != CXToken_Comment {
                    tokens.push(Token {
                        span: start as usize..end as usize,
                        line,
                    });
                }
            }
            clang_disposeTokens(self.unit, first, count);
            tokens
        }
    }

    pub(crate) fn errors(&self) -> Vec<Diagnostic> {
        // SAFETY: the unit is alive, and each diagnostic is released once, after its last use.
        let read = |index| unsafe {
            let raw = clang_getDiagnostic(self.unit, index);
            let severity = clang_getDiagnosticSeverity(raw);
            let diagnostic = Diagnostic {
                is_fatal: severity == CXDiagnostic_Fatal,
                is_in_parsing: text(clang_getDiagnosticCategoryText(raw)) == "Parse Issue",
                message: text(clang_getDiagnosticSpelling(raw)),
                at: position(clang_getDiagnosticLocation(raw)),
            };
            clang_disposeDiagnostic(raw);
            (severity >= CXDiagnostic_Error).then_some(diagnostic)
        };
        // SAFETY: the unit is alive.
        (0..unsafe { clang_getNumDiagnostics(self.unit) })
            .filter_map(read)
            .collect()
    }
}

impl Drop for ClangUnit {
    fn drop(&mut self) {
        // SAFETY: nothing borrows them any more. A null unit is allowed.
        unsafe {
            clang_disposeTranslationUnit(self.unit);
            clang_disposeIndex(self.index);
        }
    }
}

/// Defines methods that each make one call with `self`.
macro_rules! getters {
    ($($name:ident -> $result:ty: $function:ident $then:expr;)*) => {$(
        pub(crate) fn $name(self) -> $result {
            // SAFETY: the unit is alive, and libclang answers for a cursor or a type of any kind.
            ($then)(unsafe { $function(self.0) })
        }
    )*};
}

/// # Safety
/// The cursor's unit must be alive.
unsafe fn cursor_is_in_system_header(cursor: CXCursor) -> u32 {
    // SAFETY: the caller's promise.
    unsafe { clang_Location_isInSystemHeader(clang_getCursorLocation(cursor)) as u32 }
}

/// The same declaration, statement or expression.
impl PartialEq for AstCursor<'_> {
    fn eq(&self, other: &Self) -> bool {
        // SAFETY: their units are alive.
        unsafe { clang_equalCursors(self.0, other.0) != 0 }
    }
}

fn is_true(value: u32) -> bool {
    value != 0
}

impl<'a> AstCursor<'a> {
    fn new(raw: CXCursor) -> Option<Self> {
        // SAFETY: looks only at the struct.
        (unsafe { clang_Cursor_isNull(raw) == 0 && clang_isInvalid(raw.kind) == 0 })
            .then_some(Self(raw, PhantomData))
    }

    getters! {
        name -> String: clang_getCursorSpelling text;
        identity -> String: clang_getCursorUSR text;
        position -> Position: clang_getCursorLocation position;
        referenced -> Option<Self>: clang_getCursorReferenced Self::new;
        definition -> Option<Self>: clang_getCursorDefinition Self::new;
        parent -> Option<Self>: clang_getCursorSemanticParent Self::new;
        initialiser -> Option<Self>: clang_Cursor_getVarDeclInitializer Self::new;
        of_type -> ClangType<'a>: clang_getCursorType ClangType::new;
        result_type -> ClangType<'a>: clang_getCursorResultType ClangType::new;
        binary_operator -> i32: clang_getCursorBinaryOperatorKind |it| it;
        unary_operator -> i32: clang_getCursorUnaryOperatorKind |it| it;
        bit_offset -> Option<u64>: clang_Cursor_getOffsetOfField |it: i64| it.try_into().ok();
        is_bit_field -> bool: clang_Cursor_isBitField is_true;
        is_static_method -> bool: clang_CXXMethod_isStatic is_true;
        is_virtual -> bool: clang_CXXMethod_isVirtual is_true;
        is_defaulted -> bool: clang_CXXMethod_isDefaulted is_true;
        is_copy_constructor -> bool: clang_CXXConstructor_isCopyConstructor is_true;
        is_move_constructor -> bool: clang_CXXConstructor_isMoveConstructor is_true;
        has_global_storage -> bool: clang_Cursor_hasVarDeclGlobalStorage |it| it == 1;
        is_extern -> bool: clang_Cursor_hasVarDeclExternalStorage |it| it == 1;
        hash -> u32: clang_hashCursor |it| it;
        is_in_system_header -> bool: cursor_is_in_system_header is_true;
    }

    pub(crate) fn kind(self) -> CXCursorKind {
        self.0.kind
    }

    pub(crate) fn is_expression(self) -> bool {
        // SAFETY: takes a plain number.
        unsafe { clang_isExpression(self.0.kind) != 0 }
    }

    /// Of the text that it is written in, or of the macro that it comes from.
    pub(crate) fn span(self) -> Range<usize> {
        self.start().offset..self.end().offset
    }

    pub(crate) fn start(self) -> Position {
        // SAFETY: the unit is alive.
        position(unsafe { clang_getRangeStart(clang_getCursorExtent(self.0)) })
    }

    pub(crate) fn end(self) -> Position {
        // SAFETY: the unit is alive.
        position(unsafe { clang_getRangeEnd(clang_getCursorExtent(self.0)) })
    }

    fn visit(self, how: CXChildVisitResult) -> Vec<Self> {
        extern "C" fn note(child: CXCursor, _: CXCursor, data: CXClientData) -> CXChildVisitResult {
            // SAFETY: it is the pair below, which nothing else touches during the visit.
            let (found, how) = unsafe { &mut *data.cast::<(Vec<CXCursor>, CXChildVisitResult)>() };
            found.push(child);
            *how
        }
        let mut data = (Vec::<CXCursor>::new(), how);
        // SAFETY: the unit is alive, and so is `data`.
        unsafe { clang_visitChildren(self.0, note, (&raw mut data).cast()) };
        data.0
            .into_iter()
            .map(|raw| Self(raw, PhantomData))
            .collect()
    }

    pub(crate) fn children(self) -> Vec<Self> {
        self.visit(CXChildVisit_Continue)
    }

    pub(crate) fn descendants(self) -> Vec<Self> {
        self.visit(CXChildVisit_Recurse)
    }

    /// Of a call, or the parameters of a function.
    pub(crate) fn arguments(self) -> Vec<Self> {
        // SAFETY: the unit is alive, and each index is below the count.
        unsafe {
            (0..clang_Cursor_getNumArguments(self.0).max(0) as u32)
                .filter_map(|index| Self::new(clang_Cursor_getArgument(self.0, index)))
                .collect()
        }
    }

    /// The value of a constant expression: an integer, or else a floating-point number.
    pub(crate) fn evaluate(self) -> Option<Result<i128, f64>> {
        // SAFETY: the unit is alive. The result is read as its kind says, and released once.
        unsafe {
            let result = Some(clang_Cursor_Evaluate(self.0)).filter(|it| !it.is_null())?;
            let value = match clang_EvalResult_getKind(result) {
                CXEval_Int if clang_EvalResult_isUnsignedInt(result) != 0 => {
                    Some(Ok(clang_EvalResult_getAsUnsigned(result).into()))
                }
                CXEval_Int => Some(Ok(clang_EvalResult_getAsLongLong(result).into())),
                CXEval_Float => Some(Err(clang_EvalResult_getAsDouble(result))),
                _ => None,
            };
            clang_EvalResult_dispose(result);
            value
        }
    }
}

impl<'a> ClangType<'a> {
    /// Without typedefs.
    fn new(raw: CXType) -> Self {
        // SAFETY: the unit is alive.
        Self(unsafe { clang_getCanonicalType(raw) }, PhantomData)
    }

    getters! {
        name -> String: clang_getTypeSpelling text;
        pointee -> Self: clang_getPointeeType Self::new;
        element -> Self: clang_getArrayElementType Self::new;
        declaration -> Option<AstCursor<'a>>: clang_getTypeDeclaration AstCursor::new;
        is_const -> bool: clang_isConstQualifiedType is_true;
        is_volatile -> bool: clang_isVolatileQualifiedType is_true;
        is_plain_data -> bool: clang_isPODType is_true;
    }

    pub(crate) fn kind(self) -> CXTypeKind {
        self.0.kind
    }

    pub(crate) fn size(self) -> Option<u64> {
        // libclang can crash on the placeholder types, which have no size anyway.
        let has_size = ![
            CXType_Invalid,
            CXType_Unexposed,
            CXType_Overload,
            CXType_Dependent,
            CXType_Auto,
        ]
        .contains(&self.0.kind);
        // SAFETY: the unit is alive.
        has_size
            .then(|| unsafe { clang_Type_getSizeOf(self.0) })?
            .try_into()
            .ok()
    }

    /// What `[0]` gives, of a pointer or of an array.
    pub(crate) fn indexed(self) -> Self {
        if self.kind() == CXType_Pointer {
            self.pointee()
        } else {
            self.element()
        }
    }

    pub(crate) fn alignment(self) -> Option<u64> {
        self.size()?;
        // SAFETY: the unit is alive, and the type has a size.
        unsafe { clang_Type_getAlignOf(self.0) }.try_into().ok()
    }

    pub(crate) fn first_template_argument(self) -> Self {
        // SAFETY: the unit is alive; any other type gives an invalid one.
        Self::new(unsafe { clang_Type_getTemplateArgumentAsType(self.0, 0) })
    }

    pub(crate) fn fields(self) -> Vec<AstCursor<'a>> {
        extern "C" fn note(field: CXCursor, data: CXClientData) -> CXVisitorResult {
            // SAFETY: it is the vector below, which nothing else touches during the visit.
            unsafe { &mut *data.cast::<Vec<CXCursor>>() }.push(field);
            CXVisit_Continue
        }
        let mut found = Vec::<CXCursor>::new();
        // SAFETY: the unit is alive, and so is the vector.
        unsafe { clang_Type_visitFields(self.0, note, (&raw mut found).cast()) };
        found
            .into_iter()
            .map(|raw| AstCursor(raw, PhantomData))
            .collect()
    }
}
