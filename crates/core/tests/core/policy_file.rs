//! Parsing of `slotwise.toml`, and its published schema and reference.

use std::assert_matches;
use std::path::{Path, PathBuf};

use serde_json::Value;
use slotwise_core::policy::PRESETS;
use slotwise_core::{Cluster, Policy, PolicyFile};

use crate::scenario::*;

pub fn resolve_repository_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

fn build_cluster() -> Cluster {
    build_gpu_nodes("g[1-2]").gres("fpga:u250", 2).into_cluster()
}

#[test]
fn error_reports_its_line_and_cause() {
    let shell = "qos.shell.users = ['*']\n";
    for (text, line, cause) in [
        ("\n[backfill]\nreservatoins = 1", 3, "unknown field `reservatoins`"),
        ("preset = 'easy'\n[qos.a]\ntier = 'high'", 3, "expected i16"),
        ("\npreset = 'slurm'", 2, "there is no preset \"slurm\"; there are default, fifo"),
        ("[fair_share]\nhalf_life = '1 month'", 2, "is not a length of time"),
        ("[user_limits]\nmemory = '4 gigs'", 2, "is not an amount of memory"),
        ("[user_limits]\njobs = 1\njobs = 2", 3, "duplicate key"),
        ("[accounts.a]\nparent = 'b'\n[accounts.b]\nparent = 'a'", 2, "parents form a loop"),
        ("[accounts.a]\n\nparent = 'lab'", 3, "\"lab\" is not declared"),
        ("\n[qos.a]\ntier = 1", 2, "lists no users"),
        ("[partitions.a]\nnodes = 'g[1-3]'", 2, "the cluster has no node g3"),
        ("[partitions.a]\nmax_time = '1h'\ndefault_time = '2h'", 3, "longer than max_time"),
        ("partitions.a.default = true\npartitions.b.default = true", 2, "a is the default too"),
        ("[billing]\ngpu = nan", 2, "must be a number that is 0 or more"),
        (&format!("{shell}[reserve]\nqos = 'shell'\nsize = 17"), 4, "from 1 to the 16 GPUs"),
        (&format!("{shell}[reserve]\nqos = 'shell'\nsize = 1\nlend = true"), 5, "preemptible"),
        (
            &format!(
                "{shell}buy_in.lab = {{ nodes = 'g2', users = ['ann'] }}
                reserve = {{ qos = 'shell', size = 1, nodes = 'g[1-2]' }}"
            ),
            3,
            "lab owns g2",
        ),
        ("[maintenance.m]\nstart = 2027-03-01T08:00:00", 2, "with an offset or a zone"),
        ("[licenses]\nmatlab = -1", 2, "expected u32"),
        ("[licenses]\nmatlab = 1\n'a:b' = 1", 3, "must be a name with no space"),
        ("[licenses]\n'a b' = 1", 2, "must be a name with no space"),
        ("[licenses]\n'' = 1", 2, "must be a name with no space"),
        ("\nbilling.licenses.matlab = 1", 2, "\"matlab\" is not declared"),
        ("\nuser_limits.licenses.matlab = 1", 2, "\"matlab\" is not declared"),
        ("\nusers.ann.limits.licenses.matlab = 1", 2, "\"matlab\" is not declared"),
        ("\naccounts.lab.limits.licenses.matlab = 1", 2, "\"matlab\" is not declared"),
        ("\nqos.normal.limits.licenses.matlab = 1", 2, "\"matlab\" is not declared"),
        ("\nqos.normal.user_limits.licenses.matlab = 1", 2, "\"matlab\" is not declared"),
        (
            "licenses.matlab = 1\nbilling.licenses.matlab = -1",
            2,
            "must be a number that is 0 or more",
        ),
        ("[billing.gres]\nfpga = 1\n'fpga:u250' = inf", 3, "must be a number that is 0 or more"),
        ("[user_limits.gres]\nfpga = -1", 2, "expected a whole number"),
        ("[user_limits.gres]\nscratch = '50X'", 1, "is not a count"),
        ("[user_limits.gres]\n':u250' = 1", 2, "is not the name of a generic resource"),
    ] {
        let error = PolicyFile::parse(text).and_then(|file| file.validate(&build_cluster()));
        let error = error.expect_err(text);
        assert!(error.line == Some(line) && error.cause.contains(cause), "{text}: {error}");
    }
}

#[test]
fn native_datetimes_bom_and_crlf_parse_equivalently() {
    let quoted = "preset = 'easy'
        maintenance.m = { start = '2027-03-01 08:00[Europe/Oslo]', end = '2027-03-01T09:00Z' }
        [reserve]
        qos = 'shell'
        size = 1
        schedule = { time_zone = 'UTC', from = '09:00', until = '17:30' }";
    let bare = quoted
        .replace("'2027-03-01 08:00[Europe/Oslo]'", "2027-03-01T08:00:00+01:00")
        .replace("'09:00'", "09:00:00");
    assert_eq!(parse_policy(&bare), parse_policy(quoted));
    assert_eq!(
        parse_policy(&format!("\u{feff}{}", quoted.replace('\n', "\r\n"))),
        parse_policy(quoted)
    );
}

