//! Flats and darks, which are found and read in the same way.

use std::ops::{Index, IndexMut};

/// What a frame without the sample is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Flat,
    Dark,
}

impl Role {
    pub const ALL: [Self; 2] = [Self::Flat, Self::Dark];

    /// What messages call such frames, which is also the option that gives them.
    pub fn plural(self) -> &'static str {
        match self {
            Self::Flat => "flats",
            Self::Dark => "darks",
        }
    }

    pub fn other(self) -> Self {
        match self {
            Self::Flat => Self::Dark,
            Self::Dark => Self::Flat,
        }
    }
}

/// One value for the flats and one for the darks.
#[derive(Clone, Default)]
pub(super) struct ByRole<T> {
    pub flats: T,
    pub darks: T,
}

impl<T> Index<Role> for ByRole<T> {
    type Output = T;

    fn index(&self, role: Role) -> &T {
        match role {
            Role::Flat => &self.flats,
            Role::Dark => &self.darks,
        }
    }
}

impl<T> IndexMut<Role> for ByRole<T> {
    fn index_mut(&mut self, role: Role) -> &mut T {
        match role {
            Role::Flat => &mut self.flats,
            Role::Dark => &mut self.darks,
        }
    }
}
