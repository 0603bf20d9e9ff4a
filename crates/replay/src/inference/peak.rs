//! Peak concurrent usage of resources in a recorded schedule.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use slotwise_core::{Duration, Gres, GresId, Name, Time};
use slotwise_formats::trace::Shape;

/// Tracks the peak concurrent usage of `N` resources. Runs must be added in order of start time.
pub(crate) struct Peak<const N: usize> {
    pub max: [u64; N],
    current: [u64; N],
    ends: BinaryHeap<Reverse<(Time, [u64; N])>>,
}

impl<const N: usize> Default for Peak<N> {
    fn default() -> Peak<N> {
        Peak { max: [0; N], current: [0; N], ends: BinaryHeap::new() }
    }
}

impl<const N: usize> Peak<N> {
    pub fn add(&mut self, amounts: [u64; N], start: Time, duration: Duration) {
        self.raise_to(amounts);
        if duration <= Duration::ZERO {
            return;
        }
        while let Some(Reverse((_, ended))) = self.ends.peek().filter(|next| next.0.0 <= start) {
            self.current =
                std::array::from_fn(|index| self.current[index].saturating_sub(ended[index]));
            self.ends.pop();
        }
        self.current =
            std::array::from_fn(|index| self.current[index].saturating_add(amounts[index]));
        self.ends.push(Reverse((start + duration, amounts)));
        self.raise_to(self.current);
    }

    pub fn raise_to(&mut self, amounts: [u64; N]) {
        self.max = std::array::from_fn(|index| self.max[index].max(amounts[index]));
    }
}

/// The peak usage of generic resources other than GPUs: for each name, the peak of all its types
/// together and that of each requested type. Names are in lowercase.
#[derive(Default)]
pub(crate) struct GresPeaks(BTreeMap<Name, (Peak<1>, BTreeMap<Name, Peak<1>>)>);

impl GresPeaks {
    /// Adds what `shape` holds on `node_count` nodes.
    pub fn add(&mut self, shape: &Shape, node_count: u64, start: Time, duration: Duration) {
        let to_lowercase = |name: &Name| Name::from(name.to_ascii_lowercase());
        let mut counts_by_name: BTreeMap<Name, u64> = BTreeMap::new();
        for Gres { id, count } in shape.named.iter().flat_map(|named| &named.gres) {
            let (name, count) = (to_lowercase(&id.name), count.saturating_mul(node_count));
            if let Some(model) = &id.model {
                let (_, models) = self.0.entry(name.clone()).or_default();
                models.entry(to_lowercase(model)).or_default().add([count], start, duration);
            }
            let total = counts_by_name.entry(name).or_default();
            *total = total.saturating_add(count);
        }
        for (name, count) in counts_by_name {
            self.0.entry(name).or_default().0.add([count], start, duration);
        }
    }

    /// Returns the capacity of each of `node_count` equal nodes that together cover the peaks.
    pub fn to_capacities(&self, node_count: u64) -> Vec<Gres> {
        let get_share = |peak: &Peak<1>| peak.max[0].div_ceil(node_count);
        let mut capacities = Vec::new();
        for (name, (total, models)) in &self.0 {
            let typed = models.iter().map(|(model, peak)| (model, get_share(peak)));
            capacities.extend(
                divide_by_model(get_share(total), typed)
                    .into_iter()
                    .map(|(model, count)| Gres { id: GresId { name: name.clone(), model }, count }),
            );
        }
        capacities
    }
}

/// Returns the `typed` counts, with the first raised so that their sum is at least `total`.
pub(crate) fn divide_by_model<'a>(
    total: u64,
    typed: impl Iterator<Item = (&'a Name, u64)>,
) -> Vec<(Option<Name>, u64)> {
    let typed = typed.filter(|(_, count)| *count > 0);
    let mut counts: Vec<_> = typed.map(|(model, count)| (Some(model.clone()), count)).collect();
    let untyped = counts.iter().fold(total, |rest, (_, count)| rest.saturating_sub(*count));
    match counts.first_mut() {
        Some((_, count)) => *count += untyped,
        None if untyped > 0 => counts.push((None, untyped)),
        None => {}
    }
    counts
}
