//! `slotwise shares`

use slotwise_api::{Client, ListShares, ShareView};

use crate::output::{self, Format};

/// Show the fair-share tree: the share and the usage of each account and user.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    format: Format,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let mut client = Client::discover()?;
        let shares = client.call(&ListShares {})?;
        if self.format.json {
            return output::print_json(&shares);
        }
        output::print_table(
            ["ACCOUNT OR USER", ">SHARES", ">DUE", ">USED", ">BILLED HOURS", ">FACTOR"],
            shares.iter().map(format_row),
        )?;
        output::print_billing_unit(&mut client)
    }
}

fn format_row(share: &ShareView) -> [String; 6] {
    let name =
        share.user.as_ref().map_or_else(|| format!("{}/", share.account), |it| it.to_string());
    [
        "  ".repeat(share.depth as usize) + &name,
        share.shares.to_string(),
        format!("{:.1}%", 100.0 * share.share),
        format!("{:.1}%", 100.0 * share.usage_share),
        format!("{:.1}", share.usage / 3600.0),
        share.factor.map(|factor| format!("{factor:.3}")).unwrap_or_default(),
    ]
}
