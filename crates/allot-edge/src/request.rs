//! What a caller asks about.

/// One thing to be limited. It borrows everything, so making one allocates nothing.
///
/// `Cost` is `u64` for a check and `i64` for an adjustment.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a, Cost = u64> {
    pub service: &'a str,
    /// Empty if the caller has none.
    pub api: &'a str,
    /// Names and values. If a name repeats, its first value counts.
    pub dimensions: &'a [(&'a str, &'a str)],
    /// Charged to rules whose unit is requests.
    pub cost: Cost,
    /// Charged to rules with other units. A unit that is not named costs nothing.
    ///
    /// A cost of zero spends nothing, but is still refused by a bucket that is empty or in debt.
    pub costs: &'a [(&'a str, Cost)],
    /// Gives the verdict and spends nothing.
    pub peek: bool,
}

impl<'a> Request<'a> {
    /// A request that costs one token.
    #[inline]
    pub const fn new(service: &'a str) -> Self {
        Self { service, api: "", dimensions: &[], cost: 1, costs: &[], peek: false }
    }

    #[must_use]
    pub const fn peek(self) -> Self {
        Self { peek: true, ..self }
    }
}

impl<'a> Request<'a, i64> {
    /// An adjustment that changes nothing until it is given a cost. A negative cost is a refund.
    pub const fn adjustment(service: &'a str) -> Self {
        Self { service, api: "", dimensions: &[], cost: 0, costs: &[], peek: false }
    }
}

impl<'a, Cost: Copy + Default> Request<'a, Cost> {
    #[must_use]
    pub const fn api(self, api: &'a str) -> Self {
        Self { api, ..self }
    }

    #[must_use]
    pub const fn dimensions(self, dimensions: &'a [(&'a str, &'a str)]) -> Self {
        Self { dimensions, ..self }
    }

    #[must_use]
    pub const fn cost(self, cost: Cost) -> Self {
        Self { cost, ..self }
    }

    #[must_use]
    pub const fn costs(self, costs: &'a [(&'a str, Cost)]) -> Self {
        Self { costs, ..self }
    }

    /// What a rule with this unit charges. `None` is the unit of requests.
    #[inline]
    pub fn cost_in(&self, unit: Option<&str>) -> Cost {
        match unit {
            None => self.cost,
            Some(unit) => {
                self.costs.iter().find(|(name, _)| *name == unit).map_or_else(Cost::default, |c| c.1)
            }
        }
    }
}
