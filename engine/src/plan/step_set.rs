//! Steps by their numbers, and sets of them as bits.

use std::ops::{BitAnd, BitOr, BitOrAssign, Sub};

pub(crate) type StepId = usize;

/// A set of steps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Steps(u64);

impl Steps {
    pub const NONE: Steps = Steps(0);

    pub fn of(step: StepId) -> Steps {
        Steps(1 << step)
    }

    /// These, or else none.
    pub fn only_if(self, condition: bool) -> Steps {
        if condition { self } else { Steps::NONE }
    }

    pub fn has(self, step: StepId) -> bool {
        self.0 >> step & 1 == 1
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn meets(self, other: Steps) -> bool {
        self.0 & other.0 != 0
    }

    /// The step, if there is exactly one.
    pub fn only(self) -> Option<StepId> {
        self.0.is_power_of_two().then(|| self.0.trailing_zeros() as usize)
    }

    pub fn iter(mut self) -> impl Iterator<Item = StepId> {
        std::iter::from_fn(move || {
            let step = (self.0 != 0).then(|| self.0.trailing_zeros() as usize)?;
            self.0 &= self.0 - 1;
            Some(step)
        })
    }
}

impl FromIterator<StepId> for Steps {
    fn from_iter<I: IntoIterator<Item = StepId>>(steps: I) -> Steps {
        steps.into_iter().fold(Steps::NONE, |all, step| all | Steps::of(step))
    }
}

impl FromIterator<Steps> for Steps {
    fn from_iter<I: IntoIterator<Item = Steps>>(sets: I) -> Steps {
        sets.into_iter().fold(Steps::NONE, Steps::bitor)
    }
}

impl BitOr for Steps {
    type Output = Steps;
    fn bitor(self, other: Steps) -> Steps {
        Steps(self.0 | other.0)
    }
}

impl BitOrAssign for Steps {
    fn bitor_assign(&mut self, other: Steps) {
        self.0 |= other.0;
    }
}

impl BitAnd for Steps {
    type Output = Steps;
    fn bitand(self, other: Steps) -> Steps {
        Steps(self.0 & other.0)
    }
}

impl Sub for Steps {
    type Output = Steps;
    fn sub(self, other: Steps) -> Steps {
        Steps(self.0 & !other.0)
    }
}
