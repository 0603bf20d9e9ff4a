//! Ranks users with the Fair Tree algorithm: if an account has a lower level factor than a
//! sibling, all its users rank below all users of that sibling.

use super::{FairShareTree, LOOK_AHEAD, ROOT, TreeNode};
use crate::Time;

const LARGE_TREE_THRESHOLD: usize = 64;
/// The usage ratio at which half of the advantage of having no usage is gone.
const LIGHT_USAGE_RATIO: f64 = 1.0 / 16.0;

/// The result of the last ranking.
#[derive(Clone, Debug)]
pub(super) struct Ranking {
    /// By index in the tree.
    nodes: Vec<RankedNode>,
    /// `None` if the tree has changed since.
    ranked_at: Option<Time>,
    member_count: usize,
}

#[derive(Clone, Debug, Default)]
struct RankedNode {
    /// Sorted by ascending `usage_ratio`.
    children: Vec<usize>,
    /// The inverse of the level factor. Lower values rank higher.
    usage_ratio: f64,
    factor: f64,
    /// The product of the usage ratios from the root to this node: its usage over its overall share.
    overall_ratio: f64,
    /// The largest deficit bonus of this node and its ancestors.
    bonus: f64,
}

impl Ranking {
    /// Creates the ranking of a tree that has only its root.
    pub fn new() -> Ranking {
        Ranking {
            nodes: vec![RankedNode { overall_ratio: 1.0, ..RankedNode::default() }],
            ranked_at: None,
            member_count: 0,
        }
    }

    pub fn add_node(&mut self, parent: usize) {
        let index = self.nodes.len();
        self.nodes[parent].children.push(index);
        self.nodes.push(RankedNode::default());
        self.invalidate();
    }

    pub fn invalidate(&mut self) {
        self.ranked_at = None;
    }

    #[inline]
    pub fn get_factor(&self, index: usize) -> f64 {
        self.nodes[index].factor
    }

    #[inline]
    pub fn get_score(&self, index: usize) -> f64 {
        let RankedNode { factor, overall_ratio, bonus, .. } = self.nodes[index];
        // Ranks are evenly spaced, so among many users they barely separate one with no usage.
        factor + LIGHT_USAGE_RATIO / (LIGHT_USAGE_RATIO + overall_ratio) + bonus
    }
}

impl FairShareTree {
    /// Recomputes every member's factor, unless it is current.
    pub fn update_ranks(&self) {
        let Ranking { nodes, ranked_at, member_count } = &mut *self.ranking.borrow_mut();
        if ranked_at.replace(self.clock.now) != Some(self.clock.now) {
            *member_count = self.members.len();
            let unranked_count = *member_count;
            let mut traversal =
                Traversal { tree: self, nodes, unranked_count, factor: 1.0, is_tied: false };
            traversal.rank_children(&[ROOT]);
        }
    }

    pub fn has_unranked_members(&self) -> bool {
        self.ranking.borrow().member_count < self.members.len()
    }

    pub fn is_large(&self) -> bool {
        self.members.len() > LARGE_TREE_THRESHOLD
    }
}

/// One depth-first traversal, which visits the users from the highest rank to the lowest.
struct Traversal<'a> {
    tree: &'a FairShareTree,
    nodes: &'a mut [RankedNode],
    unranked_count: usize,
    factor: f64,
    /// Whether the next user gets the same rank as the previous one.
    is_tied: bool,
}

impl Traversal<'_> {
    /// Ranks the children of `accounts`. Tied accounts are merged, so their children are compared
    /// with each other.
    fn rank_children(&mut self, accounts: &[usize]) {
        accounts.iter().for_each(|account| self.update_usage_ratios(*account));
        let mut children = match *accounts {
            [account] => std::mem::take(&mut self.nodes[account].children),
            _ => accounts.iter().flat_map(|index| self.nodes[*index].children.clone()).collect(),
        };
        // The previous order is nearly sorted, which this adaptive sort exploits.
        children.sort_by(|a, b| self.nodes[*a].usage_ratio.total_cmp(&self.nodes[*b].usage_ratio));
        let mut rest = &children[..];
        while let Some(first) = rest.first() {
            let usage_ratio = self.nodes[*first].usage_ratio;
            let tie_count = rest
                .iter()
                .take_while(|child| self.nodes[**child].usage_ratio == usage_ratio)
                .count();
            let (tied_nodes, after) = rest.split_at(tie_count.max(1));
            self.rank_tied_nodes(tied_nodes);
            rest = after;
        }
        if let [account] = *accounts {
            self.nodes[account].children = children;
        }
    }

    /// A user tied with an account gets the rank of that account's highest-ranked user.
    #[inline]
    fn rank_tied_nodes(&mut self, tied_nodes: &[usize]) {
        let (mut accounts, initial_unranked_count) = (Vec::new(), self.unranked_count);
        for &index in tied_nodes {
            if !self.tree.nodes[index].is_user {
                accounts.push(index);
                continue;
            }
            if !self.is_tied {
                self.factor = self.unranked_count as f64 / self.tree.members.len() as f64;
            }
            self.nodes[index].factor = self.factor;
            (self.unranked_count, self.is_tied) = (self.unranked_count - 1, true);
        }
        if !accounts.is_empty() {
            self.rank_children(&accounts);
        }
        self.is_tied &= self.unranked_count == initial_unranked_count;
    }

    fn update_usage_ratios(&mut self, account: usize) {
        let FairShareTree { nodes, clock, is_learned, total_billing_rate, .. } = self.tree;
        let get_usage = |node: &TreeNode| node.meter.get_weighted_usage(clock);
        let parent = &nodes[account];
        if *is_learned {
            let look_ahead = LOOK_AHEAD.as_f64() * clock.weight;
            let get_usage = |node: &TreeNode| get_usage(node) + node.meter.rate * look_ahead;
            self.set_usage_ratios(parent, get_usage(parent), |node| {
                node.deficit.offset_usage(get_usage(node), total_billing_rate * clock.weight)
            });
            self.update_score_terms(account);
        } else {
            self.set_usage_ratios(parent, get_usage(parent), get_usage);
        }
    }

    fn set_usage_ratios(
        &mut self,
        parent: &TreeNode,
        parent_usage: f64,
        get_usage: impl Fn(&TreeNode) -> f64,
    ) {
        let scale = parent.children_shares / parent_usage.max(f64::MIN_POSITIVE.sqrt());
        for &child in &parent.children {
            let node = &self.tree.nodes[child];
            self.nodes[child].usage_ratio = match node.shares {
                0 => f64::INFINITY,
                shares => get_usage(node) * scale / f64::from(shares),
            };
        }
    }

    /// Sets `overall_ratio` and `bonus` of the children of `account`.
    fn update_score_terms(&mut self, account: usize) {
        let RankedNode { overall_ratio: parent_ratio, bonus: parent_bonus, .. } =
            self.nodes[account];
        let children = &self.tree.nodes[account].children;
        for &child in children {
            let ranked = &mut self.nodes[child];
            // A node with no sibling competes with nobody at its level.
            let (ratio, bonus) = match children.len() {
                1 => (1.0, 0.0),
                _ => (ranked.usage_ratio, self.tree.nodes[child].deficit.compute_bonus()),
            };
            // With no shares at one level and no usage at another, the product is NaN, which `min`
            // drops.
            ranked.overall_ratio = (parent_ratio * ratio).min(f64::INFINITY);
            ranked.bonus = bonus.max(parent_bonus);
        }
    }
}
