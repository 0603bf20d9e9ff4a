//! JSON comparison for the crates' golden tests, which include this file with `#[path]`.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Decodes `document` as a `T`, and asserts that encoding it again preserves every key and value.
#[track_caller]
pub fn assert_round_trip<T: Serialize + DeserializeOwned>(document: &str) -> T {
    let decoded: T = serde_json::from_str(document)
        .unwrap_or_else(|error| panic!("cannot decode {document}: {error}"));
    let encoded = serde_json::to_string(&decoded).expect("the decoded value is serializable");
    let parse = |text| serde_json::from_str::<Value>(text).expect("the text is valid JSON");
    assert_contains(&parse(&encoded), &parse(document), "$");
    decoded
}

/// Asserts that `actual` equals `expected`, except that its objects may have additional keys.
/// `path` is the location of both values, for the failure message.
#[track_caller]
pub fn assert_contains(actual: &Value, expected: &Value, path: &str) {
    match (actual, expected) {
        (Value::Object(actual), Value::Object(expected)) => {
            for (key, expected) in expected {
                let Some(actual) = actual.get(key) else {
                    panic!("{path}.{key} is missing: expected {expected}");
                };
                assert_contains(actual, expected, &format!("{path}.{key}"));
            }
        }
        (Value::Array(actual), Value::Array(expected)) => {
            assert_eq!(actual.len(), expected.len(), "length of {path}");
            for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
                assert_contains(actual, expected, &format!("{path}[{index}]"));
            }
        }
        _ => assert_eq!(actual, expected, "value of {path}"),
    }
}
