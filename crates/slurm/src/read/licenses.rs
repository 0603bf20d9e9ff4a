//! The cluster's licenses and a job's request for them, without the gate's.

use std::collections::BTreeMap;

use slotwise_core::Name;
use slotwise_core::policy::is_valid_license_name;
use slotwise_formats::license;

use super::markers::LICENSE;
use super::reservation::Reservation;
use super::row::{Field, JobRow};
use super::scontrol_line::ScontrolLine;
use crate::Error;
use crate::command::run_scontrol;

pub fn read_available() -> Result<BTreeMap<Name, u32>, Error> {
    run_scontrol(["show", "licenses"]).map(|text| parse_available(&text))
}

/// Returns how many of each license the jobs outside reservations may hold. `LastDeficit` is what a
/// license server has handed out to others.
pub fn parse_available(text: &str) -> BTreeMap<Name, u32> {
    let parse_license = |line: ScontrolLine| {
        let (name, get_count) =
            (line.get("LicenseName"), |key| line.get_number::<u32>(key).unwrap_or(0));
        let withheld = get_count("Reserved").saturating_add(get_count("LastDeficit"));
        let available = get_count("Total").saturating_sub(withheld);
        (name != LICENSE && is_valid_license_name(name)).then(|| (name.into(), available))
    };
    ScontrolLine::parse_all(text, "LicenseName=").filter_map(parse_license).collect()
}

/// Empty for a choice of licenses (`a|b`). Omits those that the job's own reservation holds, which
/// only Slurm counts.
pub fn parse_requested(row: &JobRow, reservations: &[Reservation]) -> BTreeMap<Name, u32> {
    let mut licenses = license::parse_list(row.get_text(Field::Licences)).unwrap_or_default();
    licenses.remove(LICENSE);
    let names = row.get_text(Field::Reservation).split(',');
    for reservation in reservations.iter().filter(|it| names.clone().any(|name| *it.name == *name))
    {
        let reserved = license::parse_list(&reservation.licenses).unwrap_or_default();
        licenses.retain(|name, _| !reserved.contains_key(name));
    }
    licenses
}

#[cfg(test)]
mod tests {
    use super::super::build_row;
    use super::*;

    #[test]
    fn available_count_excludes_reservations_other_consumers_and_the_gate() {
        let listing = "\
LicenseName=ansys@db Total=10 Used=2 Free=5 Reserved=0 Remote=yes LastConsumed=5 LastDeficit=3 LastUpdate=1
LicenseName=matlab Total=4 Used=1 Free=3 Reserved=1 Remote=no
LicenseName=slotwise Total=1000000 Used=0 Free=1000000 Reserved=1000000 Remote=no";
        assert_eq!(license::format_list(&parse_available(listing)), "ansys@db:7,matlab:3");
        assert!(parse_available("No licenses configured in Slurm.").is_empty());
    }

    #[test]
    fn request_excludes_the_gate() {
        let row = build_row(&[(Field::Licences, "matlab:2,slotwise,ansys@db")]);
        assert_eq!(license::format_list(&parse_requested(&row, &[])), "ansys@db:1,matlab:2");
    }

    #[test]
    fn request_in_a_reservation_without_licenses_is_counted() {
        let row = build_row(&[(Field::Licences, "matlab:2"), (Field::Reservation, "class")]);
        assert_eq!(license::format_list(&parse_requested(&row, &[])), "matlab:2");
    }
}
