//! `/openapi.json`, and the page at `/docs` that shows it.

use serde_json::Value;
use utoipa::openapi::path::{ParameterBuilder, ParameterIn};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, Ref, ResponseBuilder};
use utoipa::{OpenApi, PartialSchema};
use utoipa_swagger_ui::{Config, SwaggerUi};

use super::auth;
use super::problem::{self, Problem};

#[derive(OpenApi)]
#[openapi(info(title = "Watchword"), components(schemas(Problem)))]
struct Base;

/// Adds to the routes' own descriptions what is true of them all.
pub fn pages(routes: utoipa::openapi::OpenApi) -> SwaggerUi {
    let mut document = Base::openapi().merge_from(routes);
    document.info.license = None;
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", bearer);
    document.security = Some(vec![SecurityRequirement::new("token", [""; 0])]);

    let error = ResponseBuilder::new()
        .description("An error, as an RFC 9457 problem document")
        .content(problem::MEDIA_TYPE, Content::new(Some(Ref::from_schema_name("Problem"))))
        .build();
    let only_new = ParameterBuilder::new()
        .name("If-None-Match")
        .parameter_in(ParameterIn::Header)
        .description(Some("With `*`, one that exists is not replaced, and the answer is 412."))
        .schema(Some(String::schema()))
        .build();
    for (route, item) in &mut document.paths.paths {
        if let Some(put) = &mut item.put {
            put.parameters.get_or_insert_default().push(only_new.clone().into());
        }
        let operations = [
            ("GET", &mut item.get),
            ("PUT", &mut item.put),
            ("POST", &mut item.post),
            ("DELETE", &mut item.delete),
        ];
        for (method, operation) in operations {
            let Some(operation) = operation else { continue };
            operation.responses.responses.insert("default".into(), error.clone().into());
            if operation.security.is_none() {
                let role = auth::least_role(method, route).to_string();
                operation.extensions.get_or_insert_default().insert("x-role".into(), role.into());
            }
        }
    }
    let (mut document, mut parts) = (serde_json::json!(document), Vec::new());
    open_parts(&mut document, &mut parts);
    for part in parts {
        document.pointer_mut(&part).into_iter().for_each(open);
    }
    SwaggerUi::new("/docs")
        .external_url_unchecked("/openapi.json", document)
        .config(Config::default().validator_url("none"))
}

/// A part of an `allOf` that refuses unknown fields would refuse those of the other parts. Adds to
/// `named` the pointers of the parts that stand elsewhere.
fn open_parts(value: &mut Value, named: &mut Vec<String>) {
    for part in value.get_mut("allOf").and_then(Value::as_array_mut).into_iter().flatten() {
        named.extend(part["$ref"].as_str().map(|path| path.trim_start_matches('#').to_owned()));
        open(part);
    }
    match value {
        Value::Object(members) => members.values_mut().for_each(|child| open_parts(child, named)),
        Value::Array(items) => items.iter_mut().for_each(|child| open_parts(child, named)),
        _ => {}
    }
}

fn open(schema: &mut Value) {
    if let Value::Object(members) = schema {
        members.retain(|name, value| name != "additionalProperties" || *value != false);
    }
}
