//! The two words of a purse that change, packed so that one atomic operation changes either.

use allot_lease::Moment;

/// A purse tells time in units of about a millisecond.
const TICK_BITS: u32 = 20;

/// What a purse holds.
///
/// ```text
///  generation (13) │ kind (3) │ requests counted (16) │ amount (32)
/// ```
///
/// Each sweep starts a generation, so a thread that read the word before cannot change it after.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Word(pub u64);

impl Word {
    const COUNT_SHIFT: u32 = 32;
    const KIND_SHIFT: u32 = 48;
    const GENERATION_SHIFT: u32 = 51;
    pub const ONE_REQUEST: u64 = 1 << Self::COUNT_SHIFT;

    /// No wallet has the purse.
    pub const FREE: u8 = 0;
    /// Its wallet is locked, or has nothing to say.
    pub const SHUT: u8 = 1;
    /// The amount is the number of the stripes that stand in for this word, and the count how many are filled.
    pub const STRIPED: u8 = 2;
    /// The amount is the ticks from the end of the loan until a retry can succeed.
    pub const REFUSES: u8 = 3;
    /// The amount is tokens.
    pub const PAYS: u8 = 4;
    /// The same, and once they are gone the wallet would pay or ask, and not refuse.
    pub const PAYS_OR_ASKS: u8 = 5;

    #[inline(always)]
    pub const fn kind(self) -> u8 {
        (self.0 >> Self::KIND_SHIFT) as u8 & 7
    }

    #[inline(always)]
    pub const fn count(self) -> u16 {
        (self.0 >> Self::COUNT_SHIFT) as u16
    }

    /// The count stops at its top bit, which is quick to test.
    #[inline(always)]
    pub const fn can_count(self) -> bool {
        self.count() & 1 << 15 == 0
    }

    #[inline(always)]
    const fn pays(self) -> bool {
        self.kind() & Self::PAYS != 0
    }

    #[inline(always)]
    pub const fn amount(self) -> u32 {
        self.0 as u32
    }

    #[inline(always)]
    pub const fn tokens(self) -> u64 {
        if self.pays() { self.amount() as u64 } else { 0 }
    }

    /// `tokens` is at least one.
    #[inline(always)]
    pub const fn has_tokens(self, tokens: u64) -> bool {
        self.pays() && self.amount() as u64 >= tokens
    }

    #[inline(always)]
    pub const fn is_same_loan(self, other: Self) -> bool {
        self.0 >> Self::KIND_SHIFT == other.0 >> Self::KIND_SHIFT
    }

    /// The next generation, with nothing counted.
    pub const fn next(self, kind: u8, amount: u32) -> Self {
        let generation = (self.0 >> Self::GENERATION_SHIFT) + 1;
        Self(generation << Self::GENERATION_SHIFT | (kind as u64) << Self::KIND_SHIFT | amount as u64)
    }
}

/// The rest of a loan.
///
/// ```text
///  the tick at which it ends (44) │ ticks before that, of the last refusal (14) │ collisions (6)
/// ```
///
/// A loan that ends sooner has a lesser tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tag(pub u64);

impl Tag {
    const REFUSED_SHIFT: u32 = 6;
    const COLLISIONS: u64 = (1 << Self::REFUSED_SHIFT) - 1;
    const REFUSED: u64 = (1 << TICK_BITS) - 1 - Self::COLLISIONS;

    /// Rounds down.
    pub const fn ending(at: Moment) -> Self {
        Self(at.0 >> TICK_BITS << TICK_BITS)
    }

    #[inline(always)]
    pub const fn ends_at(self) -> Moment {
        Moment(Self::ending(Moment(self.0)).0)
    }

    #[inline(always)]
    pub const fn lasts(self, now: Moment) -> bool {
        now.0 | ((1 << TICK_BITS) - 1) < self.0
    }

    /// Rounds up. `None` if that is too many for a word.
    pub fn ticks_until(self, at: Moment) -> Option<u32> {
        at.0.saturating_sub(self.ends_at().0).div_ceil(1 << TICK_BITS).try_into().ok()
    }

    #[inline(always)]
    pub const fn after(self, ticks: u32) -> Moment {
        Moment(self.ends_at().0 + ((ticks as u64) << TICK_BITS))
    }

    #[inline(always)]
    pub fn with_refusal(self, now: Moment) -> Self {
        let before = self.ends_at().0.saturating_sub(now.0) >> TICK_BITS;
        Self(self.0 & !Self::REFUSED | (before << Self::REFUSED_SHIFT).min(Self::REFUSED))
    }

    /// Whether the last refusal that the tag knows of was in another tick than `now`, and over `slack_ns` before it.
    #[inline(always)]
    pub fn lacks_refusal(self, now: Moment, slack_ns: u64) -> bool {
        (self.0 & Self::REFUSED == 0 || self.refused_at().0 + slack_ns <= now.0)
            && self.with_refusal(now) != self
    }

    #[inline(always)]
    pub const fn refused_at(self) -> Moment {
        Moment(self.ends_at().0.saturating_sub((self.0 & Self::REFUSED) >> Self::REFUSED_SHIFT << TICK_BITS))
    }

    pub const fn collisions(self) -> u64 {
        self.0 & Self::COLLISIONS
    }

    pub const fn with_collision(self) -> Self {
        Self(self.0 + (self.collisions() < Self::COLLISIONS) as u64)
    }
}
