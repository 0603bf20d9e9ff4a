//! Tests of the SWF and CSV trace readers.

use std::io::Write;

use super::*;
use crate::{gres, license};

const HEADER: &str = "job,user,submit,runtime,time_limit,nodes,cpus_per_node,gpus_per_node";

fn parse(text: impl AsRef<[u8]>) -> Result<Trace, ReadError> {
    read_from(text.as_ref(), &TimestampParser::default())
}

fn get_labels(trace: &Trace) -> Vec<&str> {
    trace.jobs.iter().map(|job| &*job.label).collect()
}

fn get_anomaly_counts(trace: &Trace) -> Vec<(TraceAnomaly, u64)> {
    trace.anomalies.iter().map(|(anomaly, entry)| (anomaly, entry.count)).collect()
}

#[test]
fn swf_log_is_normalized_and_anomalies_are_counted() {
    let trace = parse(
        "; Note: job, user, submit, runtime\n; MaxNodes: 16\n; MaxProcs: 64\n\
         1 100  5  60  4 -1 -1  8 600 -1 1  7 -1  3 -1 -1 -1 -1\n\
         2  50 -1 700  4 1.5 -1 -1 600 -1 0 -1 -1 -1 -1 -1 -1 -1\n\
         3 110  9  -1 -1 -1 -1  8 600 -1 5  7 -1 -1 -1 -1 -1 -1\n\
         4 120  0  -1  4 -1 -1  8 600 -1 1  7 -1 -1 -1 -1 -1 -1\n\
         5 130  0  60 -1 -1 -1 -1 600 -1 1  7 -1 -1 -1 -1 -1 -1\n\n\
         6 140  0 9.6  1 -1 -1  1  -1 -1 1  7 -1 -1 -1 -1 -1 -1\n\
         6 140  0   5  1 -1 -1  1  -1 -1 2  7 -1 -1 -1 -1 -1 -1\n",
    )
    .unwrap();
    assert_eq!((trace.format, trace.processors), (Format::Swf, Some(64)));
    assert_eq!(get_labels(&trace), ["2", "1", "6"]);
    let sizes: Vec<_> = trace.jobs.iter().map(|job| (job.shape.cpus, job.runtime.0)).collect();
    assert_eq!(sizes, [(4, 600), (8, 60), (1, 10)]);
    assert_eq!(trace.jobs[1].recorded.as_ref().map(|run| run.start), Some(Time(105)));
    assert_eq!((&*trace.jobs[0].user, &trace.jobs[0].recorded), ("unknown", &None));
    use TraceAnomaly::*;
    let expected =
        [PartOfJob, NeverStarted, NoRunTime, NoSize, PastLimit, NoLimit, NoUser, Unsorted];
    assert_eq!(get_anomaly_counts(&trace), expected.map(|anomaly| (anomaly, 1)));
}

#[test]
fn csv_parses_identically_in_every_encoding_and_dialect() {
    let clean = format!("{HEADER},name\n1,ann,0,60,600,2,4,1,a b\n2,bo,5,30,,1,1,0,\n");
    let jobs = parse(&clean).unwrap().jobs;
    assert_eq!((jobs[0].shape.total_gpus(), &*jobs[0].name, jobs[1].time_limit), (2, "a b", None));
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(clean.as_bytes()).unwrap();
    let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let encodings: [Vec<u8>; 10] = [
        gzip.finish().unwrap(),
        utf16,
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into(),
        clean.replace('\n', "\r").into(),
        clean.replace(",600,", ",6.000000E+02,").into(),
        format!("Last year\n;;;\n{}", clean.replace(',', ";").replace('\n', ";\n;;\n")).into(),
        clean.replace(',', "\t").replace("time_limit", "Time Limit").into(),
        clean.replace(',', " , ").replace(" 60 ", " 60.0 ").into(),
        clean
            .lines()
            .map(|l| format!("\"{}\"\n", l.replace(',', "\",\"")))
            .collect::<String>()
            .into(),
        clean.replace("\n2", &format!("\n{HEADER},name\n2")).into(),
    ];
    for (index, bytes) in encodings.iter().enumerate() {
        assert_eq!(parse(bytes).unwrap().jobs, jobs, "form {index}");
    }
}

