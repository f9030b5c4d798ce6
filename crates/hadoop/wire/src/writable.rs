//! Hadoop's own variable-length integers, and the byte strings that they measure.

use hawser_model::{Invalid, require};

/// Numbers from this one to 127 take one byte. A lower first byte counts the bytes that follow.
const LEAST_PLAIN: i8 = -112;

pub fn put_number(out: &mut Vec<u8>, number: u64) {
    if number <= i8::MAX as u64 {
        return out.push(number as u8);
    }
    let digits = &number.to_be_bytes()[number.leading_zeros() as usize / 8..];
    out.push((LEAST_PLAIN - digits.len() as i8) as u8);
    out.extend(digits);
}

pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_number(out, bytes.len() as u64);
    out.extend(bytes);
}

fn take<'a>(input: &mut &'a [u8], count: u64) -> Result<&'a [u8], Invalid> {
    let taken = usize::try_from(count).ok().and_then(|count| input.split_off(..count));
    taken.ok_or_else(|| Invalid("it is cut short".into()))
}

/// Only counts and lengths are read, so a negative number is refused.
pub fn take_number(input: &mut &[u8]) -> Result<u64, Invalid> {
    let first = take(input, 1)?[0] as i8;
    if first >= 0 {
        return Ok(first as u64);
    }
    require!((LEAST_PLAIN - 8..LEAST_PLAIN).contains(&first), "it has a negative length");
    Ok(take(input, (LEAST_PLAIN - first) as u64)?.iter().fold(0, |number, &digit| number << 8 | u64::from(digit)))
}

pub fn take_bytes<'a>(input: &mut &'a [u8]) -> Result<&'a [u8], Invalid> {
    let length = take_number(input)?;
    take(input, length)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_written_as_hadoop_writes_them() {
        let cases: [(u64, &[u8]); 5] = [
            (0, &[0]),
            (127, &[127]),
            (128, &[0x8f, 128]),
            (256, &[0x8e, 1, 0]),
            (1 << 62, &[0x88, 0x40, 0, 0, 0, 0, 0, 0, 0]),
        ];
        for (number, bytes) in cases {
            let mut written = Vec::new();
            put_number(&mut written, number);
            assert_eq!((&written[..], take_number(&mut { bytes })), (bytes, Ok(number)));
        }
        assert!([&[0xff][..], &[0x87, 1], &[0x8e, 1], &[]].into_iter().all(|mut bad| take_number(&mut bad).is_err()));
    }
}
