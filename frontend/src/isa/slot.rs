//! The operands column of a form. Operands are separated by blanks; those before `=` are written.
//!
//! | text | operand |
//! |---|---|
//! | `T`, `U`, `V` | a value of the mnemonic's first, second or third type |
//! | `W` | a value twice as wide as `T` |
//! | `u32`, `pred`, ... | a value of that type |
//! | `X+` | its register may be wider than the type |
//! | `_X` | it may be the sink |
//! | `%X` | it may be a special register or the address of a symbol |
//! | `{X}` | as many as `.v2`, `.x4` and the like say; one without them |
//! | `{X}4` | a vector of that length |
//! | `<X>` | a value, or a vector that packs into one |
//! | `X\|pred` | it may be paired with a predicate |
//! | `[]` | an address |
//! | `&` | an address as a value: an integer register of any width, a symbol or a constant |
//! | `imm` | an integer constant |
//! | `lanes` | a 32-bit integer, with a video selector or a minus sign if wanted |
//! | `label`, `labels` | a label; the name of a `.branchtargets` list |
//! | `any` | anything |
//! | `X?` | it may be left out |
//! | `X@a\|b` | it is there exactly when one of those modifiers is |

use super::{Decoded, TABLE};
use crate::{Space, Type};

/// What one operand of an instruction must be.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slot {
    pub shape: Shape,
    pub optional: bool,
    /// Whether `|p` may follow.
    pub pairs: bool,
}

/// The kinds of operand.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Shape {
    Scalar(Value),
    Vector(Value, usize),
    Packed(Value),
    /// With the space that the mnemonic names for it, if that is unambiguous.
    Address(Option<Space>),
    Pointer,
    Immediate,
    Lanes {
        written: bool,
    },
    Label,
    Labels,
    Any,
}

/// What a scalar must be.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Value {
    pub ty: Type,
    pub written: bool,
    pub wider: bool,
    pub sink: bool,
    pub special: bool,
}

impl Value {
    /// A source operand of exactly this type.
    pub fn of(ty: Type) -> Self {
        Self { ty, written: false, wider: false, sink: false, special: false }
    }
}

/// The slots that `operands` describes for this mnemonic; `None` if the text is malformed.
pub(super) fn parse(operands: &'static str, decoded: &Decoded) -> Option<Vec<Slot>> {
    let mut spaces = decoded.modifiers.iter().filter_map(|modifier| Space::from_name(modifier));
    let space = spaces.next().filter(|_| spaces.next().is_none() && operands.matches("[]").count() == 1);
    let mut written = operands.contains('=');
    let mut slots = Vec::new();
    for text in operands.split_ascii_whitespace() {
        if text == "=" {
            written = false;
            continue;
        }
        let (text, condition) = text.split_once('@').map_or((text, None), |(text, when)| (text, Some(when)));
        if condition.is_some_and(|when| !decoded.modifiers.iter().any(|m| TABLE.find(when, m).is_some())) {
            continue;
        }
        let (text, optional) = without_suffix(text, "?");
        let (text, pairs) = without_suffix(text, "|pred");
        let shape = if text == "[]" { Shape::Address(space) } else { shape(text, written, decoded)? };
        slots.push(Slot { shape, optional, pairs });
    }
    Some(slots)
}

fn shape(text: &str, written: bool, decoded: &Decoded) -> Option<Shape> {
    let value = |text| value(text, written, &decoded.types);
    if let Some(rest) = text.strip_prefix('{') {
        let (element, length) = rest.split_once('}')?;
        let from_modifier =
            || decoded.modifiers.iter().find_map(|m| m.strip_prefix(['v', 'x'])?.parse().ok());
        return Some(match length.parse().ok().or_else(from_modifier) {
            Some(length) => Shape::Vector(value(element)?, length),
            None => Shape::Scalar(value(element)?),
        });
    }
    Some(match text {
        "&" => Shape::Pointer,
        "imm" => Shape::Immediate,
        "lanes" => Shape::Lanes { written },
        "label" => Shape::Label,
        "labels" => Shape::Labels,
        "any" => Shape::Any,
        _ if text.starts_with('<') => Shape::Packed(value(text.trim_matches(['<', '>']))?),
        _ => Shape::Scalar(value(text)?),
    })
}

fn value(text: &str, written: bool, types: &[Type]) -> Option<Value> {
    let (name, wider) = without_suffix(text.trim_start_matches(['_', '%']), "+");
    let ty = match name {
        "T" => *types.first()?,
        "U" => *types.get(1)?,
        "V" => *types.get(2)?,
        "W" => match types.first()? {
            Type::U16 => Type::U32,
            Type::S16 => Type::S32,
            Type::U32 => Type::U64,
            Type::S32 => Type::S64,
            _ => return None,
        },
        _ => Type::from_name(name)?,
    };
    Some(Value { ty, written, wider, sink: text.starts_with('_'), special: text.starts_with('%') })
}

fn without_suffix<'a>(text: &'a str, suffix: &str) -> (&'a str, bool) {
    text.strip_suffix(suffix).map_or((text, false), |rest| (rest, true))
}
