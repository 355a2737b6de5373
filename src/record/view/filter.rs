//! Decides whether a document satisfies a `where`.

use std::cmp::Ordering;

use super::literal::Literal;
use super::needle::Needle;
use super::{search_cost, slice_bytes};
use crate::record::Error;
use crate::record::cursor::{Cursor, Scalar};
use crate::record::path::Path;

/// Every clause must hold. Here and below, lists are sorted and have no repeats.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Filter(pub Box<[Clause]>);

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Clause {
    /// The field is looked up once, and must pass every test.
    Field(Path, Box<[Test]>),
    Or(Box<[Filter]>),
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Test {
    Exists(bool),
    Equal(Literal),
    Unequal(Literal),
    Beyond {
        bound: Literal,
        side: Ordering,
        or_equal: bool,
    },
    In(Box<[Literal]>),
    Prefix(Box<str>),
    /// An element of an array; or, if it is a string and so has a needle, part of a string.
    Contains(Literal, Option<Needle>),
}

impl Filter {
    /// A document that is no object has no `root`, and so no fields.
    pub fn holds<'a>(&self, root: Option<impl Cursor<'a>>) -> Result<bool, Error> {
        all(&self.0, |clause| match clause {
            Clause::Field(path, tests) => {
                match root.map_or(Ok(None), |root| root.dig(path.steps()))? {
                    Some(field) => all(tests, |test| test.passes(field)),
                    None => Ok(tests.iter().all(Test::passes_if_missing)),
                }
            }
            Clause::Or(alternatives) => {
                Ok(!all(alternatives, |alternative| Ok(!alternative.holds(root)?))?)
            }
        })
    }

    /// A lookup stops where its tests begin, so together they make one pass for each test.
    pub fn cost(&self) -> usize {
        let cost = |clause: &Clause| match clause {
            Clause::Field(_, tests) => tests.iter().map(Test::cost).sum::<usize>(),
            Clause::Or(alternatives) => alternatives.iter().map(Self::cost).sum(),
        };
        self.0.iter().map(cost).sum()
    }

    pub fn heap_bytes(&self) -> usize {
        slice_bytes(&self.0, |clause| match clause {
            Clause::Field(path, tests) => path.heap_bytes() + slice_bytes(tests, Test::heap_bytes),
            Clause::Or(alternatives) => slice_bytes(alternatives, Self::heap_bytes),
        })
    }
}

#[inline]
fn all<T>(items: &[T], holds: impl Fn(&T) -> Result<bool, Error>) -> Result<bool, Error> {
    for item in items {
        if !holds(item)? {
            return Ok(false);
        }
    }
    Ok(true)
}

impl Test {
    fn passes_if_missing(&self) -> bool {
        matches!(self, Self::Unequal(_) | Self::Exists(false))
    }

    fn passes<'a>(&self, mut field: impl Cursor<'a>) -> Result<bool, Error> {
        Ok(match self {
            Self::Exists(wanted) => *wanted,
            Self::Equal(literal) => literal.equals(&mut field)?,
            Self::Unequal(literal) => !literal.equals(&mut field)?,
            Self::Beyond { bound, side, or_equal } => {
                let order = field.scalar()?.and_then(|scalar| bound.order_of(scalar));
                order.is_some_and(|order| order == *side || (*or_equal && order.is_eq()))
            }
            Self::In(literals) => Literal::any_equals(literals, field)?,
            Self::Prefix(prefix) => {
                matches!(field.scalar()?, Some(Scalar::Text(text)) if text.starts_with(prefix))
            }
            Self::Contains(element, needle) => match (field.scalar()?, needle) {
                (None, _) => has_element(field, element)?,
                (Some(Scalar::Text(text)), Some(needle)) => needle.is_in(text),
                _ => false,
            },
        })
    }

    fn cost(&self) -> usize {
        match self {
            Self::Exists(_) | Self::Beyond { .. } | Self::Prefix(_) => 1,
            Self::Equal(literal) | Self::Unequal(literal) => literal.cost(),
            Self::In(literals) => {
                let containers = literals.iter().filter(|literal| !literal.is_scalar());
                search_cost(literals.len()).max(containers.map(Literal::cost).sum())
            }
            Self::Contains(element, _) => 1 + element.cost(),
        }
    }

    fn heap_bytes(&self) -> usize {
        match self {
            Self::Exists(_) => 0,
            Self::Equal(literal) | Self::Unequal(literal) | Self::Beyond { bound: literal, .. } => {
                literal.heap_bytes()
            }
            Self::In(literals) => slice_bytes(literals, Literal::heap_bytes),
            Self::Prefix(prefix) => prefix.len(),
            Self::Contains(element, needle) => {
                element.heap_bytes() + needle.as_ref().map_or(0, Needle::heap_bytes)
            }
        }
    }
}

fn has_element<'a>(mut cursor: impl Cursor<'a>, element: &Literal) -> Result<bool, Error> {
    let Some(mut array) = cursor.enter()?.filter(|container| !container.is_object) else {
        return Ok(false);
    };
    while cursor.advance(&mut array)? {
        if element.equals(&mut { cursor })? {
            return Ok(true);
        }
        cursor.skip()?;
    }
    Ok(false)
}
