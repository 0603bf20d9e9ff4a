//! Parses a page's query string, which users edit and keep in old links.

use axum::extract::Query;
use axum::http::Uri;
use serde::de::DeserializeOwned;

use super::error::HttpError;

/// Returns the valid parameters of `query`, and the `name=value` of each invalid one, which gets
/// its default. Every field of `Q` must have a default.
pub fn parse_query<Q: DeserializeOwned>(query: &str) -> Result<(Q, Vec<&str>), HttpError> {
    let deserialize = |query: &str| {
        let uri: Uri = format!("/?{query}").parse().ok()?;
        Query::<Q>::try_from_uri(&uri).ok().map(|Query(parameters)| parameters)
    };
    let (valid, invalid): (Vec<&str>, Vec<&str>) =
        query.split('&').partition(|parameter| deserialize(parameter).is_some());
    let build_error = || HttpError::bad_request(format!("a parameter is repeated in {query:?}"));
    Ok((deserialize(&valid.join("&")).ok_or_else(build_error)?, invalid))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Default, PartialEq, serde::Deserialize)]
    #[serde(default)]
    struct Parameters {
        q: String,
        page: usize,
        cores: bool,
    }

    #[test]
    fn invalid_parameters_are_listed_and_the_others_apply() {
        let expected = Parameters { q: "a b".into(), page: 0, cores: true };
        let parsed = parse_query("page=-1&q=a+b&cores=true&unknown=1").unwrap();
        assert_eq!(parsed, (expected, vec!["page=-1"]));
        assert_eq!(parse_query("").unwrap(), (Parameters::default(), vec![]));
        assert!(parse_query::<Parameters>("page=1&page=2").is_err());
    }
}
