//! Entry points for the fuzz targets. They never connect to a daemon or spawn a process.

use std::io;

use crate::layout::{Format, Report, SortOrder, Style, Tables};
use crate::parsers::{job_id, signal};
use crate::size::Units;
use crate::slurm::sbatch;
use crate::submit::environment::Export;
use crate::submit::script::Script;
use crate::submit::{JobOptions, pbs};
use crate::timestamp::{self, DateBias};

type Row = (&'static str, u32);

const FIELDS: &Tables<Row> = &[fields! { row;
    "NAME" as "%j Name", -6 => row.0;
    "JOBID" as "%i JobID", 4 => row.1;
}];
const ROWS: [Row; 2] = [("caf\u{e9} au lait", 7), ("", 1_000_000)];

pub fn fuzz_job_script(bytes: &[u8]) {
    let Ok(script) = Script::new("job".into(), bytes) else { return };
    let mut qsub_options = JobOptions::default();
    let qsub_result = pbs::apply_directives(&script, pbs::DEFAULT_PREFIX, &mut qsub_options);
    pbs::translate_options(&mut qsub_options);
    for options in [qsub_result.map(|()| qsub_options), sbatch::parse_directives(&script, true)]
        .into_iter()
        .flatten()
    {
        // Some values of `--export` would start a login shell.
        _ = JobOptions { export: Export::default(), ..options }.build_submission("job");
    }
}

pub fn fuzz_option_value(text: &str) {
    let (out, rows) = (&mut io::sink(), ROWS.each_ref());
    _ = Format::from_letters(FIELDS, text).map(|format| format.print(out, &rows, true));
    _ = Format::from_names(FIELDS, text).map(|format| format.print(out, &rows, true));
    _ = Report::parse(FIELDS, text).map(|report| report.print(out, ROWS, &Style::default()));
    _ = SortOrder::parse(FIELDS, text).map(|order| order.sort_rows(&ROWS));
    _ = [DateBias::Future, DateBias::Current]
        .map(|bias| timestamp::parse(text, bias).map(timestamp::format_timestamp));
    _ = Units::parse(text).map(|units| units.format_megabytes(1536));
    _ = (signal::parse(text), signal::parse_warning(text));
    _ = (job_id::parse_steps(text), job_id::parse_pbs_id(text));
}
