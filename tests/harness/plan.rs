//! `EXPLAIN (FORMAT JSON)`, as a tree to ask questions of.

use std::fmt;
use std::ops::Index;

use serde_json::Value;

/// A plan node and all below it. `plan["Key"]` is one of its properties.
#[derive(Clone, Debug)]
pub struct Plan(Value);

impl Plan {
    pub(crate) fn parse(json: &str) -> Plan {
        let mut output: Value = serde_json::from_str(json).unwrap_or_else(|error| panic!("{error} in {json}"));
        Plan(output[0]["Plan"].take())
    }

    /// The provider's name for a custom scan, otherwise the node type: `Gather`, `Seq Scan`.
    pub fn name(&self) -> &str {
        self.0.get("Custom Plan Provider").unwrap_or(&self.0["Node Type"]).as_str().unwrap_or_default()
    }

    /// This node and all below it, parents first.
    pub fn nodes(&self) -> Vec<Plan> {
        let children = self.0["Plans"].as_array().into_iter().flatten();
        [self.clone()].into_iter().chain(children.flat_map(|child| Plan(child.clone()).nodes())).collect()
    }

    pub fn has(&self, name: &str) -> bool {
        self.nodes().iter().any(|node| node.name() == name)
    }

    /// The first node of that name.
    #[track_caller]
    pub fn node(&self, name: &str) -> Plan {
        match self.nodes().into_iter().find(|node| node.name() == name) {
            Some(node) => node,
            None => panic!("no {name} in\n{self}"),
        }
    }

    /// A count that this node reports.
    #[track_caller]
    pub fn number(&self, key: &str) -> u64 {
        match self.0[key].as_f64() {
            Some(number) => number as u64,
            None => panic!("no number {key:?} in\n{self}"),
        }
    }

    /// The names of the numbers that this node reports.
    pub fn numeric_keys(&self) -> impl Iterator<Item = &str> {
        let properties = self.0.as_object().into_iter().flatten();
        properties.filter(|(_, value)| value.is_number()).map(|(key, _)| key.as_str())
    }

    /// The sum of a count over the nodes that report it.
    pub fn total(&self, key: &str) -> u64 {
        self.nodes().iter().filter_map(|node| node.0[key].as_f64()).sum::<f64>() as u64
    }
}

impl Index<&str> for Plan {
    type Output = Value;

    fn index(&self, key: &str) -> &Value {
        &self.0[key]
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:#}", self.0)
    }
}
