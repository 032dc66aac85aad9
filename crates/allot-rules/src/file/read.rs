//! Turns the tree of a file into the model.

use std::collections::BTreeMap;

use super::Fault;
use super::tree::{Field, Node, Value};
use super::words::{
    DIMENSION_KEYS, FILE_KEYS, LIMIT_KEYS, RULE_KEYS, TEMPLATE_KEYS, TENANT_KEYS, TypeName, Word,
};
use crate::invalid::{nearest, quoted};
use crate::{
    Clause, Condition, Definitions, DimensionType, Invalid, LimitSpec, Name, Rule, Section, Template,
};
use crate::{Tenant, parse_count, validate_dimension_name};

type Read<T> = Result<T, Fault>;

/// Keys at the top of a document that start like this are ignored, so they can hold anchors.
const SCRATCH_PREFIXES: [&str; 2] = ["x-", "."];

pub(super) fn definitions(documents: &[Node]) -> Read<Definitions> {
    let mut dimensions = BTreeMap::new();
    for document in documents {
        let fields = document.entries("a rule file")?.iter();
        let mut fields =
            fields.filter(|field| !SCRATCH_PREFIXES.iter().any(|prefix| field.key.starts_with(prefix)));
        fields.try_for_each(|field| check_key(field, "a rule file", FILE_KEYS))?;
        for field in
            document.field("dimensions").map_or(Ok(&[][..]), |field| field.node.entries("`dimensions`"))?
        {
            let kind = dimension(field)?;
            if dimensions.insert(Name::from(&*field.key), kind).is_some_and(|earlier| earlier != kind) {
                let cause =
                    format!("dimension {} has another type in an earlier document", quoted(&field.key));
                return Err(Fault::at(field.line, cause));
            }
        }
    }
    Ok(Definitions {
        rules: items(documents, Section::Rules)?.into_iter().map(rule).collect::<Read<_>>()?,
        templates: items(documents, Section::Templates)?.into_iter().map(template).collect::<Read<_>>()?,
        tenants: items(documents, Section::Tenants)?.into_iter().map(tenant).collect::<Read<_>>()?,
        dimensions,
    })
}

/// The items of a section, through all the documents.
pub(super) fn items<'n, 'a>(documents: &'n [Node<'a>], section: Section) -> Read<Vec<&'n Node<'a>>> {
    let mut items = Vec::new();
    for field in documents.iter().filter_map(|document| document.field(section.key())) {
        match &field.node.value {
            Value::List(nodes) => items.extend(nodes),
            Value::Null => {}
            _ => {
                let (key, item) = (section.key(), section.item());
                return Err(Fault::at(
                    field.line,
                    format!("`{key}` must be a list; start each {item} with `- name:`"),
                ));
            }
        }
    }
    Ok(items)
}

fn rule(node: &Node) -> Read<Rule> {
    let fields = Fields::new(node, "a rule", RULE_KEYS)?;
    let names = |field: &Field| field.each(|node| node.text(&field.key).map(Name::from));
    let rule = Rule {
        name: fields.required("name")?.text()?.into(),
        description: fields.read("description", Field::text)?.unwrap_or_default().trim_end().to_owned(),
        service: fields.required("service")?.text()?.into(),
        api: fields.read("api", |field| field.not_empty()?.patterns())?.unwrap_or_default(),
        when: fields.read("when", |field| condition(field.not_empty()?))?.unwrap_or_default(),
        unless: fields.read("unless", condition)?.unwrap_or_default(),
        per: fields.read("per", names)?.unwrap_or_default(),
        limit: limit(&fields)?,
        unit: fields.read("unit", Field::text)?.and_then(Rule::unit_named),
        mode: fields.read("mode", Field::word)?.unwrap_or_default(),
        on_outage: fields.read("on_outage", Field::word)?.unwrap_or_default(),
        on_missing: fields.read("on_missing", Field::word)?.unwrap_or_default(),
        hidden: fields.read("hidden", Field::word)?.unwrap_or_default(),
        regions: fields.read("regions", |field| names(field.not_empty()?))?.unwrap_or_default(),
    };
    node.place(rule.validate()).map(|()| rule)
}

