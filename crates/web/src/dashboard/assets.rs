//! Static assets. They are the same at every site, so they need no token.

use axum::Router;
use axum::http::header;
use axum::routing::get;

use crate::asset;

macro_rules! files {
    ($($kind:literal: [$($path:literal),* $(,)?]),* $(,)?) => {
        [$($((concat!("/assets/", $path), $kind, asset!($path)),)*)*]
    };
}

pub fn build_routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let files = files! {
        "image/svg+xml": ["dashboard/icon.svg"],
        "text/plain; charset=utf-8": ["vendor/uPlot.LICENSE"],
        "text/css; charset=utf-8": [
            "vendor/uPlot.min.css", "shared/base.css", "dashboard/dashboard.css",
            "dashboard/hardware.css",
        ],
        "text/javascript; charset=utf-8": [
            "vendor/uPlot.iife.min.js",
            "shared/bars.js", "shared/dom.js", "shared/format.js", "shared/time-chart.js",
            "dashboard/address.js", "dashboard/main.js", "dashboard/parts.js", "dashboard/patch.js",
            "dashboard/scroll.js", "dashboard/timeline.js",
            "dashboard/pages/job.js", "dashboard/pages/nodes.js", "dashboard/pages/outlook.js",
            "dashboard/pages/overview.js", "dashboard/pages/plan.js", "dashboard/pages/queue.js",
            "dashboard/pages/shadow.js", "dashboard/pages/shares.js", "dashboard/pages/when.js",
        ],
    };
    let page = ("/", "text/html; charset=utf-8", asset!("dashboard/page.html"));
    files.into_iter().chain([page]).fold(Router::new(), |router, (path, content_type, text)| {
        router.route(path, get(([(header::CONTENT_TYPE, content_type)], text)))
    })
}
