//! The fair-share tree of accounts and users: usage and rank.

mod deficit;
mod meter;
mod rank;

use rustc_hash::FxHashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use deficit::DeficitState;
use meter::{DecayClock, UsageMeter};
use rank::Ranking;

use crate::policy::DEFAULT_ACCOUNT;
use crate::{Duration, Name, Policy, Time};
use std::cell::RefCell;

/// The tree node index of one user in one account.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct MemberId(usize);

/// A row of the fair-share tree: an account, or a user in it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Share {
    pub account: Name,
    pub user: Option<Name>,
    /// 0 for the root.
    pub depth: u32,
    pub shares: u32,
    /// `shares` divided by the total of this row and its siblings.
    pub normalized_shares: f64,
    /// Billed seconds, after decay.
    pub usage: f64,
    /// `usage` divided by the total of this row and its siblings.
    pub effective_usage: f64,
    /// `normalized_shares / effective_usage`, or `f64::MAX` if there is no usage.
    pub level_factor: f64,
    /// A user's normalized rank among all users: 1 for the highest, decreasing towards 0.
    pub factor: Option<f64>,
}

/// The persisted state of a member.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct MemberSnapshot {
    account: Name,
    user: Name,
    usage: f64,
    #[serde(rename = "owed_seconds")]
    deficit_seconds: f64,
}

#[derive(Clone, Debug, Default)]
struct TreeNode {
    name: Name,
    is_user: bool,
    shares: u32,
    parent: Option<usize>,
    children: Vec<usize>,
    children_shares: f64,
    meter: UsageMeter,
    deficit: DeficitState,
}

const ROOT: usize = 0;
/// In the learned order a running job counts as if it had run this much longer, so that a start
/// lowers its user's rank immediately.
const LOOK_AHEAD: Duration = Duration::hours(1);

#[derive(Clone, Debug)]
pub(crate) struct FairShareTree {
    nodes: Vec<TreeNode>,
    accounts: FxHashMap<Name, usize>,
    members: FxHashMap<(usize, Name), MemberId>,
    clock: DecayClock,
    /// The order is the learned one. Only it looks ahead, counts deficits and uses scores.
    is_learned: bool,
    /// A cache, so that queries can rank through a shared reference.
    ranking: RefCell<Ranking>,
    deficits_updated_at: Time,
    /// The billing rate of the whole cluster.
    total_billing_rate: f64,
}

impl FairShareTree {
    pub fn new(policy: &Policy, total_billing_rate: f64, now: Time) -> FairShareTree {
        let mut tree = FairShareTree {
            nodes: vec![TreeNode { name: "root".into(), shares: 1, ..TreeNode::default() }],
            accounts: FxHashMap::default(),
            members: FxHashMap::default(),
            clock: DecayClock::new(policy.fair_share.half_life, now),
            is_learned: policy.priority.is_learned(),
            ranking: RefCell::new(Ranking::new()),
            deficits_updated_at: now,
            total_billing_rate,
        };
        for (name, account) in &policy.accounts {
            tree.get_or_insert_account(name, policy);
            for user in account.users.iter().filter(|user| &***user != "*") {
                tree.get_or_insert_member(name, user, policy);
            }
        }
        tree
    }

    pub fn get_or_insert_member(
        &mut self,
        account: &Name,
        user: &Name,
        policy: &Policy,
    ) -> MemberId {
        let key = (self.get_or_insert_account(account, policy), user.clone());
        if let Some(member) = self.members.get(&key) {
            return *member;
        }
        let shares = policy.get_user_shares(account, user);
        let member = MemberId(self.add_node(key.0, user, shares, true));
        self.members.insert(key, member);
        member
    }

    fn get_or_insert_account(&mut self, name: &Name, policy: &Policy) -> usize {
        if let Some(node) = self.accounts.get(name) {
            return *node;
        }
        let declared = policy.accounts.get(name);
        let parent = declared.and_then(|account| account.parent.as_ref());
        let parent = parent.map_or(ROOT, |parent| self.get_or_insert_account(parent, policy));
        let node = self.add_node(parent, name, declared.map_or(1, |account| account.shares), false);
        self.accounts.insert(name.clone(), node);
        node
    }

    fn add_node(&mut self, parent: usize, name: &Name, shares: u32, is_user: bool) -> usize {
        let index = self.nodes.len();
        let name = name.clone();
        self.nodes.push(TreeNode {
            name,
            is_user,
            shares,
            parent: Some(parent),
            ..TreeNode::default()
        });
        self.nodes[parent].children.push(index);
        self.nodes[parent].children_shares += f64::from(shares);
        self.ranking.get_mut().add_node(parent);
        index
    }

    pub fn advance(&mut self, now: Time) {
        self.clock.advance(now, self.nodes.iter_mut().map(|node| &mut node.meter));
    }

    /// The total billing rate of all running jobs.
    pub fn total_rate(&self) -> f64 {
        self.nodes[ROOT].meter.rate
    }