#[test]
fn default_preset_equals_an_empty_file() {
    assert_eq!(Policy { preset: None, ..parse_policy("preset = 'default'") }, parse_policy(""));
}

#[test]
fn file_overrides_its_preset_per_key() {
    let mut expected = parse_policy("preset = 'multifactor'");
    assert_eq!(expected.backfill.reservations, 500);
    expected.priority.multifactor.age = 5.0;
    assert_eq!(parse_policy("preset = 'multifactor'\n[priority.multifactor]\nage = 5"), expected);
}

#[test]
fn ineffective_key_produces_a_warning() {
    let get_warnings = |text: &str| -> Vec<String> {
        let file = PolicyFile::parse(text).expect("a valid policy");
        file.find_ineffective_keys(Some(&build_cluster())).iter().map(ToString::to_string).collect()
    };
    for (text, key) in [
        ("\npriority.multifactor.age = 1", "priority.multifactor"),
        ("preset = 'easy'\npriority.learned.age = 1", "priority.learned"),
        ("preset = 'fifo'\nbackfill.slack = 7", "backfill.slack"),
        ("\nbackfill.promise = false", "backfill.promise"),
        ("preset = 'multifactor'\nflood_control.per_user = 5", "flood_control"),
        ("preset = 'multifactor'\nbilling.gpu = 8", "billing"),
        ("\nbilling.combine = 'max'", "billing.combine"),
        ("billing.gpu_models.A100 = 1\nbilling.gpu_models.a10 = 1", "billing.gpu_models.a10"),
        ("\nqos.normal.grace = '1m'", "qos.normal.grace"),
        ("preset = 'easy'\naccounts.lab.shares = 3", "accounts.lab.shares"),
        ("billing.gres.FPGA = 1\nbilling.gres.nic = 1", "billing.gres.nic"),
        ("preset = 'multifactor'\nbilling.gres.fpga = 1", "billing"),
        ("preset = 'multifactor'\nbilling.licenses.matlab = 1\nlicenses.matlab = 1", "billing"),
        (
            "user_limits.gres.'fpga:u250' = 1\nuser_limits.gres.'fpga:u280' = 1",
            "user_limits.gres.fpga:u280",
        ),
        (
            "users.ann.limits.gres.'gpu:a100' = 1\nusers.ann.limits.gres.'gpu:l4' = 1",
            "users.ann.limits.gres.gpu:l4",
        ),
        ("\naccounts.lab.limits.gres.nic = 1", "accounts.lab.limits.gres.nic"),
        ("\nqos.normal.user_limits.gres.nic = 1", "qos.normal.user_limits.gres.nic"),
    ] {
        let prefix = format!("line 2: {key}: has no effect, as ");
        assert_matches!(&get_warnings(text)[..], [only] if only.starts_with(&prefix), "{text}");
    }
    for (name, text) in PRESETS {
        assert_eq!(get_warnings(text), [""; 0], "{name}");
    }
}

fn generate_schema() -> Value {
    schemars::schema_for!(Policy).to_value()
}

#[test]
fn published_schema_is_current() {
    let path = resolve_repository_path("docs/slotwise.schema.json");
    if std::env::var_os("UPDATE_SCHEMA").is_some() {
        let text =
            serde_json::to_string_pretty(&schemars::schema_for!(Policy)).expect("plain data");
        std::fs::write(&path, text + "\n").expect("the file can be written");
    }
    let published = std::fs::read_to_string(path).expect("the schema is published");
    let published: Value = serde_json::from_str(&published).expect("JSON");
    assert!(published == generate_schema(), "run this test with UPDATE_SCHEMA=1");
}

#[test]
fn reference_documents_every_key() {
    let (schema, page) =
        (generate_schema(), std::fs::read_to_string(resolve_repository_path("docs/policy.md")));
    let page = page.expect("the reference");
    let code = page.lines().flat_map(|line| line.split('`').skip(1).step_by(2));
    let words: Vec<&str> = code.flat_map(|code| code.split(['.', ' ', '[', ']'])).collect();
    let tables = schema["$defs"].as_object().expect("definitions").values().chain([&schema]);
    let keys = tables.filter_map(|table| table["properties"].as_object()).flat_map(|it| it.keys());
    let missing: Vec<&String> = keys.filter(|key| !words.contains(&key.as_str())).collect();
    assert!(missing.is_empty(), "docs/policy.md lacks {missing:?}");
}

#[test]
fn removed_key_is_an_error_that_names_its_replacement() {
    let error = PolicyFile::parse("[priority.learned]\nage = 1\ngive_way = 1000\nday = 1")
        .expect_err("a removed key");
    assert_eq!(error.line, Some(3));
    assert!(error.cause.contains("priority.learned.give_way was removed"), "{error}");
    assert!(error.cause.contains("priority.learned.day was removed"), "{error}");
    assert!(error.cause.contains("`backfill.slack`"), "{error}");
}
