//! The code that repairs write.

/// For each header that [`result_test`] needs, its name in C and in C++.
pub const RESULT_TEST_HEADERS: [[&str; 2]; 2] = [["stdio.h", "cstdio"], ["stdlib.h", "cstdlib"]];
pub const HEAP_ARRAY_HEADER: &str = "memory";

/// A statement that makes a CUDA call, and ends the program if that fails.
pub fn result_test(function: &str, call: &str, indent: &str) -> String {
    format!(
        "if ({call} != cudaSuccess) {{\n\
         {indent}    fprintf(stderr, \"{function}: %s\\n\", cudaGetErrorString(cudaGetLastError()));\n\
         {indent}    exit(1);\n\
         {indent}}}"
    )
}

/// The statements that take the place of `{before}{name}{lengths};`. The name stays an array of the same type, and the
/// memory lasts to the end of its scope, so no use of it has to change.
pub fn heap_array(before: &str, name: &str, lengths: &str, is_zeroed: bool) -> [String; 3] {
    let zeros = if is_zeroed { "()" } else { "" };
    [
        format!("typedef {before}{name}_type{lengths};"),
        format!("std::unique_ptr<char[]> {name}_storage(new char[sizeof({name}_type)]{zeros});"),
        format!("{name}_type &{name} = *({name}_type *){name}_storage.get();"),
    ]
}

/// `element` is a type or an expression. A count that is more than one piece gets brackets.
pub fn times_sizeof(count: &str, is_one_piece: bool, element: &str) -> String {
    if is_one_piece {
        format!("{count} * sizeof({element})")
    } else {
        format!("({count}) * sizeof({element})")
    }
}

/// Takes the place of `**name`.
pub fn rows_declarator(name: &str, width: &str) -> String {
    format!("(*{name})[{width}]")
}

pub fn rows_cast(element: &str, width: &str) -> String {
    format!("({element} (*)[{width}])")
}
