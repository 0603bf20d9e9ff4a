//! A seeded differential test of steering: generated requests run on a generated site under stock
//! Slurm, and then steered, after an unpin, and after hand-back. See `docs/slurm-testing.md`.

mod allocation;
mod checks;
mod request;
mod site;
mod trial;

use std::env;
use std::sync::Mutex;
use std::{panic, thread};

use fastrand::Rng;

use self::request::Request;
use self::site::Site;
use self::trial::{Mode, Outcome, Trial};
use crate::cluster::Cluster;
use crate::interception::intercept_pins;

const MAX_REQUESTS_PER_SITE: u64 = 50;
/// A site with more mismatches fails without a rerun of each.
const MAX_RERUNS: usize = 12;

#[test]
fn steered_jobs_get_what_they_get_from_stock_slurm() {
    let first_seed = read_variable("EQUIVALENCE_SEED", 5);
    let request_count = read_variable("EQUIVALENCE_REQUESTS", 100);
    let sites = (first_seed..).zip((0..request_count).step_by(MAX_REQUESTS_PER_SITE as usize));
    let sites = Mutex::new(sites);
    let take_site = || sites.lock().expect("no panic under the lock").next();
    let compare_sites = || -> Vec<Summary> {
        let sites = std::iter::from_fn(take_site);
        let count_requests = |offset| MAX_REQUESTS_PER_SITE.min(request_count - offset);
        // A site that panics counts as a difference, and the other sites still run.
        let try_site = |(seed, offset)| {
            panic::catch_unwind(|| compare_site(seed, count_requests(offset))).unwrap_or_else(
                |_| {
                    println!("Seed {seed}: the comparison panicked");
                    Summary { differences: vec!["a panic".into()], ..Summary::default() }
                },
            )
        };
        sites.map(try_site).collect()
    };
    let summaries: Vec<Summary> = thread::scope(|scope| {
        let workers = (0..read_variable("EQUIVALENCE_LABS", 4)).map(|_| scope.spawn(compare_sites));
        let workers: Vec<_> = workers.collect();
        workers.into_iter().flat_map(|worker| worker.join().expect("a finished site")).collect()
    });

    let sum = |get_count: fn(&Summary) -> usize| summaries.iter().map(get_count).sum::<usize>();
    let (started_count, difference_count) =
        (sum(|it| it.started_count), sum(|it| it.differences.len()));
    println!(
        "{request_count} accepted requests on {} sites, of which stock Slurm started \
         {started_count}; {} more were rejected; {} outcomes were reproduced by a rerun; \
         {difference_count} differences",
        summaries.len(),
        sum(|it| it.rejected_count),
        sum(|it| it.reproduced_count),
    );
    assert!(started_count as u64 >= request_count / 2, "too few requests start to be a test");
    assert_eq!(difference_count, 0);
}

fn read_variable(name: &str, default: u64) -> u64 {
    let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("{name} must be a number"));
    env::var(name).map_or(default, parse)
}

#[derive(Default)]
struct Summary {
    started_count: usize,
    rejected_count: usize,
    /// The outcomes that differ from stock Slurm's first, but that it too has when other nodes are
    /// free.
    reproduced_count: usize,
    differences: Vec<String>,
}

/// An outcome that differs from that of stock Slurm.
struct Mismatch {
    request: Request,
    outcome: Outcome,
    description: String,
}

/// Prints each difference.
fn compare_site(seed: u64, accepted_count: u64) -> Summary {
    let rng = &mut Rng::with_seed(seed);
    let site = Site::generate(rng);
    let (requests, stock_outcomes) = generate_requests(rng, &site, accepted_count);
    let has_started = |index: &usize| matches!(stock_outcomes[*index], Outcome::Started(_));
    let started_indexes: Vec<usize> = (0..requests.len()).filter(has_started).collect();

    let mut cluster = Cluster::start_steered("", &["--site", &site.format_lines()]);
    intercept_pins(&cluster);
    let (mut differences, mut mismatches) = (Vec::new(), Vec::new());
    for mode in [Mode::Steered, Mode::Unpinned, Mode::HandedBack] {
        let mut trial = Trial::start(&mut cluster, &site, mode);
        for request in &requests {
            trial.submit_request(request);
        }
        trial.run_jobs(&started_indexes);
        let prefix = format!("seed {seed}, {mode:?}");
        differences.extend(trial.violations.iter().map(|text| format!("{prefix}, {text}")));
        let outcomes = requests.iter().zip(stock_outcomes.iter().zip(trial.outcomes));
        mismatches.extend(outcomes.filter_map(|(request, (stock, outcome))| {
            let difference = compare_outcomes(&site, request, stock, &outcome)?;
            let (user, options) = (request.user, request.options.join(" "));
            let description = format!("{prefix}, as {user}: sbatch {options}\n{difference}");
            Some(Mismatch { request: request.clone(), outcome, description })
        }));
    }
    drop(cluster);

    let reproduced = extract_reproducible(&site, &mut mismatches);
    for mismatch in &reproduced {
        println!("Reproduced on stock Slurm: {}", mismatch.description);
    }
    differences.extend(mismatches.into_iter().map(|mismatch| mismatch.description));
    println!("Seed {seed}: {} differences", differences.len());
    if !differences.is_empty() {
        let site_text = site.format_lines();
        println!("The site of seed {seed}:\n{site_text}\n\n{}\n", differences.join("\n"));
    }
    Summary {
        started_count: started_indexes.len(),
        rejected_count: requests.len() - accepted_count as usize,
        reproduced_count: reproduced.len(),
        differences,
    }
}

