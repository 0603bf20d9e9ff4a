//! The OpenAPI document, generated from the calls' types and doc comments.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

use crate::call::{Call, CallVisitor, Effect};
use crate::endpoints::visit_calls;
use crate::error::ApiError;

const API_DESCRIPTION: &str = "Every call is a POST of JSON to the Unix socket in the daemon's directory. The \
                     caller is identified by the socket's peer credentials. Times are seconds since the Unix epoch.";

/// Returns the daemon's API as an OpenAPI 3.1 document.
pub fn build_openapi_document() -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut paths = Paths { schemas: settings.into_generator(), paths: Map::new() };
    visit_calls(&mut paths);
    json!({
        "openapi": "3.1.0",
        "info": { "title": "Slotwise", "version": env!("CARGO_PKG_VERSION"), "description": API_DESCRIPTION },
        "servers": [{ "url": "http://localhost" }],
        "paths": paths.paths,
        "components": { "schemas": paths.schemas.take_definitions(true) },
    })
}

struct Paths {
    schemas: SchemaGenerator,
    paths: Map<String, Value>,
}

impl CallVisitor for Paths {
    fn visit<C: Call>(&mut self) {
        let (request, name) = (self.build_content_schema::<C>(), C::schema_name());
        let effect = match C::EFFECT {
            Effect::ReadOnly => "Reads",
            Effect::Idempotent => "Changes that may be repeated",
            Effect::NonIdempotent => "Changes",
        };
        let operation = json!({
            "operationId": name,
            "description": self.schemas.definitions()[&*name]["description"].clone(),
            "tags": [effect],
            "requestBody": { "required": true, "content": request },
            "responses": {
                "200": { "description": "The reply", "content": self.build_content_schema::<C::Reply>() },
                "default": { "description": "An error", "content": self.build_content_schema::<ApiError>() },
            },
        });
        self.paths.insert(C::PATH.into(), json!({ "post": operation }));
    }
}

impl Paths {
    fn build_content_schema<T: JsonSchema>(&mut self) -> Value {
        json!({ "application/json": { "schema": self.schemas.subschema_for::<T>() } })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_call_has_a_description_and_every_reference_resolves() {
        let document = build_openapi_document();
        for (path, item) in document["paths"].as_object().unwrap() {
            assert!(item["post"]["description"].is_string(), "{path} has no doc comment");
        }
        let text = document.to_string();
        let references: Vec<&str> = text.split(r##""$ref":"#"##).skip(1).collect();
        assert!(references.len() > 100);
        for rest in references {
            let pointer = rest.split('"').next().unwrap();
            assert!(document.pointer(pointer).is_some(), "{pointer}");
        }
    }
}
