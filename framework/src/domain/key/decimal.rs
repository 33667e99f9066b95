//! Decimals as keys. The scale is left out, so `1.0` and `1.00` are one key.

use rust_decimal::Decimal;

use super::{DECIMAL_PLACES, Key};

#[diagnostic::do_not_recommend]
impl Key for Decimal {
    fn key_outline() -> String {
        "decimal".to_owned()
    }

    fn encode(&self, out: &mut Vec<u8>) {
        parts(self).encode(out);
    }

    fn decode(bytes: &mut &[u8]) -> Option<Self> {
        let (whole, fraction): (i128, i128) = Key::decode(bytes)?;
        let (mut digits, mut scale) = (fraction, DECIMAL_PLACES);
        while scale > 0 && digits % 10 == 0 {
            (digits, scale) = (digits / 10, scale - 1);
        }
        let mantissa = whole.checked_mul(10_i128.pow(scale))?.checked_add(digits)?;
        let decimal = Self::try_from_i128_with_scale(mantissa, scale).ok()?;
        (parts(&decimal) == (whole, fraction)).then_some(decimal)
    }
}

/// Both parts have the number's sign.
fn parts(decimal: &Decimal) -> (i128, i128) {
    let (mantissa, one) = (decimal.mantissa(), 10_i128.pow(decimal.scale()));
    (mantissa / one, mantissa % one * (10_i128.pow(DECIMAL_PLACES) / one))
}
