//! Fuzzes `slotwise import`. The input is `slurm.conf`, `gres.conf` and `sacctmgr` output,
//! separated by form feeds.
#![no_main]

use std::path::Path;

use libfuzzer_sys::Corpus;
use slotwise_core::Node;
use slotwise_formats::ReadError;
use slotwise_formats::import::{LiveSettings, import, parse_dump};
use slotwise_formats::slurm_conf::{SlurmConf, parse_lines, parse_node_spec};

fn import_files(text: &str) -> Result<(), ReadError> {
    let (mut files, path) = (text.split('\x0c'), Path::new("file"));
    let conf = SlurmConf::from_lines(parse_lines(files.next().unwrap_or_default(), path)?)?;
    let gres = parse_lines(files.next().unwrap_or_default(), path)?;
    let database: Vec<_> = files.map(|text| parse_dump(text, path)).collect::<Result<_, _>>()?;
    import(&conf, &gres, &database.concat(), LiveSettings::Include).map(drop)
}

libfuzzer_sys::fuzz_target!(|text: &str| -> Corpus {
    // An `Include` directive would read files on the host.
    let letters = text.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphabetic(), "");
    if letters.contains("include") {
        return Corpus::Reject;
    }
    _ = parse_node_spec(text, &Node::default());
    _ = import_files(text);
    Corpus::Keep
});
