//! The OpenAPI description of the JSON API, made from the protobuf descriptors and their comments.

use std::sync::LazyLock;

use prost_reflect::{FieldDescriptor, FileDescriptor, Kind, MessageDescriptor, MethodDescriptor};
use serde_json::{Map, Value, json};

use super::json::methods;
use crate::access::Role;
use crate::access::routes::Audience;

pub static DESCRIPTION: LazyLock<Value> = LazyLock::new(|| {
    let (mut schemas, mut paths, mut tags) = (Schemas::default(), Map::new(), Vec::new());
    for (method, audience) in methods() {
        let service = method.parent_service();
        tags.push(
            json!({"name": service.name(), "description": comment(&service.parent_file(), service.path())}),
        );
        let path = format!("/api/v1/{}/{}", service.name(), method.name());
        paths.insert(path, json!({"post": operation(&method, audience, &mut schemas)}));
    }
    tags.dedup();
    let text = |description: &str| json!({"type": "string", "description": description});
    let error = json!({"type": "object", "properties": {
        "code": text("The name of the gRPC status."),
        "message": text("For people."),
        "reason": text("For programs. Empty unless the service's description lists one."),
        "metadata": {"type": "object", "additionalProperties": {"type": "string"}},
    }});
    schemas.0.insert("Error".to_owned(), error);
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Allot",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "A node's gRPC methods, in protobuf's JSON mapping.",
        },
        "tags": tags,
        "paths": paths,
        "security": [{}, {"token": []}],
        "components": {"schemas": schemas.0, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    })
});

fn comment(file: &FileDescriptor, path: &[i32]) -> String {
    let mut locations = file.file_descriptor_proto().source_code_info.iter().flat_map(|info| &info.location);
    let text =
        locations.find(|location| location.path == path).map_or("", |location| location.leading_comments());
    text.lines().map(|line| line.strip_prefix(' ').unwrap_or(line)).collect::<Vec<_>>().join("\n")
}

fn operation(method: &MethodDescriptor, audience: Audience, schemas: &mut Schemas) -> Value {
    let content = |schema: Value| json!({"application/json": {"schema": schema}});
    let roles = match audience {
        Audience::Public => String::new(),
        Audience::Roles(roles) => format!("\n\nRoles: {}.", Role::join(roles, ", ")),
    };
    json!({
        "operationId": format!("{}_{}", method.parent_service().name(), method.name()),
        "tags": [method.parent_service().name()],
        "description": (comment(&method.parent_file(), method.path()) + &roles).trim(),
        "requestBody": {"content": content(schemas.message(&method.input()))},
        "responses": {
            "200": {"description": "Done.", "content": content(schemas.message(&method.output()))},
            "default": {"description": "Refused, or failed.", "content": content(reference("Error"))},
        },
    })
}

fn reference(name: &str) -> Value {
    json!({"$ref": format!("#/components/schemas/{name}")})
}

fn described(mut schema: Value, description: String) -> Value {
    if !description.is_empty() {
        schema["description"] = description.into();
    }
    schema
}

/// Every message that has been referred to, by name.
#[derive(Default)]
struct Schemas(Map<String, Value>);

impl Schemas {
    fn message(&mut self, message: &MessageDescriptor) -> Value {
        let name = match message.full_name() {
            "google.protobuf.Timestamp" => return json!({"type": "string", "format": "date-time"}),
            "google.protobuf.Duration" => {
                return json!({"type": "string", "pattern": r"^-?\d+(\.\d+)?s$", "examples": ["1800s"]});
            }
            name => name.trim_start_matches("allot.v1."),
        };
        if !self.0.contains_key(name) {
            // First, in case it contains itself.
            self.0.insert(name.to_owned(), Value::Null);
            let properties: Map<_, _> =
                message.fields().map(|field| (field.name().to_owned(), self.field(&field))).collect();
            let schema = json!({"type": "object", "properties": properties});
            self.0[name] = described(schema, comment(&message.parent_file(), message.path()));
        }
        reference(name)
    }

    fn field(&mut self, field: &FieldDescriptor) -> Value {
        let schema = match field.kind() {
            Kind::Message(entry) if field.is_map() => {
                json!({"type": "object", "additionalProperties": self.kind(entry.map_entry_value_field().kind())})
            }
            kind if field.is_list() => json!({"type": "array", "items": self.kind(kind)}),
            kind => self.kind(kind),
        };
        let mut description = comment(&field.parent_file(), field.path());
        if let Some(choice) = field.containing_oneof().filter(|choice| choice.fields().len() > 1) {
            let names: Vec<_> = choice.fields().map(|field| format!("`{}`", field.name())).collect();
            description = format!("{description} At most one of {}.", names.join(", ")).trim().to_owned();
        }
        described(schema, description)
    }

    fn kind(&mut self, kind: Kind) -> Value {
        match kind {
            Kind::Double | Kind::Float => json!({"type": "number"}),
            Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => json!({"type": "integer", "format": "int32"}),
            Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => json!({"type": "integer", "format": "int64"}),
            Kind::Uint32 | Kind::Fixed32 => json!({"type": "integer", "format": "uint32", "minimum": 0}),
            Kind::Uint64 | Kind::Fixed64 => json!({"type": "integer", "format": "uint64", "minimum": 0}),
            Kind::Bool => json!({"type": "boolean"}),
            Kind::String => json!({"type": "string"}),
            Kind::Bytes => json!({"type": "string", "contentEncoding": "base64"}),
            Kind::Enum(values) => {
                json!({"type": "string", "enum": values.values().map(|value| value.name().to_owned()).collect::<Vec<_>>()})
            }
            Kind::Message(message) => self.message(&message),
        }
    }
}
