//! The JSON API. Each operation is a function from one type to another, which the console calls too. Its route and
//! its OpenAPI description both come from that function.

pub mod acting;
pub mod reading;

use super::App;
use super::documents::Following;
use crate::failure::{Failure, Result};
use axum::body::Bytes;
use axum::extract::State;
use axum::routing::{get, post};
use axum::{Json, Router};
use axum_extra::extract::Query;
use morhub_schemas::{Object, RequestResult, RequestUpdate, Udm, Value, json};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::sync::Arc;

/// What an operation is given. Its doc comment describes the operation.
pub trait Input: DeserializeOwned + JsonSchema + Send + 'static {}

impl<T: DeserializeOwned + JsonSchema + Send + 'static> Input for T {}

struct Api {
    router: Router<Arc<App>>,
    schemas: SchemaGenerator,
    paths: Value,
}

impl Api {
    fn describe<I: JsonSchema, O: JsonSchema>(&mut self, method: &str, path: &str) {
        let content = |schema: Value| json!({ "application/json": { "schema": schema } });
        let input = Value::from(I::json_schema(&mut self.schemas).to_value());
        let error = json!({ "type": "object", "properties": { "error": { "type": "string" } } });
        let mut operation = json!({
            "operationId": format!("{method}{}", path.replace("/api", "").replace('/', "_")),
            "description": input["description"],
            "responses": {
                "200": { "description": "Done", "content": content(self.schemas.subschema_for::<O>().to_value().into()) },
                "default": { "description": "Refused, or failed", "content": content(error) },
            },
        });
        if method == "get" {
            let parameter = |(name, schema): (&String, &Value)| {
                let required = input["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
                json!({ "name": name, "in": "query", "required": required, "schema": schema })
            };
            operation["parameters"] =
                input["properties"].as_object().into_iter().flat_map(Object::iter).map(parameter).collect();
        } else {
            operation["requestBody"] = json!({ "required": true, "content": content(input) });
        }
        self.paths[path][method] = operation;
    }

    fn get<I: Input, O: Serialize + JsonSchema + 'static, F: Future<Output = Result<O>> + Send + 'static>(
        mut self,
        name: &str,
        run: fn(Arc<App>, I) -> F,
    ) -> Self {
        let path = format!("/api/{name}");
        self.describe::<I, O>("get", &path);
        let handler = move |State(app), Query(input)| async move { run(app, input).await.map(Json) };
        Self { router: self.router.route(&path, get(handler)), ..self }
    }

    fn post<I: Input, F: Future<Output = Result<acting::Done>> + Send + 'static>(
        mut self,
        name: &str,
        run: fn(Arc<App>, I) -> F,
    ) -> Self {
        let path = format!("/api/{name}");
        self.describe::<I, acting::Done>("post", &path);
        let handler = move |State(app), body: Bytes| async move {
            let input = serde_json::from_slice(if body.is_empty() { b"{}" } else { &body });
            run(app, input.map_err(|cause| Failure::Usage(format!("the body: {cause}")))?).await.map(Json)
        };
        Self { router: self.router.route(&path, post(handler)), ..self }
    }
}

pub fn routes() -> Router<Arc<App>> {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut api = Api { router: Router::new(), schemas: settings.into_generator(), paths: json!({}) }
        .get("status", reading::status)
        .get("records", reading::records)
        .get("get", reading::get)
        .get("tree", reading::tree)
        .get("history", reading::history)
        .get("compare", reading::compare)
        .get("problems", reading::problems)
        .get("undo", reading::undo)
        .post("correct", acting::correct)
        .post("problems", acting::problems)
        .post("merge", acting::merge)
        .post("unmerge", acting::unmerge)
        .post("undo", acting::undo)
        .post("erase", acting::erase)
        .post("replay", acting::replay)
        .post("pause", acting::pause)
        .post("resume", acting::resume)
        .post("rescan", acting::rescan)
        .post("sync", acting::sync)
        .post("verify", acting::verify);
    api.describe::<RequestUpdate, RequestResult>("post", "/requests");
    api.describe::<Following, Vec<Udm>>("get", "/udm");
    let description = json!({
        "openapi": "3.1.0",
        "info": { "title": "morhub", "version": env!("CARGO_PKG_VERSION") },
        "paths": api.paths,
        "security": [{ "token": [] }],
        "components": {
            "schemas": api.schemas.take_definitions(true),
            "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
        },
    });
    let text = axum::body::Bytes::from(description.to_string());
    api.router
        .route("/api/openapi.json", get(([(axum::http::header::CONTENT_TYPE, "application/json")], text)))
}
