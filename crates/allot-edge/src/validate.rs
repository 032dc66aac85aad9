//! The limits on a request that comes from outside the process.

use crate::Request;
use crate::bounds::{MAX_API_BYTES, MAX_DIMENSIONS, MAX_KEY_BYTES, MAX_NAME_BYTES, MAX_UNITS};

/// Why a request cannot be decided. The message repeats none of the caller's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidRequest {
    #[error("the request names no service")]
    NoService,
    #[error("{what} is {found}, and the most allowed is {most}")]
    TooLarge { what: &'static str, found: usize, most: usize },
}

const fn at_most(what: &'static str, found: usize, most: usize) -> Result<(), InvalidRequest> {
    if found > most { Err(InvalidRequest::TooLarge { what, found, most }) } else { Ok(()) }
}

impl<Cost> Request<'_, Cost> {
    /// Checks the request against [`bounds`](crate::bounds). The sidecar, the Envoy filter and the tower
    /// layer do this for you. Call it yourself before you put text of unknown length into a check.
    pub fn validate(&self) -> Result<(), InvalidRequest> {
        if self.service.is_empty() {
            return Err(InvalidRequest::NoService);
        }
        at_most("the length of the service's name", self.service.len(), MAX_NAME_BYTES)?;
        at_most("the length of the API", self.api.len(), MAX_API_BYTES)?;
        at_most("the number of dimensions", self.dimensions.len(), MAX_DIMENSIONS)?;
        at_most("the number of costs", self.costs.len(), MAX_UNITS)?;
        for (name, _) in self.dimensions {
            at_most("the length of a dimension's name", name.len(), MAX_NAME_BYTES)?;
        }
        for (unit, _) in self.costs {
            at_most("the length of a unit's name", unit.len(), MAX_NAME_BYTES)?;
        }
        let key_bytes = self.dimensions.iter().map(|(_, value)| value.len()).sum();
        at_most("the total length of the dimensions' values", key_bytes, MAX_KEY_BYTES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_bound_admits_its_value_and_refuses_one_more() {
        type Build = fn(usize) -> Result<(), InvalidRequest>;
        let cases: [(usize, Build); 7] = [
            (MAX_NAME_BYTES, |n| Request::new(&"s".repeat(n)).validate()),
            (MAX_API_BYTES, |n| Request::new("s").api(&"a".repeat(n)).validate()),
            (MAX_DIMENSIONS, |n| Request::new("s").dimensions(&vec![("d", "v"); n]).validate()),
            (MAX_UNITS, |n| Request::new("s").costs(&vec![("u", 1); n]).validate()),
            (MAX_NAME_BYTES, |n| Request::new("s").dimensions(&[(&"d".repeat(n), "v")]).validate()),
            (MAX_NAME_BYTES, |n| Request::new("s").costs(&[(&"u".repeat(n), 1)]).validate()),
            (MAX_KEY_BYTES, |n| {
                Request::new("s").dimensions(&[("a", "v"), ("b", &"v".repeat(n - 1))]).validate()
            }),
        ];
        for (most, build) in cases {
            assert_eq!(build(most), Ok(()));
            let message = build(most + 1).unwrap_err().to_string();
            assert!(message.ends_with(&format!("is {}, and the most allowed is {most}", most + 1)));
        }
        assert_eq!(Request::new("").validate(), Err(InvalidRequest::NoService));
    }
}
