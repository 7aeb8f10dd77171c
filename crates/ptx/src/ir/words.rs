//! Enums whose variants are words of PTX.

/// Defines an enum with `named`, which reads a word, and `spelling`, which writes it.
macro_rules! words {
    (
        $(#[$about:meta])*
        $name:ident { $($(#[$about_variant:meta])* $variant:ident = $spelling:literal,)* }
    ) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name {
            $($(#[$about_variant])* $variant,)*
        }

        impl $name {
            pub(crate) fn named(word: &str) -> Option<Self> {
                match word {
                    $($spelling => Some(Self::$variant),)*
                    _ => None,
                }
            }

            pub(crate) fn spelling(self) -> &'static str {
                match self {
                    $(Self::$variant => $spelling,)*
                }
            }
        }
    };
}

pub(super) use words;