    pub fn start_accrual(&mut self, member: MemberId, rate: f64) {
        self.change_rate(member, rate, 1);
    }

    pub fn stop_accrual(&mut self, member: MemberId, rate: f64) {
        self.change_rate(member, -rate, -1);
    }

    fn change_rate(&mut self, member: MemberId, rate_delta: f64, job_count_delta: i32) {
        let node = &mut self.nodes[member.0];
        node.deficit.accrue(node.meter.rate, self.clock.now);
        self.update_meters_to_root(member, |meter, clock| {
            meter.change_rate(rate_delta, job_count_delta, clock)
        });
    }

    /// Adds the decayed usage of a run from `start` to `end`.
    pub fn charge_past_run(&mut self, member: MemberId, rate: f64, start: Time, end: Time) {
        let usage = rate * self.clock.compute_decayed_seconds(start, end, self.clock.now);
        self.update_meters_to_root(member, |meter, clock| meter.add_usage(usage, clock));
    }

    fn update_meters_to_root(
        &mut self,
        member: MemberId,
        update: impl Fn(&mut UsageMeter, &DecayClock),
    ) {
        let mut next = Some(member.0);
        while let Some(node) = next.map(|index| &mut self.nodes[index]) {
            update(&mut node.meter, &self.clock);
            next = node.parent;
        }
        self.ranking.get_mut().invalidate();
    }

    /// Returns the factor computed by the last [`FairShareTree::update_ranks`].
    #[inline]
    pub fn get_factor(&self, member: MemberId) -> f64 {
        self.ranking.borrow().get_factor(member.0)
    }

    /// The factor, plus up to 1 for having used almost nothing, plus a bonus for a deficit.
    #[inline]
    pub fn get_score(&self, member: MemberId) -> f64 {
        self.ranking.borrow().get_score(member.0)
    }

    pub fn snapshot_members(&self) -> Vec<MemberSnapshot> {
        let to_snapshot = |node: &TreeNode| MemberSnapshot {
            account: self.nodes[node.parent.unwrap_or(ROOT)].name.clone(),
            user: node.name.clone(),
            usage: node.meter.get_usage(&self.clock),
            deficit_seconds: node.deficit.deficit_seconds,
        };
        self.nodes.iter().filter(|node| node.is_user).map(to_snapshot).collect()
    }

    /// Restores usage and deficits. Usage of an account that is no longer declared goes to the
    /// default account.
    pub fn restore(&mut self, snapshots: &[MemberSnapshot], snapshot_time: Time, policy: &Policy) {
        let decay_factor = self.clock.compute_decay_factor(snapshot_time, self.clock.now);
        for snapshot in snapshots {
            let is_declared = policy.accounts.contains_key(&snapshot.account);
            let account =
                if is_declared { snapshot.account.clone() } else { DEFAULT_ACCOUNT.into() };
            let member = self.get_or_insert_member(&account, &snapshot.user, policy);
            self.update_meters_to_root(member, |meter, clock| {
                meter.add_usage(snapshot.usage * decay_factor, clock)
            });
            self.nodes[member.0].deficit.deficit_seconds += snapshot.deficit_seconds;
        }
        self.sum_account_deficits();
    }

    /// Returns the rows in depth-first order, with siblings sorted by name.
    pub fn list_shares(&self) -> Vec<Share> {
        self.update_ranks();
        let (mut rows, mut stack) = (Vec::new(), vec![(ROOT, 0)]);
        while let Some((index, depth)) = stack.pop() {
            rows.push(self.build_share_row(index, depth));
            let mut children = self.nodes[index].children.clone();
            children.sort_by_key(|child| (!self.nodes[*child].is_user, &self.nodes[*child].name));
            stack.extend(children.into_iter().rev().map(|child| (child, depth + 1)));
        }
        rows
    }

    fn build_share_row(&self, index: usize, depth: u32) -> Share {
        let node = &self.nodes[index];
        let parent = node.parent.map(|parent| &self.nodes[parent]);
        let fraction = |fraction: f64, total: f64| if total > 0.0 { fraction / total } else { 0.0 };
        let usage = node.meter.get_usage(&self.clock);
        let normalized_shares =
            parent.map_or(1.0, |parent| fraction(node.shares.into(), parent.children_shares));
        let effective_usage =
            parent.map_or(1.0, |parent| fraction(usage, parent.meter.get_usage(&self.clock)));
        Share {
            account: parent.filter(|_| node.is_user).unwrap_or(node).name.clone(),
            user: node.is_user.then(|| node.name.clone()),
            depth,
            shares: node.shares,
            normalized_shares,
            usage,
            effective_usage,
            level_factor: if node.shares == 0 {
                0.0
            } else {
                (normalized_shares / effective_usage).min(f64::MAX)
            },
            factor: node.is_user.then(|| self.get_factor(MemberId(index))),
        }
    }
}