#[test]
fn optional_columns_are_copied_to_the_job() {
    let trace = parse(format!(
        "interactive,qos,partition,gpu_mem_mb,mem_mb_per_node,{HEADER}\n\
         yes,fast,\"a,b\",40000,512,1,ann,0,60,600,1,4,1"
    ));
    let job = trace.unwrap().jobs[0].to_job(JobId(1));
    assert!(job.interactive);
    assert_eq!((job.qos, job.partitions), (Some("fast".into()), vec!["a".into(), "b".into()]));
    assert_eq!(job.request.gpu_memory_mb, Some(40_000));
    assert_eq!(job.request.memory, Memory::PerNode(512));
}

#[test]
fn quoted_name_may_span_lines() {
    let rows = |end: &str| parse(format!("name,{HEADER}\n\"a\nb{end},1,a,0,9,60,1,1,0"));
    assert_eq!(&*rows("\"").unwrap().jobs[0].name, "a\nb");
    assert_eq!(rows("").unwrap_err().to_string(), "line 2: a quotation mark is not closed");
}

#[test]
fn duplicate_row_is_dropped_and_repeated_id_is_relabelled() {
    let trace = parse(format!("{HEADER}\n1,a,0,9,60,1,1,0\n1,a,0,9,60,1,1,0\n1,a,7,9,60,1,1,0"));
    assert_eq!(get_labels(&trace.unwrap()), ["1", "1~2"]);
}

#[test]
fn errors_name_the_line_the_column_and_the_value() {
    let error = |row: &str| parse(format!("{HEADER}\n\n{row}")).unwrap_err().to_string();
    assert_eq!(
        error("1,a,0,1.000,60,1,1,0"),
        "line 3: runtime: \"1.000\" is not a whole number in plain digits"
    );
    assert_eq!(error("1,a,0,1,200,60,1,1,0"), "line 3: the row has 9 cells, and the header 8");
    assert_eq!(error("1,a,0,9,60,1,1"), "line 3: the row has 7 cells, and the header 8");
    assert!(error("1,a,1.2E+06,9,60,1,1,0").contains("submit: \"1.2E+06\" is not a whole"));
    assert!(parse("job,user,submit,runtime\n").unwrap_err().cause.contains("lacks time_limit"));
    assert!(parse("1 0 0 9 1 -1 -1 1 60 -1 1").unwrap_err().cause.contains("has 11"));
    assert!(parse("").unwrap_err().cause.contains("no header"));
}

fn parse_named_resources(cells: &str) -> Result<Trace, ReadError> {
    parse(format!("{HEADER},gres_per_node,licenses\n1,ann,0,60,600,2,4,0,{cells}"))
}

#[test]
fn gres_and_license_columns_are_copied_to_the_request() {
    let trace = parse_named_resources("\"fpga,nic:mlx5:2,fpga:2,shard:1\",matlab:2;ansys").unwrap();
    let request = trace.jobs[0].to_job(JobId(1)).request;
    assert_eq!(gres::format_list(request.gres), "nic:mlx5:2,fpga:3");
    assert_eq!(license::format_list(&request.licenses), "ansys:1,matlab:2");
    assert_eq!(get_anomaly_counts(&trace), [(TraceAnomaly::GpuShare, 1)]);
    for cells in [",", "fpga:0,matlab:0"] {
        assert_eq!(parse_named_resources(cells).unwrap().jobs[0].shape.named, None);
    }
}

#[test]
fn invalid_gres_and_license_cells_are_rejected_with_cause() {
    for (cells, expected) in [
        ("fpga:-1,", "line 2: gres_per_node: \"fpga:-1\" is not a list"),
        ("fpga:1;nic,", "line 2: gres_per_node: \"fpga:1;nic\" is not a list"),
        ("2,", "line 2: gres_per_node: \"2\" is not a list"),
        ("gpu:2,", "line 2: gres_per_node: \"gpu:2\" lists GPUs"),
        (",a|b", "line 2: licenses: \"a|b\" is invalid"),
    ] {
        let error = parse_named_resources(cells).unwrap_err().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}
