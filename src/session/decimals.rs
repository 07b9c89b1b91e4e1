//! A DECIMAL column as `rust_decimal`'s numbers.

use arrow::array::{Array, AsArray};
use arrow::datatypes::Decimal128Type;
use rust_decimal::Decimal;

use crate::error::{Error, Result};
use crate::types::type_name;

/// The values of a DECIMAL column. Each keeps the column's scale, unless it then would not fit, and
/// loses only zeros.
///
/// # Errors
/// If the column has another type, or a value has more digits than a [`Decimal`] holds, which is
/// about 28. Nothing is rounded.
pub fn decimals(column: &dyn Array) -> Result<Vec<Option<Decimal>>> {
    let values = column.as_primitive_opt::<Decimal128Type>().filter(|it| it.scale() >= 0);
    let Some(values) = values else {
        return Err(Error::data(format!(
            "the column is {}, and no DECIMAL",
            type_name(column.data_type())
        )));
    };
    let exact = |row: usize| {
        let (mut digits, mut scale) = (values.value(row), values.scale() as u32);
        loop {
            match Decimal::try_from_i128_with_scale(digits, scale) {
                Ok(value) => return Ok(value),
                Err(_) if scale > 0 && digits % 10 == 0 => {
                    (digits, scale) = (digits / 10, scale - 1)
                }
                Err(_) => {
                    let value = values.value_as_string(row);
                    return Err(Error::data(format!(
                        "{value} has too many digits for rust_decimal"
                    ))
                    .with_help("ROUND it in the query, or CAST it to a STRING"));
                }
            }
        }
    };
    (0..values.len()).map(|row| values.is_valid(row).then(|| exact(row)).transpose()).collect()
}

#[cfg(test)]
mod tests {
    use arrow::array::Decimal128Array;

    use super::*;

    fn shown(digits: i128, scale: i8) -> String {
        let column =
            Decimal128Array::from(vec![Some(digits), None]).with_precision_and_scale(38, scale);
        decimals(&column.unwrap()).map_or_else(|error| error.to_string(), |it| format!("{it:?}"))
    }

    #[test]
    fn a_value_is_exact_or_an_error() {
        assert_eq!(shown(-1050, 2), "[Some(-10.50), None]");
        assert_eq!(shown(15 * 10_i128.pow(33), 34), "[Some(1.5000000000000000000000000000), None]");
        assert_eq!(shown((1 << 96) - 1, 0), "[Some(79228162514264337593543950335), None]");
        assert_eq!(
            shown(1 << 96, 1),
            "7922816251426433759354395033.6 has too many digits for rust_decimal"
        );
        assert!(shown(1, 29).contains("too many digits"));
    }
}
