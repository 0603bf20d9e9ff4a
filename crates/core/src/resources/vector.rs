//! Amounts by index, for the arithmetic of the plan.

use std::ops::{AddAssign, Deref, DerefMut, Neg, Sub, SubAssign};

use smallvec::SmallVec;

// The indexes in the vector of a node. Its GPU groups come first among the generic resources.
pub(crate) const CPUS: usize = 0;
pub(crate) const MEMORY_MB: usize = 1;
pub(crate) const FIRST_GRES: usize = 2;

/// An amount of each resource of one node, or of each license of the cluster. Amounts are signed,
/// because a plan can be overcommitted, as when maintenance is declared over a running job. In
/// arithmetic, missing elements count as 0.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ResourceVector(SmallVec<i64, 3>);

impl ResourceVector {
    pub fn zeros(len: usize) -> ResourceVector {
        std::iter::repeat_n(0, len).collect()
    }

    pub fn cpus(&self) -> i64 {
        self.get(CPUS).copied().unwrap_or(0)
    }

    pub fn memory_mb(&self) -> i64 {
        self.get(MEMORY_MB).copied().unwrap_or(0)
    }

    pub fn is_zero(&self) -> bool {
        self.iter().all(|amount| *amount == 0)
    }

    /// Whether every non-zero amount of `other` is available.
    pub fn covers(&self, other: &[i64]) -> bool {
        let get_free = |index: usize| self.get(index).copied().unwrap_or(0);
        other.iter().enumerate().all(|(index, needed)| *needed == 0 || get_free(index) >= *needed)
    }

    /// The smaller amount of each resource.
    #[inline]
    pub fn component_min(mut self, other: &[i64]) -> ResourceVector {
        self.combine(other, i64::min);
        self
    }

    /// Replaces negative amounts with 0.
    pub fn clamp_to_zero(mut self) -> ResourceVector {
        self.combine(&[], i64::max);
        self
    }

    #[inline]
    fn combine(&mut self, other: &[i64], operation: impl Fn(i64, i64) -> i64) {
        if self.len() < other.len() {
            self.0.resize(other.len(), 0);
        }
        for (index, amount) in self.iter_mut().enumerate() {
            *amount = operation(*amount, other.get(index).copied().unwrap_or(0));
        }
    }
}

impl Deref for ResourceVector {
    type Target = [i64];

    #[inline]
    fn deref(&self) -> &[i64] {
        &self.0
    }
}

impl DerefMut for ResourceVector {
    #[inline]
    fn deref_mut(&mut self) -> &mut [i64] {
        &mut self.0
    }
}

impl From<&[i64]> for ResourceVector {
    #[inline]
    fn from(amounts: &[i64]) -> ResourceVector {
        ResourceVector(amounts.into())
    }
}

impl FromIterator<i64> for ResourceVector {
    fn from_iter<I: IntoIterator<Item = i64>>(amounts: I) -> ResourceVector {
        ResourceVector(amounts.into_iter().collect())
    }
}

impl AddAssign<&[i64]> for ResourceVector {
    fn add_assign(&mut self, other: &[i64]) {
        self.combine(other, i64::saturating_add);
    }
}

impl SubAssign<&[i64]> for ResourceVector {
    fn sub_assign(&mut self, other: &[i64]) {
        self.combine(other, i64::saturating_sub);
    }
}

impl Sub<&[i64]> for ResourceVector {
    type Output = ResourceVector;

    fn sub(mut self, other: &[i64]) -> ResourceVector {
        self -= other;
        self
    }
}

impl Neg for ResourceVector {
    type Output = ResourceVector;

    fn neg(self) -> ResourceVector {
        ResourceVector::default() - &self
    }
}
