//! Lets the derive of an aggregate use `==` on a state that has it, without requiring it.
//!
//! `(&Pair(a, b)).differs()` finds [`Comparable`] if the type allows that, because it takes one
//! reference less, and otherwise [`Incomparable`].

/// A value, and what it was read back as.
#[derive(Debug)]
pub struct Pair<'a, T>(pub &'a T, pub &'a T);

/// A pair that has `==`.
pub trait Comparable {
    /// Whether they are known to differ.
    fn differs(&self) -> bool;
}

impl<T: PartialEq> Comparable for Pair<'_, T> {
    fn differs(&self) -> bool {
        // A value with a NaN is not even equal to itself.
        self.0 != self.1 && T::eq(self.0, self.0)
    }
}

/// Any other pair.
pub trait Incomparable {
    /// Whether they are known to differ.
    fn differs(&self) -> bool {
        false
    }
}

impl<T> Incomparable for &Pair<'_, T> {}
