//! `/openapi.json`, and the page at `/docs` that shows it.

use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, Ref, ResponseBuilder};
use utoipa_swagger_ui::{Config, SwaggerUi};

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
    for item in document.paths.paths.values_mut() {
        for operation in
            [&mut item.get, &mut item.put, &mut item.post, &mut item.delete].into_iter().flatten()
        {
            operation.responses.responses.insert("default".into(), error.clone().into());
        }
    }
    SwaggerUi::new("/docs")
        .url("/openapi.json", document)
        .config(Config::default().validator_url("none"))
}
