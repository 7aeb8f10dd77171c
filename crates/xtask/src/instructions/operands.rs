//! The values that each form is run on. The recorded results depend on every one of them.

/// How many edge values each type has.
pub(super) const EDGES: usize = 24;
/// Every pair of edge values, and then random ones.
pub(super) const CASES: usize = 768;
pub(super) const OPERANDS_PER_CASE: usize = 4;

/// `as usize` gives its place in the table.
#[derive(Clone, Copy)]
pub(super) enum OperandClass {
    Integer,
    Half,
    Brain,
    Single,
    Double,
    /// Shift counts and the like.
    Small,
    /// Floats between -4 and 4.
    Moderate,
}

impl OperandClass {
    pub(super) const ALL: [Self; 7] = [
        Self::Integer,
        Self::Half,
        Self::Brain,
        Self::Single,
        Self::Double,
        Self::Small,
        Self::Moderate,
    ];

    pub(super) fn of_type(name: &str) -> Self {
        match name.trim_end_matches("x2") {
            "f16" => Self::Half,
            "bf16" => Self::Brain,
            "f32" => Self::Single,
            "f64" => Self::Double,
            _ => Self::Integer,
        }
    }

    fn float_layout(self) -> Option<FloatLayout> {
        let (exponent_bits, fraction_bits) = match self {
            Self::Half => (5, 10),
            Self::Brain => (8, 7),
            Self::Single => (8, 23),
            Self::Double => (11, 52),
            Self::Integer | Self::Small | Self::Moderate => return None,
        };
        Some(FloatLayout {
            exponent_bits,
            fraction_bits,
        })
    }

    /// The operands of all cases, one case after the other.
    pub(super) fn operands(self) -> Vec<u64> {
        let layout = self.float_layout();
        let edges = layout.map_or_else(integer_edges, FloatLayout::edges);
        let mut random = RandomBits::new();
        let mut operands = Vec::new();
        for case in 0..CASES {
            for position in 0..OPERANDS_PER_CASE {
                let bits = random.draw();
                let edge = match position {
                    0 => case,
                    1 => case / EDGES,
                    _ => bits as usize,
                };
                let mut value = match (self, layout) {
                    (Self::Small, _) => bits % [34, 70, 34, 256][case % 4],
                    (Self::Moderate, _) => ((bits % 8000) as f32 / 1000.0 - 4.0).to_bits().into(),
                    _ if case < EDGES * EDGES => edges[edge % EDGES],
                    // Half of the random floats are near 1, where sums cancel and round.
                    (_, Some(layout)) if case.is_multiple_of(2) => layout.near_one(bits),
                    _ => bits,
                };
                // A pair's second element is random.
                if matches!(self, Self::Half | Self::Brain) {
                    value = (value & 0xffff) | random.draw() << 16;
                }
                operands.push(value);
            }
        }
        operands
    }
}

struct RandomBits {
    state: u64,
}

impl RandomBits {
    fn new() -> Self {
        Self {
            state: 0x2545_f491_4f6c_dd1d,
        }
    }

    fn draw(&mut self) -> u64 {
        let mixed = self.state ^ (self.state >> 29);
        self.state = mixed.wrapping_mul(0xbf58_476d_1ce4_e5b9).wrapping_add(1);
        self.state ^ (self.state >> 32)
    }
}

fn integer_edges() -> Vec<u64> {
    let mut edges = Vec::new();
    for bit in [7, 8, 15, 16, 31, 32, 63] {
        edges.extend([1u64 << bit, (1 << bit) - 1]);
    }
    edges.extend([0, 1, 2, 3, 100]);
    edges.extend([1, 2, 7, 128, 1 << 31].map(u64::wrapping_neg));
    edges
}

#[derive(Clone, Copy)]
struct FloatLayout {
    exponent_bits: u32,
    fraction_bits: u32,
}

impl FloatLayout {
    fn bias(self) -> u64 {
        (1 << (self.exponent_bits - 1)) - 1
    }

    /// Also the mask of the exponent.
    fn infinity(self) -> u64 {
        ((1 << self.exponent_bits) - 1) << self.fraction_bits
    }

    /// Gives random bits an exponent between -3 and 4.
    fn near_one(self, bits: u64) -> u64 {
        let exponent = self.bias() - 3 + (bits >> 61);
        (bits & !self.infinity()) | exponent << self.fraction_bits
    }

    fn edges(self) -> Vec<u64> {
        // Adding this to a normal number's bits doubles the number.
        let least_normal = 1u64 << self.fraction_bits;
        let infinity = self.infinity();
        let power_of_two =
            |power: u64| ((self.bias() + power) * least_normal).min(infinity - least_normal);
        let one = power_of_two(0);
        let half = one - least_normal;
        let one_and_a_half = one + least_normal / 2;
        let two_and_a_half = power_of_two(1) + least_normal / 4;
        let largest = infinity - 1;
        let nan = infinity + least_normal / 2 + 5;

        let mut edges = vec![0, 1, least_normal - 1, least_normal];
        edges.extend([half, one - 1, one, one + 1, one_and_a_half, two_and_a_half]);
        edges.extend([power_of_two(31), largest, infinity, nan]);

        let sign = 1 << (self.exponent_bits + self.fraction_bits);
        let negative = |magnitude| sign | magnitude;
        edges.extend([0, 1, least_normal, half, one, one_and_a_half].map(negative));
        edges.extend([two_and_a_half, power_of_two(63), largest, infinity].map(negative));
        edges
    }
}
