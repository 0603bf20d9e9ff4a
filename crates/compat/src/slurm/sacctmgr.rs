//! `sacctmgr`: lists users, accounts and QOS. They can be changed only in the policy file.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::rc::Rc;

use slotwise_api::{Association, GetPolicy, GetStatus, ListAssociations};
use slotwise_core::policy::{Limits, PreemptMode, Qos};
use slotwise_core::{Name, Policy};
use slotwise_formats::duration;

use super::STRUCTURED_OUTPUT_OPTIONS;
use crate::console::Console;
use crate::failure::Failure;
use crate::layout::{Report, Style, Tables};
use crate::options::{Opt, Syntax, apply_keyword};
use crate::size::Units;
use crate::{job, tres};

#[derive(Default)]
struct Options {
    style: Style,
    with_associations: bool,
    fields: Option<String>,
    /// Names of the entity type that is being listed.
    names: Vec<Name>,
    users: Vec<Name>,
    accounts: Vec<Name>,
    clusters: Vec<Name>,
}

const OPTIONS: &[Opt<Options>] = options! { o, value;
    "-s --associations", "One line for each account of each user" => o.with_associations = true;
    "-n --noheader", "Print no heading" => o.style.no_heading = true;
    "-p --parsable", "End each value with |" => o.style.parsable = Some(true);
    "-P --parsable2", "Put | between values" => o.style.parsable = Some(false);
    "-r --readonly", "Default behavior" => ();
    "-i --immediate", "Default behavior: there are no prompts" => ();
    "-Q --quiet", "Default behavior" => ();
};

const KEYWORDS: &[Opt<Options>] = options! { o, value;
    "format", "" => o.fields = Some(value.to_text());
    "withassoc", "" => o.with_associations = true;
    "name names", "" => o.names.extend(value.parse_names());
    "user users", "" => o.users.extend(value.parse_names());
    "account accounts", "" => o.accounts.extend(value.parse_names());
    "cluster clusters", "" => o.clusters.extend(value.parse_names());
    "where", "" => ();
};

const SYNTAX: Syntax<Options> = Syntax::new(
    "sacctmgr [OPTIONS] show user|account|association|qos|cluster [NAME] [withassoc] \
     [where user=U account=A] [format=FIELDS]",
    &[OPTIONS],
)
.with_ignored(&[&["-v --verbose", "-o --oneliner"]])
.with_unsupported(&[STRUCTURED_OUTPUT_OPTIONS]);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Entity {
    User,
    Account,
    Association,
    Qos,
    Cluster,
}

/// A row for one association. The user is empty in a row for an account or the cluster.
struct AssociationRow {
    association: Association,
    default_account: Option<Name>,
    config: Rc<(Name, Policy)>,
}

impl AssociationRow {
    fn get_shares_and_limits(&self) -> (u32, Limits) {
        let policy = &self.config.1;
        let entry = match self.association.user.is_empty() {
            true => policy
                .accounts
                .get(&self.association.account)
                .map(|it| (it.shares, it.limits.clone())),
            false => {
                policy.users.get(&self.association.user).map(|it| (it.shares, it.limits.clone()))
            }
        };
        let (shares, limits) = entry.unwrap_or((1, Limits::default()));
        (
            shares,
            if self.association.user.is_empty() { limits } else { limits.or(&policy.user_limits) },
        )
    }
}

const ASSOCIATION_FIELDS: &Tables<AssociationRow> = &[fields! { m;
    "User", 10 => &m.association.user;
    "Def Acct" as "DefaultAccount", 10 => m.default_account.as_ref();
    "Cluster", 10 => &m.config.0;
    "Account", 10 => &m.association.account;
    "Par Name" as "ParentName", 10
        => m.config.1.accounts.get(&m.association.account).and_then(|it| it.parent.as_ref());
    "Partition", 10 => "";
    "Share" as "Share Shares FairShare", 9 => m.get_shares_and_limits().0;
    "GrpJobs" as "GrpJobs MaxJobs", 7 => m.get_shares_and_limits().1.jobs;
    "GrpTRES", 13 => format_tres(&m.get_shares_and_limits().1);
    "GrpSubmit" as "GrpSubmitJobs MaxSubmitJobs", 9 => m.get_shares_and_limits().1.submitted;
    "QOS", 20 => job::join_names(&m.association.qos);
    "Def QOS" as "DefaultQOS", 9 => "";
}];

const QOS_FIELDS: &Tables<(Name, Qos)> = &[fields! { qos;
    "Name", 10 => &qos.0;
    "Priority", 10 => qos.1.priority.round() as i64;
    "Tier", 4 => qos.1.tier;
    "GraceTime", 10 => duration::format_padded(qos.1.grace);
    "PreemptMode", 11
        => qos.1.preempt.map(|mode| if mode == PreemptMode::Requeue { "requeue" } else { "cancel" });
    "UsageFactor", 11 => format!("{:.6}", qos.1.charge);
    "GrpTRES", 13 => format_tres(&qos.1.limits);
    "GrpJobs", 7 => qos.1.limits.jobs;
    "GrpSubmit" as "GrpSubmitJobs", 9 => qos.1.limits.submitted;
    "MaxWall" as "MaxWallDurationPerJob", 11 => qos.1.max_time.map(duration::format_padded);
    "MaxTRESPU" as "MaxTRESPU MaxTRESPerUser", 13 => format_tres(&qos.1.user_limits);
    "MaxJobsPU" as "MaxJobsPU MaxJobsPerUser", 9 => qos.1.user_limits.jobs;
    "MaxSubmitPU" as "MaxSubmitPU MaxSubmitJobsPerUser", 11 => qos.1.user_limits.submitted;
}];

