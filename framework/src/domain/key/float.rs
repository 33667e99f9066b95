//! Floats as keys. The two zeros are one key, and so are all NaNs, which sort last.

use super::Key;

macro_rules! float_keys {
    ($($float:ident as $bits:ident),*) => {$(
        impl Key for $float {
            fn key_outline() -> String {
                stringify!($float).to_owned()
            }

            fn encode(&self, out: &mut Vec<u8>) {
                // The bits of `NAN` may differ between compilers, so they are not used.
                let size = if self.is_nan() { $bits::MAX } else { self.abs().to_bits().cast_signed() };
                if *self < 0.0 { -size } else { size }.encode(out);
            }

            fn decode(bytes: &mut &[u8]) -> Option<Self> {
                let number = $bits::decode(bytes)?;
                let size = Self::from_bits(number.checked_abs()?.cast_unsigned());
                let float = if number < 0 { -size } else { size };
                (!float.is_nan() || number == $bits::MAX).then_some(float)
            }
        }
    )*};
}
float_keys!(f32 as i32, f64 as i64);
