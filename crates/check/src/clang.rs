//! libclang behind safe types. It is loaded at run time, and each thread that uses it must be given
//! it.
#![allow(non_upper_case_globals)]

use std::convert::identity;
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

/// A word or a sign as it is written, also in a directive or in lines that `#if` leaves out. No
/// comments.
#[derive(Clone)]
pub(crate) struct Token {
    pub span: Range<usize>,
    pub line: u32,
}

/// Cursors and types point into their unit, which the lifetime keeps alive. That is all that
/// libclang asks of them.
#[derive(Clone, Copy)]
pub(crate) struct AstCursor<'a> {
    raw: CXCursor,
    unit: PhantomData<&'a ClangUnit>,
}

#[derive(Clone, Copy)]
pub(crate) struct ClangType<'a> {
    raw: CXType,
    unit: PhantomData<&'a ClangUnit>,
}

/// The value of a constant expression.
pub(crate) enum ClangConstant {
    Integer(i128),
    Float(f64),
}

pub(crate) struct ClangPosition {
    pub file: String,
    pub line: u32,
    pub offset: usize,
    pub is_in_system_header: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum AtFatalError {
    Stop,
    GoOn,
}

pub(crate) struct Diagnostic {
    pub is_fatal: bool,
    /// It is about the grammar, and not about types or sides.
    pub is_in_parsing: bool,
    pub message: String,
    pub at: ClangPosition,
}

/// Looks in the folder, or else in the usual places. It takes a libclang that can name operators:
/// 17 or later.
pub(crate) fn load(folder: Option<&Path>) -> bool {
    // SAFETY: this is done before any other thread is started.
    unsafe {
        if let Some(folder) = folder {
            std::env::set_var("LIBCLANG_PATH", folder);
        }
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
fn position(location: CXSourceLocation) -> ClangPosition {
    let mut file = null_mut();
    let mut line = 0;
    let mut offset = 0;
    // SAFETY: writes to locals. A location with no file gives a null file, which has an empty name.
    unsafe {
        clang_getFileLocation(location, &mut file, &mut line, null_mut(), &mut offset);
        let is_in_system_header = clang_Location_isInSystemHeader(location) != 0;
        ClangPosition {
            file: text(clang_getFileName(file)),
            line,
            offset: offset as usize,
            is_in_system_header,
        }
    }
}

/// Quicker than [`position`], since it does not copy the file's name.
fn line_and_offset(location: CXSourceLocation) -> (u32, usize) {
    let mut line = 0;
    let mut offset = 0;
    // SAFETY: writes to locals, and skips what is given as null.
    unsafe { clang_getFileLocation(location, null_mut(), &mut line, null_mut(), &mut offset) };
    (line, offset as usize)
}

impl ClangUnit {
    /// `overlays` are read in place of the files of those names.
    pub(crate) fn parse(
        path: &str,
        flags: &[String],
        overlays: &[(&str, &[u8])],
        at_fatal: AtFatalError,
    ) -> Option<Self> {
        let mut options = CXTranslationUnit_DetailedPreprocessingRecord;
        if at_fatal == AtFatalError::GoOn {
            options |= CXTranslationUnit_KeepGoing;
        }
        let path = CString::new(path).ok()?;
        let mut c_flags = Vec::new();
        for flag in flags {
            c_flags.push(CString::new(flag.as_str()).ok()?);
        }
        let pointers: Vec<_> = c_flags.iter().map(|flag| flag.as_ptr()).collect();

        let mut c_overlays = Vec::new();
        for &(name, bytes) in overlays {
            c_overlays.push((CString::new(name).ok()?, bytes));
        }
        let mut files = Vec::new();
        for (name, bytes) in &c_overlays {
            files.push(CXUnsavedFile {
                Filename: name.as_ptr(),
                Contents: bytes.as_ptr().cast(),
                Length: bytes.len() as _,
            });
        }
        // SAFETY: every pointer is to a local that outlives the call, with its length. libclang
        // copies what it keeps.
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
                options,
                &mut unit.unit,
            );
            (status == CXError_Success).then_some(unit)
        }
    }

    pub(crate) fn root(&self) -> AstCursor<'_> {
        // SAFETY: the unit is alive.
        let raw = unsafe { clang_getTranslationUnitCursor(self.unit) };
        AstCursor::from_raw(raw)
    }

