//! `slotwise openapi`

/// Print the OpenAPI document of the daemon's API.
#[derive(clap::Args)]
pub struct Args {}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        crate::output::print_json(&slotwise_api::build_openapi_document())
    }
}
