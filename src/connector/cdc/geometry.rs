//! MySQL's geometries, in the JSON that Flink gives for them.

use bytes::Buf;

const TYPES: [&str; 7] = [
    "Point",
    "LineString",
    "Polygon",
    "MultiPoint",
    "MultiLineString",
    "MultiPolygon",
    "GeometryCollection",
];

/// How deep collections may be nested.
const MAX_DEPTH: usize = 64;

/// `stored` is an SRID, and then Well-Known Binary, in which MySQL puts the lowest byte first.
pub(super) fn json(mut stored: &[u8]) -> Option<String> {
    let srid = stored.try_get_u32_le().ok()?;
    let (name, member, parts) = geometry(&mut stored, MAX_DEPTH)?;
    Some(format!(r#"{{"{member}":{parts},"type":"{name}","srid":{srid}}}"#))
}

/// The name of the type, the member that has its parts, and those parts.
fn geometry(input: &mut &[u8], depth: usize) -> Option<(&'static str, &'static str, String)> {
    let (_byte_order, code) = (input.try_get_u8().ok()?, input.try_get_u32_le().ok()?);
    let (name, depth) = (TYPES.get((code as usize).checked_sub(1)?)?, depth.checked_sub(1)?);
    let parts = match code {
        1 => point(input),
        2 => list(input, point),
        3 => list(input, |input| list(input, point)),
        4..=6 => list(input, |input| Some(geometry(input, depth)?.2)),
        _ => list(input, |input| {
            let (name, member, parts) = geometry(input, depth)?;
            Some(format!(r#"{{"type":"{name}","{member}":{parts}}}"#))
        }),
    };
    Some((name, if code == 7 { "geometries" } else { "coordinates" }, parts?))
}

fn point(input: &mut &[u8]) -> Option<String> {
    Some(format!("[{},{}]", input.try_get_f64_le().ok()?, input.try_get_f64_le().ok()?))
}

fn list(input: &mut &[u8], item: impl Fn(&mut &[u8]) -> Option<String>) -> Option<String> {
    let items = (0..input.try_get_u32_le().ok()?).map(|_| item(input));
    Some(format!("[{}]", items.collect::<Option<Vec<_>>>()?.join(",")))
}