    pub(crate) fn users_includes(&self) -> Vec<String> {
        extern "C" fn note(file: CXFile, _: *mut CXSourceLocation, depth: u32, data: CXClientData) {
            // SAFETY: it is the vector below, which nothing else touches during the visit.
            let files = unsafe { &mut *data.cast::<Vec<CXFile>>() };
            // The unit's own file has depth 0.
            if depth > 0 {
                files.push(file);
            }
        }
        let mut files = Vec::<CXFile>::new();
        // SAFETY: the unit is alive, and so is the vector.
        unsafe { clang_getInclusions(self.unit, note, (&raw mut files).cast()) };

        let mut includes = Vec::new();
        for file in files {
            // SAFETY: the unit is alive, and the file is one of its own.
            let start = position(unsafe { clang_getLocationForOffset(self.unit, file, 0) });
            if !start.is_in_system_header && Path::new(&start.file).is_file() {
                includes.push(start.file);
            }
        }
        includes
    }

    /// Those of a whole file, which is `length` bytes long.
    pub(crate) fn tokens(&self, file: &str, length: usize) -> Vec<Token> {
        let Ok(name) = CString::new(file) else {
            return Vec::new();
        };
        let mut first = null_mut();
        let mut count = 0;
        // SAFETY: the unit is alive, and the pointers are to locals.
        unsafe {
            let file = clang_getFile(self.unit, name.as_ptr());
            let start = clang_getLocationForOffset(self.unit, file, 0);
            let end = clang_getLocationForOffset(self.unit, file, length as u32);
            let whole = clang_getRange(start, end);
            clang_tokenize(self.unit, whole, &mut first, &mut count);
        }
        let mut tokens = Vec::new();
        for index in 0..count as usize {
            // SAFETY: libclang has given `count` tokens of this unit, which are not yet released.
            unsafe {
                let token = *first.add(index);
                if clang_getTokenKind(token) == CXToken_Comment {
                    continue;
                }
                let extent = clang_getTokenExtent(self.unit, token);
                let (line, start) = line_and_offset(clang_getRangeStart(extent));
                let (_, end) = line_and_offset(clang_getRangeEnd(extent));
                tokens.push(Token {
                    span: start..end,
                    line,
                });
            }
        }
        // SAFETY: they are released once, after their last use.
        unsafe { clang_disposeTokens(self.unit, first, count) };
        tokens
    }