fn condition(field: &Field) -> Read<Condition> {
    if matches!(&field.node.value, Value::Map(tests) if tests.is_empty()) {
        return Ok(Condition::new());
    }
    let what = format!("`{}`", field.key);
    field.each(|node| -> Read<Clause> {
        node.entries(&what)?.iter().map(|test| Ok((Name::from(&*test.key), test.patterns()?))).collect()
    })
}

fn limit(fields: &Fields) -> Read<LimitSpec> {
    Ok(LimitSpec {
        rate: fields.required("limit")?.parse(str::parse)?,
        burst: fields.read("burst", |field| field.parse(parse_count))?,
        algorithm: fields.read("algorithm", Field::word)?,
        scope: fields.read("scope", Field::word)?,
    })
}

fn limits(field: &Field) -> Read<BTreeMap<Name, LimitSpec>> {
    let limits = field.node.entries(&format!("`{}`", field.key))?.iter().map(|field| {
        let spec = match field.node.value {
            Value::Map(_) => limit(&Fields::new(&field.node, "a limit", LIMIT_KEYS)?)?,
            _ => field.parse(|text| text.parse::<crate::Rate>())?.into(),
        };
        Ok((Name::from(&*field.key), spec))
    });
    limits.collect()
}

fn template(node: &Node) -> Read<Template> {
    let fields = Fields::new(node, "a template", TEMPLATE_KEYS)?;
    let template = Template {
        name: fields.required("name")?.text()?.into(),
        limits: fields.read("limits", limits)?.unwrap_or_default(),
    };
    node.place(template.validate()).map(|()| template)
}

fn tenant(node: &Node) -> Read<Tenant> {
    let fields = Fields::new(node, "a tenant", TENANT_KEYS)?;
    let tenant = Tenant {
        name: fields.required("name")?.text()?.into(),
        template: fields.read("template", Field::text)?.map(Name::from),
        overrides: fields.read("overrides", limits)?.unwrap_or_default(),
    };
    node.place(tenant.validate()).map(|()| tenant)
}

fn dimension(field: &Field) -> Read<DimensionType> {
    let fault = |cause: &str| Fault::at(field.line, format!("dimension {}: {cause}", quoted(&field.key)));
    validate_dimension_name(&field.key).map_err(|invalid| Fault::at(field.line, invalid.cause))?;
    let fields = Fields::new(&field.node, "a dimension", DIMENSION_KEYS)?;
    let bits = |field: &Field| {
        let bits = field.parse(|text| parse_count(text.trim_start_matches('/')))?;
        Ok(u32::try_from(bits).unwrap_or(u32::MAX))
    };
    let (v4_prefix, v6_prefix) = (fields.read("v4_prefix", bits)?, fields.read("v6_prefix", bits)?);
    let fold_case = fields.read("fold_case", Field::word)?.unwrap_or_default();
    match fields.read("type", Field::word)? {
        Some(TypeName::Ip) if fold_case => Err(fault("an address has no case; remove `fold_case`")),
        Some(TypeName::Ip) => {
            DimensionType::ip(v4_prefix, v6_prefix).map_err(|invalid| fault(&invalid.cause))
        }
        _ if v4_prefix.or(v6_prefix).is_some() => Err(fault("only addresses have prefixes; add `type: ip`")),
        _ if fold_case => Ok(DimensionType::FoldCase),
        _ => Ok(DimensionType::Exact),
    }
}

/// A map whose keys are all known. A key with no value counts as absent.
struct Fields<'n, 'a> {
    node: &'n Node<'a>,
    what: &'static str,
}

impl<'n, 'a> Fields<'n, 'a> {
    fn new(node: &'n Node<'a>, what: &'static str, keys: &[&str]) -> Read<Self> {
        node.entries(what)?.iter().try_for_each(|field| check_key(field, what, keys))?;
        Ok(Self { node, what })
    }

