//! Options with a few values, which flags, Python and model files name by text.

/// Declares such an enum, with its `Display` and `FromStr`. The literal after its name is what messages call it.
macro_rules! named {
    ($(#[$doc:meta])* $type:ident, $option:literal { $($(#[$variant_doc:meta])* $variant:ident = $name:literal),+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        #[non_exhaustive]
        pub enum $type {
            $($(#[$variant_doc])* #[serde(rename = $name)] $variant),+
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(match self { $(Self::$variant => $name),+ })
            }
        }

        impl std::str::FromStr for $type {
            type Err = $crate::error::Error;

            fn from_str(name: &str) -> $crate::error::Result<Self> {
                match &*name.to_lowercase().replace('_', "-") {
                    $($name => Ok(Self::$variant),)+
                    _ => Err($crate::error::invalid!("there is no {} '{name}'; choose from {}", $option, [$($name),+].join(", "))),
                }
            }
        }
    };
}

pub(crate) use named;
