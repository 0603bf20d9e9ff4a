//! Renders a report as one HTML file, with styles and scripts inline.

use serde::Serialize;

use crate::asset;

const STYLES: [&str; 3] =
    [asset!("vendor/uPlot.min.css"), asset!("shared/base.css"), asset!("report/report.css")];
/// In dependency order: each module follows those that it imports.
const MODULES: [&str; 5] = [
    asset!("shared/dom.js"),
    asset!("shared/format.js"),
    asset!("shared/bars.js"),
    asset!("shared/time-chart.js"),
    asset!("report/report.js"),
];

pub fn render_html(report: &impl Serialize) -> String {
    let figures = serde_json::to_string(report).expect("every map in a report has string keys");
    format!(
        asset!("report/page.html"),
        styles = STYLES.concat(),
        // Escaped so that no string in the data can close the `<script>` element.
        figures = figures.replace('<', "\\u003c"),
        licence = asset!("vendor/uPlot.LICENSE"),
        library = asset!("vendor/uPlot.iife.min.js"),
        script = MODULES.map(strip_imports).concat(),
    )
}

/// Joined in order, modules share one scope and need no imports. Each import is on one line.
fn strip_imports(module: &str) -> String {
    module.split_inclusive('\n').filter(|line| !line.starts_with("import ")).collect()
}
