//! Lookups, filters, selections and redaction as `docs/views.md` has them, on decoded JSON.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashSet};

use fanfare::record::Value;

use crate::values::children;

/// Splits a path that is known to be valid.
pub fn steps(path: &str) -> Vec<String> {
    let (mut steps, mut characters) = (vec![String::new()], path.chars());
    while let Some(character) = characters.next() {
        match character {
            '.' => steps.push(String::new()),
            '\\' => steps.last_mut().unwrap().extend(characters.next()),
            _ => steps.last_mut().unwrap().push(character),
        }
    }
    steps
}

pub fn dig<'v, 'a>(value: &'v Value<'a>, path: &[String]) -> Option<&'v Value<'a>> {
    path.iter().try_fold(value, |value, step| {
        children(value).into_iter().find_map(|(name, child)| (name == *step).then_some(child))
    })
}

/// `filter` is known to be valid.
pub fn holds(filter: &Value<'_>, document: &Value<'_>) -> bool {
    children(filter).into_iter().all(|(path, wanted)| {
        if path == "$or" {
            return children(wanted).iter().any(|(_, filter)| holds(filter, document));
        }
        let field = dig(document, &steps(&path)).filter(|_| matches!(document, Value::Map(_)));
        match wanted {
            Value::Map(_) => children(wanted).iter().all(|(name, it)| passes(field, name, it)),
            _ => passes(field, "$eq", wanted),
        }
    })
}

fn passes(field: Option<&Value<'_>>, operator: &str, operand: &Value<'_>) -> bool {
    let Some(field) = field else {
        return operator == "$ne" || operator == "$exists" && *operand == false.into();
    };
    let texts = field.as_str().zip(operand.as_str());
    match operator {
        "$eq" => equal(field, operand),
        "$ne" => !equal(field, operand),
        "$gt" => order(field, operand).is_some_and(Ordering::is_gt),
        "$gte" => order(field, operand).is_some_and(Ordering::is_ge),
        "$lt" => order(field, operand).is_some_and(Ordering::is_lt),
        "$lte" => order(field, operand).is_some_and(Ordering::is_le),
        "$in" => has(operand, field),
        "$exists" => *operand == true.into(),
        "$prefix" => texts.is_some_and(|(text, prefix)| text.starts_with(prefix)),
        "$contains" => texts.is_some_and(|(text, part)| text.contains(part)) || has(field, operand),
        _ => panic!("the operator {operator:?} was accepted"),
    }
}

fn has(list: &Value<'_>, item: &Value<'_>) -> bool {
    matches!(list, Value::Array(elements) if elements.iter().any(|element| equal(element, item)))
}

fn equal(left: &Value<'_>, right: &Value<'_>) -> bool {
    match (left, right) {
        (Value::Map(_), Value::Map(_)) | (Value::Array(_), Value::Array(_)) => {
            // In reverse, so that the first of repeated keys is kept.
            let left = BTreeMap::from_iter(children(left).into_iter().rev());
            let right = BTreeMap::from_iter(children(right).into_iter().rev());
            left.keys().eq(right.keys()) && left.iter().all(|(key, it)| equal(it, right[key]))
        }
        _ => order(left, right).map_or(left == right, Ordering::is_eq),
    }
}

fn order(left: &Value<'_>, right: &Value<'_>) -> Option<Ordering> {
    match (left, right) {
        (Value::Str(left), Value::Str(right)) => Some(left.cmp(right)),
        (Value::Int(left), Value::Int(right)) => Some(left.cmp(right)),
        (Value::F64(left), Value::F64(right)) => left.partial_cmp(right),
        (Value::Int(int), Value::F64(float)) => Some(
            int.cmp(&(*float as i128))
                .then(0f64.partial_cmp(&float.fract()).unwrap_or(Ordering::Equal)),
        ),
        (Value::F64(_), Value::Int(_)) => order(right, left).map(Ordering::reverse),
        _ => None,
    }
}

/// Just below `i64::MIN`, a filter compares integers exactly and a `Value` has rounded them.
pub fn is_exact(value: &Value<'_>) -> bool {
    match value {
        Value::F64(float) => !(-(u64::MAX as f64)..=i64::MIN as f64).contains(float),
        _ => children(value).iter().all(|(_, child)| is_exact(child)),
    }
}

pub fn select<'a>(value: &Value<'a>, paths: &[&[String]]) -> Option<Value<'a>> {
    if paths.iter().any(|path| path.is_empty()) {
        return Some(value.clone());
    }
    let mut seen = HashSet::new();
    let firsts = children(value).into_iter().filter(|(name, _)| seen.insert(name.clone()));
    let mut kept = Vec::from_iter(firsts.map(|(name, child)| {
        let child = select(child, &tails(paths, &name));
        (name, child)
    }));
    kept.truncate(1 + kept.iter().rposition(|(_, child)| child.is_some())?);
    let kept = kept.into_iter();
    Some(match value {
        Value::Map(_) => kept.filter_map(|(name, child)| Some((name, child?))).collect(),
        _ => Value::Array(kept.map(|(_, child)| child.unwrap_or(Value::Nil)).collect()),
    })
}

/// `filler` takes the place of an element.
pub fn redact<'a>(value: &Value<'a>, paths: &[&[String]], filler: &Value<'a>) -> Value<'a> {
    let left = children(value).into_iter().map(|(name, child)| {
        let tails = tails(paths, &name);
        let stays = tails.iter().all(|tail| !tail.is_empty());
        (name, stays.then(|| redact(child, &tails, filler)))
    });
    match value {
        Value::Map(_) => left.filter_map(|(name, child)| Some((name, child?))).collect(),
        Value::Array(_) => {
            Value::Array(left.map(|(_, child)| child.unwrap_or(filler.clone())).collect())
        }
        scalar => scalar.clone(),
    }
}

fn tails<'p>(paths: &[&'p [String]], step: &str) -> Vec<&'p [String]> {
    paths.iter().filter(|path| path[0] == step).map(|path| &path[1..]).collect()
}