/// Generates requests until stock Slurm has accepted `accepted_count`, and runs them there.
fn generate_requests(
    rng: &mut Rng,
    site: &Site,
    accepted_count: u64,
) -> (Vec<Request>, Vec<Outcome>) {
    let mut cluster = Cluster::start_stock(&["--site", &site.format_lines()]);
    let (mut trial, mut requests) = (Trial::start(&mut cluster, site, Mode::Stock), Vec::new());
    for _ in 0..accepted_count {
        while !trial.submit_request(requests.push_mut(Request::generate(rng, site))) {
            assert!(
                requests.len() as u64 <= 10 * accepted_count + 10,
                "most requests are rejected"
            );
        }
    }
    trial.run_jobs(&[]);
    assert!(trial.violations.is_empty(), "on stock Slurm, {:?}", trial.violations);
    (requests, trial.outcomes)
}

/// Stock Slurm's own outcome can depend on which nodes are free. Runs each request there again,
/// alone, and extracts those that then have the same outcome. If the job started, all nodes but its
/// own are excluded.
fn extract_reproducible(site: &Site, mismatches: &mut Vec<Mismatch>) -> Vec<Mismatch> {
    if !(1..=MAX_RERUNS).contains(&mismatches.len()) {
        return Vec::new();
    }
    let mut cluster = Cluster::start_stock(&["--site", &site.format_lines()]);
    let mut trial = Trial::start(&mut cluster, site, Mode::Stock);
    let is_reproducible = |Mismatch { request, outcome, .. }: &mut Mismatch| {
        if let Outcome::Started(allocation) = outcome {
            let others =
                site.format_nodes(|node| allocation.nodes.iter().all(|it| it.name != node.name));
            request.options.push(format!("--exclude={others}"));
        }
        trial.submit_request(request);
        trial.run_jobs(&[]);
        let stock = trial.outcomes.last().expect("one outcome for each request");
        let has_started = |outcome: &Outcome| matches!(outcome, Outcome::Started(_));
        has_started(stock) == has_started(outcome)
            && compare_outcomes(site, request, stock, outcome).is_none()
    };
    mismatches.extract_if(.., is_reproducible).collect()
}

fn compare_outcomes(
    site: &Site,
    request: &Request,
    stock: &Outcome,
    actual: &Outcome,
) -> Option<String> {
    let differences = match (stock, actual) {
        (Outcome::Started(stock), Outcome::Started(actual)) => {
            checks::find_differences(site, request, stock, actual)
        }
        // Slurm's own search misses some placements, and that is not a limit.
        (Outcome::Pending(status), Outcome::Started(actual)) if is_pending_on_resources(status) => {
            let violations = checks::find_violations(site, request, actual);
            violations.into_iter().map(|property| format!("wrong {property}")).collect()
        }
        (Outcome::Started(_), _) | (_, Outcome::Started(_)) => vec!["only one started".into()],
        // Whether Slurm rejects a job that cannot run depends on the state of its reservations.
        _ => Vec::new(),
    };
    let format_outcome = |outcome: &Outcome| match outcome {
        Outcome::Rejected(message) | Outcome::Pending(message) => message.clone(),
        Outcome::Started(allocation) => allocation.format_summary(),
    };
    let (stock, actual) = (format_outcome(stock), format_outcome(actual));
    (!differences.is_empty()).then(|| {
        format!("    {}\n    stock:  {stock}\n    actual: {actual}", differences.join("; "))
    })
}

fn is_pending_on_resources(status: &str) -> bool {
    ["Resources", "Priority", "Reservation", "None"]
        .iter()
        .any(|it| status.starts_with(&format!("PENDING {it} ")))
}

fn choose<T: Copy>(rng: &mut Rng, values: &[T]) -> T {
    values[rng.usize(..values.len())]
}

/// Returns true with a probability of `percent`.
fn sample_bool(rng: &mut Rng, percent: u32) -> bool {
    rng.u32(..100) < percent
}
