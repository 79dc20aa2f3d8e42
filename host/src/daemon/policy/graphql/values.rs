//! Reads the arguments of fields, with their variables filled in.

use std::cell::Cell;
use std::collections::HashMap;

use apollo_parser::cst::{self, CstNode};
use serde_json::{Map, Value};

use super::super::weight_of_json;
use super::Unreadable;

/// How much memory the variables may come to, counted once for each use.
const MAX_EXPANDED: usize = 16 << 20;

pub fn text(name: Option<cst::Name>) -> Result<String, Unreadable> {
    name.map(|name| name.text().to_string()).ok_or(Unreadable("a name is missing"))
}

pub fn unique<T>(
    pairs: impl Iterator<Item = Result<(String, T), Unreadable>>,
) -> Result<HashMap<String, T>, Unreadable> {
    let mut all = HashMap::new();
    for pair in pairs {
        let (name, value) = pair?;
        if all.insert(name, value).is_some() {
            return Err(Unreadable("something is given twice"));
        }
    }
    Ok(all)
}

pub struct Variables<'a> {
    given: Option<&'a Map<String, Value>>,
    defaults: HashMap<String, Value>,
    expanded: &'a Cell<usize>,
}

impl<'a> Variables<'a> {
    pub fn of(
        operation: &cst::OperationDefinition,
        given: Option<&'a Map<String, Value>>,
        expanded: &'a Cell<usize>,
    ) -> Result<Self, Unreadable> {
        let none = Variables { given: None, defaults: HashMap::new(), expanded };
        let declared =
            operation.variable_definitions().into_iter().flat_map(|all| all.variable_definitions());
        let defaults = unique(declared.map(|definition| {
            let default = definition.default_value().map(|default| none.value(default.value()));
            let name = text(definition.variable().and_then(|variable| variable.name()))?;
            Ok((name, default.transpose()?.unwrap_or_default()))
        }))?;
        Ok(Self { given, defaults, expanded })
    }

    /// Null if `field` has no such argument.
    pub fn argument(&self, field: &cst::Field, name: &str) -> Result<Value, Unreadable> {
        let arguments = field.arguments().into_iter().flat_map(|arguments| arguments.arguments());
        let mut arguments = unique(arguments.map(|argument| Ok((text(argument.name())?, argument.value()))))?;
        arguments.remove(name).map_or(Ok(Value::Null), |node| self.value(node))
    }

    fn get(&self, name: &str) -> Result<Value, Unreadable> {
        let value =
            self.given.and_then(|given| given.get(name)).or(self.defaults.get(name)).unwrap_or(&Value::Null);
        self.expanded.set(self.expanded.get() + weight_of_json(value.to_string().as_bytes()));
        if self.expanded.get() > MAX_EXPANDED {
            Err(Unreadable("its variables are too large"))
        } else {
            Ok(value.clone())
        }
    }

    fn value(&self, node: Option<cst::Value>) -> Result<Value, Unreadable> {
        Ok(match node.ok_or(Unreadable("a value is missing"))? {
            cst::Value::Variable(variable) => self.get(&text(variable.name())?)?,
            cst::Value::StringValue(string) => String::from(string).into(),
            cst::Value::NullValue(_) => Value::Null,
            cst::Value::ListValue(list) => {
                list.values().map(|item| self.value(Some(item))).collect::<Result<_, _>>()?
            }
            cst::Value::ObjectValue(object) => unique(
                object.object_fields().map(|field| Ok((text(field.name())?, self.value(field.value())?))),
            )?
            .into_iter()
            .collect(),
            // Numbers, booleans and enums are judged, where at all, by how they are spelled.
            other => other.syntax().first_token().map(|token| token.text().to_owned()).into(),
        })
    }
}
