//! Writes random kernels whose indices go through arithmetic, guards and loops.

/// How many turns a thread makes in all of its loops before it gives up.
const FUEL: u32 = 150;
const NESTING: u32 = 3;

/// Seeded random choices, by SplitMix64.
pub(crate) struct Dice(u64);

impl Dice {
    pub(crate) fn new(seed: u64) -> Self {
        Self(seed)
    }

    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mut mixed = self.0;
        mixed = (mixed ^ mixed >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ mixed >> 31) as usize % limit
    }

    fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == 0
    }

    pub(crate) fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// Mostly small, and else near where a number of some width wraps round.
    pub(crate) fn number(&mut self, bits: u32) -> i64 {
        let small = self.below(9) as i64;
        let number = match self.below(12) {
            0 => -small,
            1 => {
                let edge = 1i64 << self.pick(&[7, 8, 15, 16, 30, 31, 31, 32, 32, 62, 63]);
                edge.wrapping_add(small - 4)
            }
            2..=5 => self.below(70) as i64,
            _ => small,
        };
        number << (64 - bits) >> (64 - bits)
    }
}

/// A kernel `main(data, n, m, wide)`.
pub(crate) struct RandomKernel {
    pub text: String,
    pub has_loop: bool,
}

#[derive(Clone)]
struct Integer {
    register: String,
    bits: u32,
}

/// A register that points into an object.
#[derive(Clone)]
struct PointerRegister {
    address: Integer,
    space: &'static str,
}

struct KernelWriter<'a> {
    dice: &'a mut Dice,
    lines: Vec<String>,
    names: usize,
    /// Those that are surely set where the next line goes.
    integers: Vec<Integer>,
    pointers: Vec<PointerRegister>,
    has_loop: bool,
}

impl RandomKernel {
    pub(crate) fn new(dice: &mut Dice) -> Self {
        let mut writer = KernelWriter {
            dice,
            lines: Vec::new(),
            names: 0,
            integers: Vec::new(),
            pointers: Vec::new(),
            has_loop: false,
        };
        writer.prologue();
        writer.body(NESTING);
        let text = format!(
            ".version 8.0\n.target sm_80\n.address_size 64
.extern .shared .align 16 .b8 dynamic[];
.visible .entry main(.param .u64 data, .param .u32 n, .param .u32 m, .param .u64 wide) {{
.reg .b16 %h<999>; .reg .b32 %r<999>, %fuel, %word; .reg .b64 %d<999>; .reg .pred %p<999>;
.shared .align 16 .b8 tile[256]; .shared .align 16 .b8 other[16];
mov.u32 %fuel, 0; mov.u32 %word, 0;
{}
ret; }}",
            writer.lines.join("\n")
        );
        let has_loop = writer.has_loop;
        Self { text, has_loop }
    }
}