fn format_tres(limits: &Limits) -> String {
    tres::format_sorted_list(limits.iter_running(), Units::Exact)
}

pub fn main(args: Vec<OsString>, console: &mut Console) -> Result<(), Failure> {
    let (mut options, operands) = SYNTAX.parse(args, console)?;
    let entity = parse_request(&operands, &mut options)?;
    console.resolve_cluster(&options.clusters)?;
    let config = Rc::new((console.call(&GetStatus {})?.cluster_name, console.call(&GetPolicy {})?));
    match entity {
        Entity::User | Entity::Association => options.users.append(&mut options.names),
        Entity::Account => options.accounts.append(&mut options.names),
        Entity::Qos | Entity::Cluster => {}
    }
    let associations = console.call(&ListAssociations { users: options.users.clone() })?;
    if entity == Entity::Qos {
        let report = Report::parse(QOS_FIELDS, options.fields.as_deref().unwrap_or("all"));
        let mut qos_table = config.1.qos.clone();
        associations
            .into_iter()
            .flat_map(|it| it.qos)
            .for_each(|name| _ = qos_table.entry(name).or_default());
        qos_table.retain(|name, _| options.names.is_empty() || options.names.contains(name));
        return Ok(report.map_err(Failure::Error)?.print(
            &mut console.out,
            qos_table,
            &options.style,
        )?);
    }
    let default_format = match (entity, options.with_associations) {
        (Entity::User, false) => "User,DefaultAccount",
        (Entity::User, true) => "User,DefaultAccount,Cluster,Account,Partition,Share,QOS",
        (Entity::Account, false) => "Account,ParentName,Share",
        (Entity::Cluster, _) => "Cluster",
        _ => "Cluster,Account,User,Partition,Share,GrpJobs,GrpTRES,GrpSubmit,QOS",
    };
    let report =
        Report::parse(ASSOCIATION_FIELDS, options.fields.as_deref().unwrap_or(default_format));
    let rows = build_association_rows(entity, &options, &associations, &config);
    Ok(report.map_err(Failure::Error)?.print(&mut console.out, rows, &options.style)?)
}

fn parse_request(words: &[String], options: &mut Options) -> Result<Entity, Failure> {
    let is_abbreviation =
        |keyword: &str, word: &str| keyword.starts_with(&word.to_ascii_lowercase());
    let [verb, entity, conditions @ ..] = words else {
        return Err(Failure::usage("an entity to list is required, as in `sacctmgr show user`"));
    };
    if !is_abbreviation("show", verb) && !is_abbreviation("list", verb) {
        return Err(Failure::error(
            "users, accounts and QOS are set in slotwise.toml, and only listed here",
        ));
    }
    for word in conditions {
        match apply_keyword(KEYWORDS, word, options).map_err(Failure::Error)? {
            true => {}
            false if word.contains('=') => {
                return Err(Failure::Error(format!("Unknown condition: {word}")));
            }
            false => options.names.extend(word.split(',').map(Name::from)),
        }
    }
    let entities = [
        ("users", Entity::User),
        ("accounts", Entity::Account),
        ("associations", Entity::Association),
        ("qos", Entity::Qos),
        ("clusters", Entity::Cluster),
    ];
    let found =
        entities.iter().find(|(name, _)| is_abbreviation(name, entity)).map(|(_, entity)| *entity);
    found.ok_or_else(|| Failure::Usage(format!("No valid entity in list command: {entity}")))
}

fn build_association_rows(
    entity: Entity,
    options: &Options,
    associations: &[Association],
    config: &Rc<(Name, Policy)>,
) -> Vec<AssociationRow> {
    let defaults: HashMap<&Name, &Name> =
        associations.iter().filter(|it| it.is_default).map(|it| (&it.user, &it.account)).collect();
    let mut accounts: BTreeSet<&Name> = associations.iter().map(|it| &it.account).collect();
    accounts.extend(config.1.accounts.keys().filter(|_| options.users.is_empty()));
    let account_association =
        |name: &Name| Association { account: name.clone(), ..Association::default() };
    let selected: Vec<Association> = match (entity, options.with_associations) {
        (Entity::Cluster, _) => vec![Association::default()],
        (Entity::User, false) => associations.iter().filter(|it| it.is_default).cloned().collect(),
        (Entity::Account, false) => accounts.into_iter().map(account_association).collect(),
        (Entity::User, true) => associations.to_vec(),
        _ => {
            let accounts =
                accounts.into_iter().filter(|_| options.users.is_empty()).map(account_association);
            let mut selected: Vec<Association> =
                accounts.chain(associations.iter().cloned()).collect();
            selected.sort_by(|a, b| a.account.cmp(&b.account));
            selected
        }
    };
    let is_selected = |association: &Association| {
        options.accounts.is_empty() || options.accounts.contains(&association.account)
    };
    let build_row = |association: Association| AssociationRow {
        default_account: defaults.get(&association.user).map(|name| (*name).clone()),
        association,
        config: config.clone(),
    };
    selected.into_iter().filter(is_selected).map(build_row).collect()
}
