//! Formats memory sizes as Slurm does.

const SUFFIXES: [char; 5] = ['K', 'M', 'G', 'T', 'P'];

#[derive(Clone, Copy, Default)]
pub enum Units {
    /// The largest unit in which the size is a multiple of 0.5.
    #[default]
    Exact,
    /// The unit in which the size is stored.
    Unconverted,
    /// An index into [`SUFFIXES`].
    Fixed(usize),
}

impl Units {
    pub fn parse(text: &str) -> Result<Units, String> {
        let index =
            SUFFIXES.iter().position(|suffix| text.to_ascii_uppercase().starts_with(*suffix));
        index.map(Units::Fixed).ok_or_else(|| format!("{text:?} is not one of K, M, G, T and P"))
    }

    pub fn format_kilobytes(self, amount: u64) -> String {
        self.format_size(amount as f64, 0)
    }

    pub fn format_megabytes(self, amount: i64) -> String {
        self.format_size(amount as f64, 1)
    }

    fn format_size(self, mut amount: f64, mut unit: usize) -> String {
        match self {
            _ if amount == 0.0 => return "0".into(),
            Units::Unconverted => {}
            Units::Fixed(target_unit) => {
                amount *= 1024f64.powi(unit as i32 - target_unit as i32);
                unit = target_unit;
            }
            Units::Exact => {
                while amount >= 1024.0 && amount % 512.0 == 0.0 && unit + 1 < SUFFIXES.len() {
                    amount /= 1024.0;
                    unit += 1;
                }
            }
        }
        let decimals = if amount.fract() == 0.0 { 0 } else { 2 };
        format!("{amount:.decimals$}{}", SUFFIXES[unit])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formats_sizes_like_slurm() {
        let exact =
            [0, 1000, 1536, 2048, 32_000, 1 << 20].map(|size| Units::Exact.format_megabytes(size));
        assert_eq!(exact, ["0", "1000M", "1.50G", "2G", "32000M", "1T"]);
        assert_eq!(Units::Unconverted.format_megabytes(2048), "2048M");
        assert_eq!(Units::parse("g").unwrap().format_kilobytes(512_000), "0.49G");
    }
}