    pub(crate) fn errors(&self) -> Vec<Diagnostic> {
        // SAFETY: the unit is alive.
        let count = unsafe { clang_getNumDiagnostics(self.unit) };
        let mut errors = Vec::new();
        for index in 0..count {
            // SAFETY: the unit is alive, and the diagnostic is released once, after its last use.
            unsafe {
                let raw = clang_getDiagnostic(self.unit, index);
                let severity = clang_getDiagnosticSeverity(raw);
                if severity >= CXDiagnostic_Error {
                    errors.push(Diagnostic {
                        is_fatal: severity == CXDiagnostic_Fatal,
                        is_in_parsing: text(clang_getDiagnosticCategoryText(raw)) == "Parse Issue",
                        message: text(clang_getDiagnosticSpelling(raw)),
                        at: position(clang_getDiagnosticLocation(raw)),
                    });
                }
                clang_disposeDiagnostic(raw);
            }
        }
        errors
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

/// Defines methods that each make one call with `self`. A line gives the method, its result,
/// libclang's function, and the function that converts what that returns.
macro_rules! getters {
    ($($name:ident -> $result:ty: $function:ident => $convert:expr;)*) => {$(
        pub(crate) fn $name(self) -> $result {
            // SAFETY: the unit is alive, and libclang answers for a cursor or a type of any kind.
            let answer = unsafe { $function(self.raw) };
            $convert(answer)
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
        unsafe { clang_equalCursors(self.raw, other.raw) != 0 }
    }
}

fn is_true(value: u32) -> bool {
    value != 0
}

/// For the questions to which libclang answers -1 if they don't apply.
fn is_yes(answer: u32) -> bool {
    answer == 1
}

/// libclang gives its errors as negative sizes and offsets.
fn unless_negative(value: i64) -> Option<u64> {
    value.try_into().ok()
}

/// What a visit of a cursor's parts carries along.
struct CursorVisit {
    found: Vec<CXCursor>,
    /// Whether to go into the parts of each part.
    how: CXChildVisitResult,
}

impl<'a> AstCursor<'a> {
    fn from_raw(raw: CXCursor) -> Self {
        Self {
            raw,
            unit: PhantomData,
        }
    }

    fn if_valid(raw: CXCursor) -> Option<Self> {
        // SAFETY: looks only at the struct.
        let is_valid = unsafe { clang_Cursor_isNull(raw) == 0 && clang_isInvalid(raw.kind) == 0 };
        is_valid.then_some(Self::from_raw(raw))
    }

    getters! {
        name -> String: clang_getCursorSpelling => text;
        identity -> String: clang_getCursorUSR => text;
        position -> ClangPosition: clang_getCursorLocation => position;
        referenced -> Option<Self>: clang_getCursorReferenced => Self::if_valid;
        definition -> Option<Self>: clang_getCursorDefinition => Self::if_valid;
        parent -> Option<Self>: clang_getCursorSemanticParent => Self::if_valid;
        initialiser -> Option<Self>: clang_Cursor_getVarDeclInitializer => Self::if_valid;
        of_type -> ClangType<'a>: clang_getCursorType => ClangType::new;
        result_type -> ClangType<'a>: clang_getCursorResultType => ClangType::new;
        binary_operator -> i32: clang_getCursorBinaryOperatorKind => identity;
        unary_operator -> i32: clang_getCursorUnaryOperatorKind => identity;
        bit_offset -> Option<u64>: clang_Cursor_getOffsetOfField => unless_negative;
        template -> Option<Self>: clang_getSpecializedCursorTemplate => Self::if_valid;
        is_invalid -> bool: clang_isInvalidDeclaration => is_true;
        is_definition -> bool: clang_isCursorDefinition => is_true;
        is_bit_field -> bool: clang_Cursor_isBitField => is_true;
        is_static_method -> bool: clang_CXXMethod_isStatic => is_true;
        is_virtual -> bool: clang_CXXMethod_isVirtual => is_true;
        is_defaulted -> bool: clang_CXXMethod_isDefaulted => is_true;
        is_copy_constructor -> bool: clang_CXXConstructor_isCopyConstructor => is_true;
        is_move_constructor -> bool: clang_CXXConstructor_isMoveConstructor => is_true;
        has_global_storage -> bool: clang_Cursor_hasVarDeclGlobalStorage => is_yes;
        is_extern -> bool: clang_Cursor_hasVarDeclExternalStorage => is_yes;
        hash -> u32: clang_hashCursor => identity;
        is_in_system_header -> bool: cursor_is_in_system_header => is_true;
    }

    pub(crate) fn kind(self) -> CXCursorKind {
        self.raw.kind
    }

    pub(crate) fn is_expression(self) -> bool {
        // SAFETY: takes a plain number.
        unsafe { clang_isExpression(self.raw.kind) != 0 }
    }

    pub(crate) fn is_declaration(self) -> bool {
        // SAFETY: takes a plain number.
        unsafe { clang_isDeclaration(self.raw.kind) != 0 }
    }

    /// Of the text that it is written in, or of the macro that it comes from.
    pub(crate) fn span(self) -> Range<usize> {
        self.start().offset..self.end().offset
    }

    /// Whether any of its text is.
    pub(crate) fn is_on_line(self, line: u32) -> bool {
        (self.start().line..=self.end().line).contains(&line)
    }

    pub(crate) fn start(self) -> ClangPosition {
        // SAFETY: the unit is alive.
        position(unsafe { clang_getRangeStart(clang_getCursorExtent(self.raw)) })
    }

    pub(crate) fn end(self) -> ClangPosition {
        // SAFETY: the unit is alive.
        position(unsafe { clang_getRangeEnd(clang_getCursorExtent(self.raw)) })
    }

    fn visit(self, how: CXChildVisitResult) -> Vec<Self> {
        extern "C" fn note(child: CXCursor, _: CXCursor, data: CXClientData) -> CXChildVisitResult {
            // SAFETY: it is the struct below, which nothing else touches during the visit.
            let visit = unsafe { &mut *data.cast::<CursorVisit>() };
            visit.found.push(child);
            visit.how
        }
        let mut visit = CursorVisit {
            found: Vec::new(),
            how,
        };
        // SAFETY: the unit is alive, and so is `visit`.
        unsafe { clang_visitChildren(self.raw, note, (&raw mut visit).cast()) };
        visit.found.into_iter().map(Self::from_raw).collect()
    }

    pub(crate) fn children(self) -> Vec<Self> {
        self.visit(CXChildVisit_Continue)
    }

    pub(crate) fn has_child(self, kind: CXCursorKind) -> bool {
        self.children().iter().any(|child| child.kind() == kind)
    }

    pub(crate) fn descendants(self) -> Vec<Self> {
        self.visit(CXChildVisit_Recurse)
    }

    /// Of a call, or the parameters of a function.
    pub(crate) fn arguments(self) -> Vec<Self> {
        // SAFETY: the unit is alive. Any other cursor gives -1.
        let count = unsafe { clang_Cursor_getNumArguments(self.raw) };
        let mut arguments = Vec::new();
        for index in 0..count {
            // SAFETY: the unit is alive, and the index is below the count.
            let raw = unsafe { clang_Cursor_getArgument(self.raw, index as u32) };
            if let Some(argument) = Self::if_valid(raw) {
                arguments.push(argument);
            }
        }
        arguments
    }

    /// `None` unless it is a constant number.
    pub(crate) fn evaluate(self) -> Option<ClangConstant> {
        // SAFETY: the unit is alive.
        let result = unsafe { clang_Cursor_Evaluate(self.raw) };
        if result.is_null() {
            return None;
        }
        // SAFETY: the result is read as its kind says, and released once.
        unsafe {
            let constant = match clang_EvalResult_getKind(result) {
                CXEval_Int if clang_EvalResult_isUnsignedInt(result) != 0 => {
                    let value = clang_EvalResult_getAsUnsigned(result);
                    Some(ClangConstant::Integer(value.into()))
                }
                CXEval_Int => {
                    let value = clang_EvalResult_getAsLongLong(result);
                    Some(ClangConstant::Integer(value.into()))
                }
                CXEval_Float => Some(ClangConstant::Float(clang_EvalResult_getAsDouble(result))),
                _ => None,
            };
            clang_EvalResult_dispose(result);
            constant
        }
    }

    /// `None` unless it is a constant integer.
    pub(crate) fn integer_value(self) -> Option<i128> {
        match self.evaluate()? {
            ClangConstant::Integer(value) => Some(value),
            ClangConstant::Float(_) => None,
        }
    }
}

impl<'a> ClangType<'a> {
    /// Without typedefs.
    fn new(raw: CXType) -> Self {
        // SAFETY: the unit is alive.
        let raw = unsafe { clang_getCanonicalType(raw) };
        Self {
            raw,
            unit: PhantomData,
        }
    }

    getters! {
        name -> String: clang_getTypeSpelling => text;
        pointee -> Self: clang_getPointeeType => Self::new;
        element -> Self: clang_getArrayElementType => Self::new;
        declaration -> Option<AstCursor<'a>>: clang_getTypeDeclaration => AstCursor::if_valid;
        is_const -> bool: clang_isConstQualifiedType => is_true;
        is_volatile -> bool: clang_isVolatileQualifiedType => is_true;
        is_plain_data -> bool: clang_isPODType => is_true;
    }

    pub(crate) fn kind(self) -> CXTypeKind {
        self.raw.kind
    }

    pub(crate) fn size(self) -> Option<u64> {
        // libclang can crash on the placeholder types, which have no size anyway.
        let is_placeholder = matches!(
            self.kind(),
            CXType_Invalid | CXType_Unexposed | CXType_Overload | CXType_Dependent | CXType_Auto
        );
        if is_placeholder {
            return None;
        }
        // SAFETY: the unit is alive.
        unless_negative(unsafe { clang_Type_getSizeOf(self.raw) })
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
        unless_negative(unsafe { clang_Type_getAlignOf(self.raw) })
    }

    pub(crate) fn first_template_argument(self) -> Self {
        // SAFETY: the unit is alive; any other type gives an invalid one.
        Self::new(unsafe { clang_Type_getTemplateArgumentAsType(self.raw, 0) })
    }

    /// One that is not a type gives an invalid one.
    pub(crate) fn template_arguments(self) -> Vec<Self> {
        // SAFETY: the unit is alive. Any other type gives -1.
        let count = unsafe { clang_Type_getNumTemplateArguments(self.raw) };
        let mut arguments = Vec::new();
        for index in 0..count {
            // SAFETY: the unit is alive, and the index is below the count.
            arguments.push(Self::new(unsafe {
                clang_Type_getTemplateArgumentAsType(self.raw, index as u32)
            }));
        }
        arguments
    }

    pub(crate) fn fields(self) -> Vec<AstCursor<'a>> {
        extern "C" fn note(field: CXCursor, data: CXClientData) -> CXVisitorResult {
            // SAFETY: it is the vector below, which nothing else touches during the visit.
            let found = unsafe { &mut *data.cast::<Vec<CXCursor>>() };
            found.push(field);
            CXVisit_Continue
        }
        let mut found = Vec::<CXCursor>::new();
        // SAFETY: the unit is alive, and so is the vector.
        unsafe { clang_Type_visitFields(self.raw, note, (&raw mut found).cast()) };
        found.into_iter().map(AstCursor::from_raw).collect()
    }
}
