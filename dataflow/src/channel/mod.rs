//! The ways into a list. Any code of a rank may send: a list's function, an input's, or neither.

mod broadcast;
mod combined;
mod delivery;
mod migrate;
mod push;

pub use self::broadcast::Broadcast;
pub use self::combined::Combined;
pub use self::migrate::Migrate;
pub use self::push::Push;

/// One of the four channels. A clone is another handle to the same one.
pub trait Channel: Clone + Sealed + 'static {}

/// It cannot be named outside the crate.
pub trait Sealed {}

/// Makes a handle of a type whose only field is an `Rc`.
macro_rules! handle {
    ($name:ident<K, $($parameter:ident),+>) => {
        impl<K: crate::Key + ?Sized, $($parameter),+> Clone for $name<K, $($parameter),+> {
            fn clone(&self) -> Self {
                Self(self.0.clone())
            }
        }

        impl<K: crate::Key + ?Sized, $($parameter),+> std::fmt::Debug for $name<K, $($parameter),+> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(std::any::type_name::<Self>())
            }
        }

        impl<K: crate::Key + ?Sized, $($parameter),+> super::Sealed for $name<K, $($parameter),+> {}

        impl<K: crate::Key + ?Sized, $($parameter: 'static),+> crate::Channel
            for $name<K, $($parameter),+>
        {
        }
    };
}

use handle;