    fn get(&self, key: &str) -> Option<&'n Field<'a>> {
        self.node.field(key).filter(|field| !matches!(field.node.value, Value::Null))
    }

    fn required(&self, key: &str) -> Read<&'n Field<'a>> {
        self.get(key).ok_or_else(|| Fault::at(self.node.line, format!("{} needs a `{key}`", self.what)))
    }

    fn read<T>(&self, key: &str, read: impl FnOnce(&'n Field<'a>) -> Read<T>) -> Read<Option<T>> {
        self.get(key).map(read).transpose()
    }
}

fn check_key(field: &Field, what: &str, keys: &[&str]) -> Read<()> {
    if keys.contains(&&*field.key) {
        return Ok(());
    }
    let next_step = choices(&field.key, keys.iter().copied().filter(|key| !key.starts_with('$')));
    Err(Fault::at(field.line, format!("unknown key {} in {what}; {next_step}", quoted(&field.key))))
}

fn choices<'a>(written: &str, known: impl Iterator<Item = &'a str> + Clone) -> String {
    match nearest(written, known.clone()) {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None => format!("use one of {}", known.collect::<Vec<_>>().join(", ")),
    }
}

impl<'a> Node<'a> {
    fn entries(&self, what: &str) -> Read<&[Field<'a>]> {
        let found = match &self.value {
            Value::Map(fields) => return Ok(fields),
            Value::Null => return Ok(&[]),
            Value::Text(text) => quoted(text),
            _ => "a list".to_owned(),
        };
        Err(Fault::at(self.line, format!("{what} must be a map of `key: value`, not {found}")))
    }

    fn text(&self, key: &str) -> Read<&str> {
        let problem = match &self.value {
            Value::Text(text) => return Ok(text),
            Value::Null => "has no value; write one, in quotes if it is `null` or empty",
            Value::Map(_) => "must be text, not a map; quote it if it has braces or a colon",
            _ => "must be one value, not a list",
        };
        Err(Fault::at(self.line, format!("{} {problem}", quoted(key))))
    }

    /// Gives a fault in the item that this node holds its line.
    fn place(&self, checked: Result<(), Invalid>) -> Read<()> {
        checked.map_err(|invalid| Fault::at(self.line_of(&invalid.path), invalid.cause))
    }
}

impl Field<'_> {
    fn text(&self) -> Read<&str> {
        self.node.text(&self.key)
    }

    fn parse<T>(&self, parse: impl FnOnce(&str) -> Result<T, Invalid>) -> Read<T> {
        parse(self.text()?).map_err(|invalid| Fault::at(self.node.line, invalid.cause))
    }

    fn word<W: Word>(&self) -> Read<W> {
        let text = self.text()?;
        let spelling = text.trim().to_ascii_lowercase().replace(['-', ' '], "_");
        W::WORDS.iter().find(|(word, _)| *word == spelling).map(|(_, value)| *value).ok_or_else(|| {
            let next_step = choices(text, W::WORDS.iter().map(|(word, _)| *word));
            Fault::at(self.node.line, format!("`{}` cannot be {}; {next_step}", self.key, quoted(text)))
        })
    }

    /// Reads one value, or a list of them.
    fn each<T>(&self, read: impl Fn(&Node) -> Read<T>) -> Read<Vec<T>> {
        match &self.node.value {
            Value::List(nodes) => nodes.iter().map(read).collect(),
            _ => Ok(vec![read(&self.node)?]),
        }
    }

    fn patterns(&self) -> Read<Vec<String>> {
        self.each(|node| node.text(&self.key).map(str::to_owned))
    }

    fn not_empty(&self) -> Read<&Self> {
        if matches!(&self.node.value, Value::List(nodes) if nodes.is_empty()) {
            let cause = format!("an empty `{}` could mean all or none; remove the key for all", self.key);
            return Err(Fault::at(self.line, cause));
        }
        Ok(self)
    }
}
