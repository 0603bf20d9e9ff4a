//! What a job needs from one resource vector.

use super::{CPUS, FIRST_GRES, MEMORY_MB, ResourceVector};

/// A job's requirement on one node type, or on the cluster's licenses.
#[derive(Clone, Debug, Default)]
pub(crate) struct Demand {
    /// The amount of each resource that has no substitute.
    fixed: Box<[i64]>,
    /// The non-zero elements of `fixed` with their indexes. Generic resources come first, because
    /// they are the likeliest to be short. An overcommitted resource does not block a job that
    /// needs none of it.
    required: Vec<(usize, i64)>,
    choices: Vec<Choice>,
}

/// A count that several resources can supply together, as GPU types do for an untyped request.
#[derive(Clone, Debug)]
struct Choice {
    count: i64,
    /// In order of preference.
    indexes: Vec<usize>,
}

impl Choice {
    fn fits(&self, free: &[i64]) -> bool {
        self.indexes.iter().map(|index| free[*index].max(0)).sum::<i64>() >= self.count
    }
}

impl Demand {
    pub fn new(fixed: &[i64]) -> Demand {
        let required = fixed.iter().copied().enumerate().rev().filter(|(_, amount)| *amount != 0);
        Demand { fixed: fixed.into(), required: required.collect(), choices: Vec::new() }
    }

    /// Also requires `count` in total from `indexes`, which no earlier requirement may use.
    pub fn require(&mut self, count: i64, indexes: Vec<usize>) {
        match indexes[..] {
            _ if count == 0 => {}
            [index] => {
                self.fixed[index] = count;
                self.required.insert(0, (index, count));
            }
            _ => self.choices.push(Choice { count, indexes }),
        }
    }

    pub fn fixed(&self) -> &[i64] {
        &self.fixed
    }

    /// 0 on a node type that cannot run the job.
    pub fn cpus(&self) -> i64 {
        self.fixed.get(CPUS).copied().unwrap_or(0)
    }

    pub fn memory_mb(&self) -> i64 {
        self.fixed.get(MEMORY_MB).copied().unwrap_or(0)
    }

    #[inline]
    pub fn has_choices(&self) -> bool {
        !self.choices.is_empty()
    }

    #[inline]
    pub fn fits(&self, free: &[i64]) -> bool {
        self.required.iter().all(|(index, amount)| free[*index] >= *amount)
            && (self.choices.is_empty() || self.fits_choices(free))
    }

    #[inline(never)]
    fn fits_choices(&self, free: &[i64]) -> bool {
        self.choices.iter().all(|choice| choice.fits(free))
    }

    /// Whether an allocation may take from the resource at `index`.
    pub fn accepts(&self, index: usize) -> bool {
        self.fixed.get(index).is_some_and(|amount| *amount > 0)
            || self.choices.iter().any(|choice| choice.indexes.contains(&index))
    }

    /// Like [`Demand::fits`] on a node, ignoring cores and memory.
    pub fn fits_gres(&self, free: &[i64]) -> bool {
        self.iter_shortages(free).all(|index| index < FIRST_GRES)
    }

    /// The indexes of the resources of which `free` has too little.
    pub fn iter_shortages(&self, free: &[i64]) -> impl Iterator<Item = usize> {
        let fixed = self
            .required
            .iter()
            .rev()
            .filter(|(index, amount)| free[*index] < *amount)
            .map(|(index, _)| *index);
        let choices = self.choices.iter().filter(|choice| !choice.fits(free));
        fixed.chain(choices.flat_map(|choice| choice.indexes.iter().copied()))
    }

    /// Returns the amounts to allocate. Only a choice depends on `free`.
    #[inline]
    pub fn allocate_from(&self, free: &[i64]) -> ResourceVector {
        let mut allocated = ResourceVector::from(&*self.fixed);
        for Choice { count, indexes } in &self.choices {
            let mut remaining = *count;
            for &index in indexes {
                allocated[index] = free[index].clamp(0, remaining);
                remaining -= allocated[index];
            }
        }
        allocated
    }

    /// The most that an allocation out of `capacity` can take from `indexes` together.
    pub fn get_max_amount(&self, indexes: &[usize], capacity: &[i64]) -> i64 {
        let from_choice = |choice: &Choice| {
            let shared = indexes.iter().filter(|index| choice.indexes.contains(index));
            shared.map(|index| capacity[*index]).sum::<i64>().min(choice.count)
        };
        let fixed: i64 = indexes.iter().filter_map(|index| self.fixed.get(*index)).sum();
        fixed + self.choices.iter().map(from_choice).sum::<i64>()
    }
}
