//! Job array specifications: task indices and throttle, as in `0-10,15,20-40:5%4`.

use slotwise_core::{Array, MAX_ARRAY_TASKS, TaskSet};

pub fn parse(text: &str) -> Result<Array, String> {
    let (list, throttle) = text.split_once('%').unwrap_or((text, "0"));
    let throttle: u32 =
        throttle.trim().parse().map_err(|_| format!("{throttle:?} is not a number of tasks"))?;
    let items = list.trim().trim_start_matches('[').trim_end_matches(']').split(',');
    let ranges = items.map(|item| {
        parse_range(item).ok_or_else(|| format!("{item:?} is not a task or a range such as 1-99:2"))
    });
    let ranges: Vec<TaskSet> = ranges.collect::<Result<_, _>>()?;
    if ranges.iter().map(TaskSet::len).sum::<usize>() > MAX_ARRAY_TASKS {
        return Err(format!("an array may have at most {MAX_ARRAY_TASKS} tasks"));
    }
    let tasks = if let [single_range] = &ranges[..] {
        single_range.clone()
    } else {
        // Sort first: inserting into a `TaskSet` is cheap only at its end.
        let mut tasks: Vec<u32> = ranges.iter().flat_map(TaskSet::iter).collect();
        tasks.sort_unstable();
        tasks.into_iter().collect()
    };
    Ok(Array { tasks, throttle: (throttle > 0).then_some(throttle) })
}

fn parse_range(text: &str) -> Option<TaskSet> {
    let parse_number = |text: &str| text.trim().parse::<u32>().ok();
    let (bounds, step) = text.split_once(':').unwrap_or((text, "1"));
    let (first, last) = bounds.split_once('-').unwrap_or((bounds, bounds));
    let tasks = TaskSet::from_range(
        parse_number(first)?,
        parse_number(last)?,
        parse_number(step).filter(|step| *step > 0)?,
    );
    (!tasks.is_empty()).then_some(tasks)
}

pub fn format_array(array: &Array) -> String {
    /// Larger arrays are formatted as ranges with steps, not expanded.
    const MAX_LISTED_TASKS: usize = 200;
    let Array { tasks, throttle } = array;
    // Slurm prints a step only for a large, evenly spaced array, and many programs parse a step
    // only in that form.
    let index_range = tasks.last().unwrap_or(0) - tasks.first().unwrap_or(0);
    let list = if tasks.len() > MAX_LISTED_TASKS
        || (tasks.step() > 1 && tasks.len() > 5 && index_range > 10)
    {
        tasks.to_string()
    } else {
        let tasks: Vec<u32> = tasks.iter().collect();
        let format_run = |format_run: &[u32]| match format_run {
            [first, .., last] => format!("{first}-{last}"),
            _ => format_run[0].to_string(),
        };
        tasks.chunk_by(|a, b| b - a == 1).map(format_run).collect::<Vec<_>>().join(",")
    };
    throttle.map_or_else(|| list.clone(), |throttle| format!("{list}%{throttle}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parsed_arrays_format_as_in_slurm() {
        let cases = [
            ("4", "4"),
            ("1-9:2%2", "1,3,5,7,9%2"),
            ("0-100:3", "0-99:3"),
            ("[9-10, 7,1-3,2]%0", "1-3,7,9-10"),
            ("1-1000000", "1-1000000"),
        ];
        for (text, expected) in cases {
            assert_eq!(format_array(&parse(text).unwrap()), expected);
        }
        assert_eq!(parse("20-30:5"), parse("20,25,30"));
    }

    #[test]
    fn rejects_malformed_or_oversized_arrays() {
        for text in ["", "1-BATCH", "5-1", "-1", "1-9:0", "1,,2", "1%x", "0-4294967295"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
