//! Mail event lists: Slurm's `END,FAIL` and PBS's `abe`.

use slotwise_model::MailEvent::{self, Begin, End, Fail, InvalidDependency, Requeue, TimeLimit};
use slotwise_model::MailOptions;

use crate::options::{Value, ValueError};

const SLURM_MAIL_TYPES: [(&str, &[MailEvent]); 13] = [
    ("NONE", &[]),
    ("ALL", &[InvalidDependency, Begin, End, Fail, Requeue]),
    ("INVALID_DEPEND", &[InvalidDependency]),
    ("BEGIN", &[Begin]),
    ("END", &[End]),
    ("FAIL", &[Fail]),
    ("REQUEUE", &[Requeue]),
    ("TIME_LIMIT", &[TimeLimit(100)]),
    ("TIME_LIMIT_90", &[TimeLimit(90)]),
    ("TIME_LIMIT_80", &[TimeLimit(80)]),
    ("TIME_LIMIT_50", &[TimeLimit(50)]),
    ("STAGE_OUT", &[]),
    ("ARRAY_TASKS", &[]),
];

/// Adds the types in `list` to `mail`. As in Slurm, repeated `--mail-type` options accumulate.
pub fn add_slurm_types(mail: &mut MailOptions, list: Value) -> Result<(), ValueError> {
    for name in list.parse_names() {
        let events = Value(name.trim().as_ref()).parse_choice(&SLURM_MAIL_TYPES)?;
        mail.each_task |= name.eq_ignore_ascii_case("ARRAY_TASKS");
        mail.on.retain(|event| !events.contains(event) && !name.eq_ignore_ascii_case("NONE"));
        mail.on.extend(events);
    }
    Ok(())
}

pub fn set_pbs_mail_points(mail: &mut MailOptions, letters: &str) -> Result<(), ValueError> {
    let points = [('a', Fail), ('b', Begin), ('e', End)];
    if !letters.chars().all(|letter| "abefjnp".contains(letter)) {
        return Err(format!("{letters:?} is neither n nor some of a, b, e and j").into());
    }
    let selected = points.iter().filter(|(letter, _)| letters.contains(*letter));
    mail.on = selected.map(|(_, event)| *event).collect();
    mail.each_task = letters.contains('j');
    Ok(())
}

pub fn format_slurm_types(mail: &MailOptions) -> String {
    let selected = SLURM_MAIL_TYPES
        .iter()
        .filter(|(_, events)| matches!(events, [only] if mail.on.contains(only)));
    let names = selected.map(|(name, _)| *name).chain(mail.each_task.then_some("ARRAY_TASKS"));
    names.collect::<Vec<_>>().join(",")
}
