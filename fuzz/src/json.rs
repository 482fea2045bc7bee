//! Changes JSON so that it stays JSON. Changing its bytes would seldom get past the parser.

use fastrand::Rng;
use serde_json::Value;

const NUMBERS: [u64; 10] =
    [0, 1, 2, 32, 1000, 1 << 16, i32::MAX as u64, u32::MAX as u64, i64::MAX as u64, u64::MAX];
const TEXTS: [&str; 7] = ["", " ", "é語🙂", "\x1b[2J\n", "</script>'\"\\", "../..", "a::b<c>(d"];

/// `None` if it is no JSON, and now and then anyway.
pub fn mutate(bytes: &[u8], random: &mut Rng) -> Option<Vec<u8>> {
    let mut whole: Value = serde_json::from_slice(bytes).ok().filter(|_| random.u8(..16) > 0)?;
    let mut places = Vec::new();
    list(&whole, &mut String::new(), &mut places);
    for _ in 0..random.u8(1..4) {
        let place = random.choice(&places)?;
        // A value under the same key is likely to be of the same type.
        let key = |place: &str| {
            place.trim_end_matches(|c: char| c.is_ascii_digit()).rsplit('/').next().map(String::from)
        };
        let from = random.usize(..places.len());
        let twin = places[from..].iter().chain(&places[..from]).find(|other| key(other) == key(place));
        let twin = whole.pointer(twin?).cloned();
        match (whole.pointer_mut(place), twin) {
            (Some(value), Some(twin)) if twin != *value && random.u8(..3) == 0 => *value = twin,
            (Some(value), _) => change(value, random),
            _ => {}
        }
    }
    serde_json::to_vec(&whole).ok()
}

fn list(value: &Value, place: &mut String, all: &mut Vec<String>) {
    all.push(place.clone());
    let mut visit = |key: &str, child| {
        let length = place.len();
        place.extend(["/", key]);
        list(child, place, all);
        place.truncate(length);
    };
    match value {
        Value::Array(items) => items.iter().enumerate().for_each(|(at, item)| visit(&at.to_string(), item)),
        Value::Object(fields) => fields.iter().for_each(|(key, field)| visit(key, field)),
        _ => {}
    }
}

fn change(value: &mut Value, random: &mut Rng) {
    let number = NUMBERS[random.usize(..NUMBERS.len())];
    let text = TEXTS[random.usize(..TEXTS.len())];
    match (&mut *value, random.u8(..4)) {
        (Value::Null, 0) => *value = text.into(),
        (Value::Bool(truth), _) => *truth ^= true,
        (Value::Number(old), 0) => {
            *value = old.as_u64().unwrap_or(0).wrapping_add_signed(random.i64(-2..=2)).into()
        }
        (Value::Number(old), 1) if old.is_f64() => *value = [-1e308, 1e308, 0.0][random.usize(..3)].into(),
        (Value::Null | Value::Number(_), _) => *value = number.into(),
        (Value::String(old), 0) => *old = text.into(),
        (Value::String(old), 1) => *old = old.repeat(1 + 300 / (1 + old.len())),
        (Value::String(old), _) => old.insert_str(old.floor_char_boundary(random.usize(..=old.len())), text),
        (Value::Array(items), _) if items.is_empty() => items.push(serde_json::json!({})),
        (Value::Array(items), 0) => items.truncate(random.usize(..items.len())),
        (Value::Array(items), 1) => random.shuffle(items),
        (Value::Array(items), _) => items.push(items[random.usize(..items.len())].clone()),
        (Value::Object(fields), _) => {
            let key = random.choice(fields.keys().cloned().collect::<Vec<_>>());
            fields.retain(|other, _| Some(other) != key.as_ref());
        }
    }
}