impl KernelWriter<'_> {
    fn name(&mut self, prefix: &str) -> String {
        self.names += 1;
        format!("{prefix}{}", self.names)
    }

    /// A new register, set by an instruction with these sources.
    fn define(&mut self, bits: u32, mnemonic: &str, sources: &str) -> Integer {
        let register = self.name(match bits {
            16 => "%h",
            32 => "%r",
            _ => "%d",
        });
        self.lines
            .push(format!("{mnemonic} {register}, {sources};"));
        Integer { register, bits }
    }

    fn prologue(&mut self) {
        for (bits, source) in [(64, "[wide]"), (32, "[m]"), (32, "[n]")] {
            let value = self.define(bits, &format!("ld.param.u{bits}"), source);
            self.integers.push(value);
        }
        let specials = [
            "%laneid",
            "%nctaid.x",
            "%ctaid.y",
            "%tid.y",
            "%ctaid.x",
            "%ntid.x",
            "%tid.x",
        ];
        let values = specials.map(|special| self.define(32, "mov.u32", special));
        let [.., block, size, thread] = values.each_ref().map(|value| &value.register);
        let index = self.define(32, "mad.lo.s32", &format!("{block}, {size}, {thread}"));
        self.integers.extend(values);
        self.integers.push(index);

        let (address, space) = match self.dice.below(8) {
            0 => (self.define(32, "mov.u32", "tile"), "shared"),
            1 => (self.define(32, "mov.u32", "dynamic"), "shared"),
            _ => (self.define(64, "ld.param.u64", "[data]"), "global"),
        };
        self.pointers.push(PointerRegister { address, space });
    }

    fn width(&mut self) -> u32 {
        self.dice.pick(&[32, 32, 32, 32, 32, 64, 64, 16])
    }

    fn sign(&mut self) -> char {
        self.dice.pick(&['s', 'u'])
    }

    /// Mostly a recent one, so that values build on each other.
    fn integer(&mut self) -> Integer {
        let count = self.integers.len();
        let reach = if self.dice.one_in(3) { count } else { 3 };
        self.integers[count - 1 - self.dice.below(reach)].clone()
    }

    fn register(&mut self, bits: u32) -> String {
        let value = self.integer();
        if value.bits == bits {
            return value.register;
        }
        let mnemonic = format!("cvt.{}{bits}.{}{}", self.sign(), self.sign(), value.bits);
        self.define(bits, &mnemonic, &value.register).register
    }

    fn operand(&mut self, bits: u32) -> String {
        if self.dice.one_in(2) {
            self.dice.number(bits).to_string()
        } else {
            self.register(bits)
        }
    }

    fn comparison(&mut self, bits: u32, first: &str, second: &str) -> String {
        let order = self.dice.pick(&["lt", "lt", "le", "gt", "ge", "eq", "ne"]);
        let (predicate, sign) = (self.name("%p"), self.sign());
        self.lines.push(format!(
            "setp.{order}.{sign}{bits} {predicate}, {first}, {second};"
        ));
        predicate
    }

    fn condition(&mut self) -> String {
        let pointer = self.dice.pick(&self.pointers);
        let Integer { register, bits } = &pointer.address;
        match self.dice.below(12) {
            0 | 1 => {
                let (first, second) = (self.condition(), self.condition());
                let logic = self.dice.pick(&["and", "or", "xor"]);
                let predicate = self.name("%p");
                self.lines
                    .push(format!("{logic}.pred {predicate}, {first}, {second};"));
                predicate
            }
            // These two depend on where an object lies.
            2 => {
                let mask = self.dice.pick(&[3, 15, 31, 127]);
                let low_bits = self.define(
                    *bits,
                    &format!("and.b{bits}"),
                    &format!("{register}, {mask}"),
                );
                self.comparison(*bits, &low_bits.register, "0")
            }
            3 if pointer.space == "shared" => {
                let variable = self.dice.pick(&["other", "tile"]);
                let address = self.define(32, "mov.u32", variable);
                self.comparison(32, register, &address.register)
            }
            4 => {
                let both = format!("{}, {}", self.register(32), self.register(32));
                let either = self.define(32, "or.b32", &both);
                let limit = self.dice.pick(&["-1", "0"]);
                self.comparison(32, &either.register, limit)
            }
            5 => {
                let (value, distance) = (self.register(32), self.operand(32));
                let (mnemonic, sources) = self.dice.pick(&[
                    ("add.s32", format!("{value}, {distance}")),
                    ("sub.s32", format!("{distance}, {value}")),
                ]);
                let (moved, bound) = (self.define(32, mnemonic, &sources), self.operand(32));
                self.comparison(32, &moved.register, &bound)
            }
            _ => {
                let bits = self.width();
                let (first, second) = (self.register(bits), self.operand(bits));
                self.comparison(bits, &first, &second)
            }
        }
    }

    fn guard(&mut self) -> String {
        let negation = self.dice.pick(&["", "!"]);
        format!("@{negation}{}", self.condition())
    }

    fn expression(&mut self, bits: u32) -> Integer {
        let sign = self.sign();
        let (first, second) = (self.register(bits), self.operand(bits));
        let both = format!("{first}, {second}");
        let (mnemonic, sources) = match self.dice.below(17) {
            16 if bits > 16 => {
                let (start, length) = (self.dice.pick(&[0, 1, 5, 29]), self.dice.pick(&[1, 3, 6]));
                (
                    format!("bfe.{sign}{bits}"),
                    format!("{first}, {start}, {length}"),
                )
            }
            0..=3 => (format!("add.s{bits}"), both),
            4 => (format!("sub.s{bits}"), both),
            5 => (format!("mul.lo.{sign}{bits}"), both),
            6 => (
                format!("mad.lo.{sign}{bits}"),
                format!("{both}, {}", self.operand(bits)),
            ),
            7 | 8 => {
                let name = self.dice.pick(&["min", "max", "div", "rem", "mul.hi"]);
                (format!("{name}.{sign}{bits}"), both)
            }
            9 | 10 => (
                format!("{}.b{bits}", self.dice.pick(&["and", "and", "or", "xor"])),
                both,
            ),
            11 => (
                format!("shl.b{bits}"),
                format!("{first}, {}", self.operand(32)),
            ),
            12 => (
                format!("shr.{sign}{bits}"),
                format!("{first}, {}", self.operand(32)),
            ),
            13 => (
                format!("selp.b{bits}"),
                format!("{both}, {}", self.condition()),
            ),
            14 if bits > 16 => {
                let half = bits / 2;
                let factors = format!("{}, {}", self.register(half), self.operand(half));
                (
                    format!("mad.wide.{sign}{half}"),
                    format!("{factors}, {second}"),
                )
            }
            _ => {
                let names = [
                    format!("neg.s{bits}"),
                    format!("not.b{bits}"),
                    format!("cvt.{sign}{bits}.{sign}8"),
                ];
                (self.dice.pick(&names), first)
            }
        };
        self.define(bits, &mnemonic, &sources)
    }

    /// Some statements, and then an access. What they define is forgotten afterwards.
    fn body(&mut self, nesting: u32) {
        let (integers, pointers) = (self.integers.len(), self.pointers.len());
        for _ in 0..self.dice.below(2 + nesting as usize) {
            self.statement(nesting);
        }
        if nesting == NESTING && self.dice.one_in(2) {
            self.counted_loop(nesting - 1);
        } else {
            self.access();
        }
        self.integers.truncate(integers);
        self.pointers.truncate(pointers);
    }

    fn statement(&mut self, nesting: u32) {
        match self.dice.below(12) {
            0 | 1 if nesting > 0 => self.counted_loop(nesting - 1),
            2 | 3 if nesting > 0 => self.branches(nesting - 1),
            4 => {
                let (guard, leaving) =
                    (self.guard(), self.dice.pick(&["ret", "ret", "ret", "trap"]));
                self.lines.push(format!("{guard} {leaving};"));
            }
            5 | 6 => self.change(),
            7 => {
                let value = self.remainder();
                self.integers.push(value);
            }
            _ => {
                let bits = self.width();
                let value = self.expression(bits);
                self.integers.push(value);
            }
        }
    }

    /// In one of the ways in which nvcc writes one. Its numbers are often not those that would make it one.
    fn remainder(&mut self) -> Integer {
        let (value, sign) = (self.register(32), self.sign());
        let define = |this: &mut Self, mnemonic: &str, sources: String| {
            this.define(32, mnemonic, &sources).register
        };
        let (factor, shift, divisor) = self.dice.pick(&[
            (1_431_655_766, 0, 3),
            (1_717_986_919, 1, 5),
            (-1_840_700_269, 2, 7),
            (715_827_883, 2, 24),
            (-1_431_655_765, 1, 3),
        ]);
        let divisor: i32 = divisor + self.dice.pick(&[0, 0, 0, 1, -1]);
        let multiple = match self.dice.below(4) {
            0 => {
                let (divisor, other) = (self.operand(32), self.operand(32));
                let quotient = define(
                    self,
                    &format!("div.{sign}32"),
                    format!("{value}, {divisor}"),
                );
                let factor = self.dice.pick(&[&divisor, &divisor, &other]);
                define(self, "mul.lo.s32", format!("{quotient}, {factor}"))
            }
            1 => {
                let signs = define(
                    self,
                    "shr.s32",
                    format!("{value}, {}", self.dice.0 % 2 * 29 + 2),
                );
                let excess = define(
                    self,
                    "shr.u32",
                    format!("{signs}, {}", self.dice.0 / 2 % 2 * 28),
                );
                let sum = define(self, "add.s32", format!("{value}, {excess}"));
                let mask = self.dice.pick(&[-16, -16, -2, -6, 15]);
                define(self, "and.b32", format!("{sum}, {mask}"))
            }
            _ => {
                let mut high = define(
                    self,
                    &format!("mul.hi.{sign}32"),
                    format!("{value}, {factor}"),
                );
                if factor < 0 && sign == 's' {
                    high = define(self, "add.s32", format!("{high}, {value}"));
                }
                let sign_bit = define(self, "shr.u32", format!("{high}, 31"));
                let shifted = define(self, &format!("shr.{sign}32"), format!("{high}, {shift}"));
                let quotient = define(self, "add.s32", format!("{shifted}, {sign_bit}"));
                if self.dice.one_in(2) {
                    return self.define(
                        32,
                        "mad.lo.s32",
                        &format!("{quotient}, {}, {value}", -divisor),
                    );
                }
                define(self, "mul.lo.s32", format!("{quotient}, {divisor}"))
            }
        };
        self.define(32, "sub.s32", &format!("{value}, {multiple}"))
    }

    /// Sets a register again, which may be a loop's counter or its bound.
    fn change(&mut self) {
        let Integer { register, bits } = self.integer();
        let guard = if self.dice.one_in(2) {
            self.guard()
        } else {
            String::new()
        };
        let line = if self.dice.one_in(2) {
            format!(
                "{guard} add.s{bits} {register}, {register}, {};",
                self.operand(bits)
            )
        } else {
            format!(
                "{guard} mov.b{bits} {register}, {};",
                self.expression(bits).register
            )
        };
        self.lines.push(line);
    }

    fn branches(&mut self, nesting: u32) {
        let (guard, otherwise, end) = (self.guard(), self.name("ELSE"), self.name("END"));
        self.lines.push(format!("{guard} bra {otherwise};"));
        self.body(nesting);
        self.lines.push(format!("bra {end};\n{otherwise}:"));
        if self.dice.one_in(2) {
            self.change();
        }
        self.lines.push(format!("{end}:"));
    }

    fn counted_loop(&mut self, nesting: u32) {
        self.has_loop = true;
        let bits = self.width();
        let (first, bound) = (self.operand(bits), self.operand(bits));
        let step = match self.dice.below(4) {
            0 => self.operand(bits),
            _ => self.dice.pick(&[1, 1, 1, 2, 3, 4, -1, -1, -2]).to_string(),
        };
        let counter = self.define(bits, &format!("mov.b{bits}"), &first);
        self.integers.push(counter.clone());
        let counter = counter.register;
        // A pointer may move along with the counter.
        let walking = self.dice.one_in(3).then(|| self.indexed(4));
        self.pointers.extend(walking.clone());

        let (again, end) = (self.name("AGAIN"), self.name("END"));
        let tests_first = self.dice.one_in(2);
        self.lines.push(format!("{again}:"));
        if tests_first {
            let goes_on = self.loop_condition(bits, &counter, &bound);
            self.lines.push(format!("@!{goes_on} bra {end};"));
        }
        // The prover does not follow `mad24`, so it learns nothing from the fuel.
        self.lines.push(format!(
            "mad24.lo.u32 %fuel, %fuel, 1, 1; setp.gt.u32 %p0, %fuel, {FUEL}; @%p0 ret;"
        ));
        if self.dice.one_in(6) {
            let (guard, target) = (self.guard(), self.dice.pick(&[&again, &end]));
            self.lines.push(format!("{guard} bra {target};"));
        }
        self.body(nesting);
        let (sign, distance) = (self.sign(), self.dice.pick(&[1, 1, 2]));
        self.lines.push(match self.dice.below(8) {
            0 => format!("shl.b{bits} {counter}, {counter}, {distance};"),
            1 => format!("shr.{sign}{bits} {counter}, {counter}, {distance};"),
            _ => format!("add.s{bits} {counter}, {counter}, {step};"),
        });
        if let Some(PointerRegister { address, .. }) = walking {
            let Integer { register, bits } = address;
            let stride = self.dice.pick(&[4, 16, -4]);
            self.lines
                .push(format!("add.s{bits} {register}, {register}, {stride};"));
        }
        if tests_first {
            self.lines.push(format!("bra {again};"));
        } else {
            let goes_on = self.loop_condition(bits, &counter, &bound);
            self.lines.push(format!("@{goes_on} bra {again};"));
        }
        self.lines.push(format!("{end}:"));
    }

    /// It may be about the counter plus something, and may have the counter on either side.
    fn loop_condition(&mut self, bits: u32, counter: &str, bound: &str) -> String {
        let mut tested = counter.to_owned();
        if self.dice.one_in(3) {
            let offset = if self.dice.one_in(2) {
                self.operand(bits)
            } else {
                let parity = format!("{counter}, 1");
                self.define(bits, &format!("and.b{bits}"), &parity).register
            };
            let sum = format!("{counter}, {offset}");
            tested = self.define(bits, &format!("add.s{bits}"), &sum).register;
        }
        if self.dice.one_in(4) {
            self.comparison(bits, bound, &tested)
        } else {
            self.comparison(bits, &tested, bound)
        }
    }

    /// A pointer plus an index times a size.
    fn indexed(&mut self, size: u32) -> PointerRegister {
        let PointerRegister { address, space } = self.dice.pick(&self.pointers);
        let bits = address.bits;
        let offset = if bits == 64 && self.dice.one_in(2) {
            let (index, sign) = (self.register(32), self.sign());
            self.define(
                64,
                &format!("mul.wide.{sign}32"),
                &format!("{index}, {size}"),
            )
        } else {
            let index = self.register(bits);
            self.define(
                bits,
                &format!("shl.b{bits}"),
                &format!("{index}, {}", size.ilog2()),
            )
        };
        let sum = format!("{}, {}", address.register, offset.register);
        let address = self.define(bits, &format!("add.s{bits}"), &sum);
        PointerRegister { address, space }
    }

    fn access(&mut self) {
        let size = self.dice.pick(&[1, 4, 4, 4, 8]);
        let stride = if self.dice.one_in(16) { 2 } else { size };
        let PointerRegister { address, space } = self.indexed(stride);
        let offset = self.dice.pick(&[0, 0, 0, 1, 3, -1]) * size as i32;
        let place = format!("[{}+{offset}]", address.register);
        let guard = if self.dice.one_in(4) {
            self.guard()
        } else {
            String::new()
        };
        let line = match (size, self.dice.below(3)) {
            (1, _) => format!("ld.{space}.u8 %word, {place}"),
            (_, 0) if space == "global" => {
                format!(
                    "cp.async.ca.shared.global [tile], {place}, {size}{}",
                    self.copy_limit(size)
                )
            }
            (4, 1) => format!("red.{space}.add.u32 {place}, 1"),
            (4, _) => format!("st.{space}.u32 {place}, %word"),
            _ => format!("st.{space}.v2.u32 {place}, {{%word, %word}}"),
        };
        self.lines.push(format!("{guard} {line};"));
    }

    /// The operand that says how much of its source `cp.async` reads, if any.
    fn copy_limit(&mut self, size: u32) -> String {
        let mut bytes = || self.dice.pick(&[0, 0, 1, 3, size]);
        let (first, second) = (bytes(), bytes());
        match self.dice.below(4) {
            0 => String::new(),
            1 => format!(", {first}"),
            2 => format!(", {}", self.condition()),
            _ => {
                let choice = format!("{first}, {second}, {}", self.condition());
                format!(", {}", self.define(32, "selp.b32", &choice).register)
            }
        }
    }
}
