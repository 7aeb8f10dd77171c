//! The memory that one call of a copy or a fill touches, whichever form its arguments take.

use super::transfer::{PlainTransfer, Transfer, TransferEnd, TransferSource};
use crate::arguments::{Arg, Arguments};
use crate::handles::Array;
use crate::memory::{CallingProgram, Direction, Side, Unknown};
use crate::structs::{
    BatchCopy, BatchEnd, DriverPlace, DriverRowsCopy, DriverRowsEnd, DriverVolumeCopy,
    DriverVolumeEnd, Extent, FillNode, PitchedPointer, VolumeEnd, VolumePosition,
};
use crate::units::{Address, Bytes};

/// A count beyond this is taken for a mistake, and the rest of the batch is not looked at.
const LONGEST_BATCH: u64 = 1 << 20;

/// One copy or fill. A batch has many.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    pub destination: Region,
    pub source: Content,
    pub volume: Volume,
    /// As the call gives it, if it gives one.
    pub direction: Option<Direction>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Volume {
    pub width: Bytes,
    pub rows: u64,
    pub slices: u64,
}

#[derive(Clone, Copy, Debug)]
pub enum Content {
    Region(Region),
    /// The lowest `size` bytes of the value, again and again.
    Pattern {
        value: u64,
        size: Bytes,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Region {
    Memory(Rows),
    Array(ArrayCorner),
}

/// Where in an array a copy begins.
#[derive(Clone, Copy, Debug)]
pub struct ArrayCorner {
    pub array: Array,
    pub position: VolumePosition,
    /// What does not fit in the row goes on in the next.
    pub runs_on: bool,
}

impl Region {
    fn in_array(array: Array, position: VolumePosition) -> Self {
        Self::Array(ArrayCorner {
            array,
            position,
            runs_on: false,
        })
    }
}

/// Slices of rows in linear memory.
#[derive(Clone, Copy, Debug)]
pub struct Rows {
    /// The pointer as it was given.
    pub base: Address,
    /// From there to the first byte.
    pub offset: Bytes,
    pub pitch: Bytes,
    pub slice_pitch: Bytes,
    pub side: Side,
    pub given: GivenAs,
}

/// How a call is given a pointer. Each has the position of the argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GivenAs {
    Argument(usize),
    /// It is the host's stand-in for a variable on the GPU.
    Symbol(usize),
    /// In a struct or an array.
    Inside(usize),
}

/// The bytes from the first to the last that one end of a piece touches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub given: GivenAs,
    pub address: Address,
    pub length: Bytes,
    pub side: Side,
    pub is_written: bool,
}

impl GivenAs {
    pub fn position(self) -> usize {
        let (Self::Argument(position) | Self::Symbol(position) | Self::Inside(position)) = self;
        position
    }

    fn inside<T>(argument: Arg<T>) -> Self {
        Self::Inside(argument.position())
    }
}

impl Volume {
    pub fn is_empty(self) -> bool {
        self.width == Bytes::ZERO || self.rows == 0 || self.slices == 0
    }

    pub fn is_one_row(self) -> bool {
        self.rows == 1 && self.slices == 1
    }

    pub fn row(width: Bytes) -> Self {
        Self {
            width,
            rows: 1,
            slices: 1,
        }
    }

    fn of(extent: Extent, element: Bytes) -> Self {
        Self {
            width: element.times(extent.width),
            rows: extent.height,
            slices: extent.depth,
        }
    }
}

impl Rows {
    pub fn start(&self) -> Address {
        self.base + self.offset
    }

    /// The last row and the last slice have no padding.
    pub fn length(&self, volume: Volume) -> Bytes {
        if volume.is_empty() {
            return Bytes::ZERO;
        }
        self.slice_pitch.times(volume.slices - 1) + self.pitch.times(volume.rows - 1) + volume.width
    }

    fn row(base: Address, side: Side, given: GivenAs) -> Self {
        Self::pitched(base, Bytes::ZERO, side, given)
    }

    pub fn pitched(base: Address, pitch: Bytes, side: Side, given: GivenAs) -> Self {
        Self {
            base,
            offset: Bytes::ZERO,
            pitch,
            slice_pitch: Bytes::ZERO,
            side,
            given,
        }
    }

    fn with_slices_of(mut self, rows: u64) -> Self {
        self.slice_pitch = self.pitch.times(rows);
        self
    }

    fn starting_at(mut self, position: VolumePosition) -> Self {
        self.offset =
            self.slice_pitch.times(position.z) + self.pitch.times(position.y) + position.x;
        self
    }

    fn of_pointer(pointer: PitchedPointer, side: Side, given: GivenAs) -> Self {
        Self::pitched(pointer.address, pointer.pitch, side, given).with_slices_of(pointer.height)
    }
}

impl Piece {
    /// The destination's, then the source's. An array or a pattern has none.
    #[inline(always)]
    pub fn spans(&self) -> impl Iterator<Item = Span> + use<> {
        let source = match self.source {
            Content::Region(region) => self.span(region, false),
            Content::Pattern { .. } => None,
        };
        self.span(self.destination, true).into_iter().chain(source)
    }

    #[inline(always)]
    fn span(&self, region: Region, is_written: bool) -> Option<Span> {
        let Region::Memory(rows) = region else {
            return None;
        };
        Some(Span {
            given: rows.given,
            address: rows.start(),
            length: rows.length(self.volume),
            side: rows.side,
            is_written,
        })
    }

    fn copy(destination: Region, source: Region, volume: Volume) -> Self {
        Self {
            destination,
            source: Content::Region(source),
            volume,
            direction: None,
        }
    }

    fn fill(destination: Rows, value: u64, size: Bytes, volume: Volume) -> Self {
        Self {
            destination: Region::Memory(destination),
            source: Content::Pattern { value, size },
            volume,
            direction: None,
        }
    }
}

impl Transfer {
    /// It ends after the first that can't be read.
    pub fn pieces<'a>(
        &'a self,
        arguments: &'a Arguments,
        program: &'a impl CallingProgram,
    ) -> impl Iterator<Item = Result<Piece, Unknown>> {
        let count = match *self {
            Self::Batch { count, .. }
            | Self::VolumeBatch {
                count: Some(count), ..
            } => arguments.get(count),
            _ => 1,
        };
        let mut is_readable = true;
        (0..count.min(LONGEST_BATCH)).map_while(move |index| {
            if !is_readable {
                return None;
            }
            let piece = self.piece(index, arguments, program);
            is_readable = !matches!(piece, Err(Unknown::Unreadable(_)));
            Some(piece)
        })
    }

    /// Of all the pieces that can be worked out.
    pub fn spans<'a>(
        &'a self,
        arguments: &'a Arguments,
        program: &'a impl CallingProgram,
    ) -> impl Iterator<Item = Span> {
        let known = self.pieces(arguments, program).flatten();
        known.flat_map(|piece| piece.spans())
    }

    fn piece(
        &self,
        index: u64,
        arguments: &Arguments,
        program: &impl CallingProgram,
    ) -> Result<Piece, Unknown> {
        match *self {
            Self::Plain(transfer) => Ok(plain(&transfer, arguments)),
            Self::Volume(argument) => {
                let copy = arguments.get(argument).read(program)?;
                let direction = Direction::from_number(copy.direction);
                let ends = [copy.destination, copy.source];
                volume(
                    ends,
                    copy.extent,
                    direction,
                    GivenAs::inside(argument),
                    program,
                )
            }
            Self::PeerVolume(argument) => {
                let copy = arguments.get(argument).read(program)?;
                let ends = [copy.destination, copy.source];
                volume(
                    ends,
                    copy.extent,
                    Direction::DeviceToDevice,
                    GivenAs::inside(argument),
                    program,
                )
            }
            Self::DriverRows(argument) => {
                let copy = arguments.get(argument).read(program)?;
                Ok(driver_rows(copy, GivenAs::inside(argument)))
            }
            Self::DriverVolume(argument) => {
                let copy = arguments.get(argument).read(program)?;
                Ok(driver_volume(copy, GivenAs::inside(argument)))
            }
            Self::Batch {
                destinations,
                sources,
                sizes,
                ..
            } => {
                let destination = arguments.get(destinations).element(index, program)?;
                let source = arguments.get(sources).element(index, program)?;
                let size = arguments.get(sizes).element(index, program)?;
                let destination =
                    Rows::row(destination, Side::Either, GivenAs::inside(destinations));
                let source = Rows::row(source, Side::Either, GivenAs::inside(sources));
                Ok(Piece::copy(
                    Region::Memory(destination),
                    Region::Memory(source),
                    Volume::row(size),
                ))
            }
            Self::VolumeBatch { copies, .. } => {
                let copy = arguments.get(copies).element(index, program)?;
                batched_volume(copy, GivenAs::inside(copies), program)
            }
            Self::VolumeFill {
                pointer,
                value,
                extent,
            } => {
                let rows = Rows::of_pointer(
                    arguments.get(pointer),
                    Side::Device,
                    GivenAs::inside(pointer),
                );
                let volume = Volume::of(arguments.get(extent), Bytes(1));
                Ok(Piece::fill(
                    rows,
                    arguments.get(value).into(),
                    Bytes(1),
                    volume,
                ))
            }
            Self::FillNode(argument) => {
                let node = arguments.get(argument).read(program)?;
                Ok(fill_node(node, GivenAs::inside(argument)))
            }
            Self::Store {
                address,
                value,
                size,
            } => {
                let given = GivenAs::Argument(address.position());
                let rows = Rows::row(arguments.get(address), Side::Device, given);
                Ok(Piece::fill(
                    rows,
                    arguments.get(value),
                    size,
                    Volume::row(size),
                ))
            }
        }
    }
}

fn plain(transfer: &PlainTransfer, arguments: &Arguments) -> Piece {
    let direction = transfer.direction.map(|direction| arguments.get(direction));
    let sides = direction.unwrap_or(Direction::Default);
    let source = match transfer.source {
        TransferSource::Copy(end) => {
            Content::Region(plain_region(transfer, end, sides.source(), arguments))
        }
        TransferSource::Value(value) => Content::Pattern {
            value: arguments.get(value).into(),
            size: transfer.unit,
        },
    };
    Piece {
        destination: plain_region(
            transfer,
            transfer.destination,
            sides.destination(),
            arguments,
        ),
        source,
        volume: Volume {
            width: transfer.unit.times(arguments.get(transfer.count)),
            rows: transfer.rows.map_or(1, |rows| arguments.get(rows)),
            slices: 1,
        },
        direction,
    }
}

fn plain_region(
    transfer: &PlainTransfer,
    end: TransferEnd,
    by_direction: Side,
    arguments: &Arguments,
) -> Region {
    let side = end.side(by_direction);
    match end {
        TransferEnd::Pointer { address, pitch, .. } => {
            let pitch = pitch.map_or(Bytes::ZERO, |pitch| arguments.get(pitch));
            let given = GivenAs::Argument(address.position());
            Region::Memory(Rows::pitched(arguments.get(address), pitch, side, given))
        }
        TransferEnd::Symbol { symbol, offset } => {
            let given = GivenAs::Symbol(symbol.position());
            let mut rows = Rows::row(arguments.get(symbol), side, given);
            rows.offset = arguments.get(offset);
            Region::Memory(rows)
        }
        TransferEnd::Array { array, x, y } => Region::Array(ArrayCorner {
            array: arguments.get(array),
            position: VolumePosition {
                x: arguments.get(x),
                y: y.map_or(0, |y| arguments.get(y)),
                z: 0,
            },
            runs_on: transfer.rows.is_none(),
        }),
    }
}

/// What the width of a copy between these two counts.
fn element_size(
    destination: Region,
    source: Region,
    program: &impl CallingProgram,
) -> Result<Bytes, Unknown> {
    match (destination, source) {
        (Region::Memory(_), Region::Array(corner)) | (Region::Array(corner), Region::Memory(_)) => {
            program
                .element_size(corner.array)
                .ok_or(Unknown::ArrayElement)
        }
        // Between two arrays there is no pointer to check, so an unknown size is no loss.
        (Region::Array(corner), Region::Array(_)) => {
            Ok(program.element_size(corner.array).unwrap_or(Bytes(1)))
        }
        (Region::Memory(_), Region::Memory(_)) => Ok(Bytes(1)),
    }
}

fn volume(
    [destination, source]: [VolumeEnd; 2],
    extent: Extent,
    direction: Direction,
    given: GivenAs,
    program: &impl CallingProgram,
) -> Result<Piece, Unknown> {
    let region = |end: VolumeEnd, side: Side, element: Bytes| {
        if end.array != Array(0) {
            let x = element.times(end.position.x.0);
            return Region::in_array(end.array, VolumePosition { x, ..end.position });
        }
        Region::Memory(Rows::of_pointer(end.pointer, side, given).starting_at(end.position))
    };
    let element = element_size(
        region(destination, Side::Either, Bytes(1)),
        region(source, Side::Either, Bytes(1)),
        program,
    )?;
    let destination = region(destination, direction.destination(), element);
    let source = region(source, direction.source(), element);
    let mut piece = Piece::copy(destination, source, Volume::of(extent, element));
    piece.direction = Some(direction);
    Ok(piece)
}

fn driver_region(
    place: DriverPlace,
    pitch: Bytes,
    height: u64,
    position: VolumePosition,
    given: GivenAs,
) -> Region {
    const HOST: u32 = 1;
    const DEVICE: u32 = 2;
    const ARRAY: u32 = 3;
    let (base, side) = match place.memory_type {
        HOST => (place.host, Side::Host),
        DEVICE => (place.device, Side::Device),
        ARRAY => return Region::in_array(place.array, position),
        _ => (place.device, Side::Either),
    };
    let rows = Rows::pitched(base, pitch, side, given).with_slices_of(height);
    Region::Memory(rows.starting_at(position))
}

fn driver_rows(copy: DriverRowsCopy, given: GivenAs) -> Piece {
    let region = |end: DriverRowsEnd| {
        let position = VolumePosition {
            x: end.x,
            y: end.y,
            z: 0,
        };
        driver_region(end.place, end.pitch, 0, position, given)
    };
    let volume = Volume {
        width: copy.width,
        rows: copy.height,
        slices: 1,
    };
    Piece::copy(region(copy.destination), region(copy.source), volume)
}

fn driver_volume(copy: DriverVolumeCopy, given: GivenAs) -> Piece {
    let region =
        |end: DriverVolumeEnd| driver_region(end.place, end.pitch, end.height, end.position, given);
    let volume = Volume::of(copy.extent, Bytes(1));
    Piece::copy(region(copy.destination), region(copy.source), volume)
}

fn batched_volume(
    copy: BatchCopy,
    given: GivenAs,
    program: &impl CallingProgram,
) -> Result<Piece, Unknown> {
    const ARRAY: u32 = 2;
    let region = |end: BatchEnd, element: Bytes| {
        if end.kind == ARRAY {
            let position = VolumePosition {
                x: element.times(end.row_length),
                y: end.layer_height,
                z: end.location,
            };
            return Region::in_array(Array(end.address_or_array), position);
        }
        let or_packed = |count: u64, packed: u64| if count == 0 { packed } else { count };
        let pitch = element.times(or_packed(end.row_length, copy.extent.width));
        let rows = Rows::pitched(Address(end.address_or_array), pitch, Side::Either, given);
        Region::Memory(rows.with_slices_of(or_packed(end.layer_height, copy.extent.height)))
    };
    let element = element_size(
        region(copy.destination, Bytes(1)),
        region(copy.source, Bytes(1)),
        program,
    )?;
    Ok(Piece::copy(
        region(copy.destination, element),
        region(copy.source, element),
        Volume::of(copy.extent, element),
    ))
}

fn fill_node(node: FillNode, given: GivenAs) -> Piece {
    let element = Bytes(node.element_size.into());
    let rows = Rows::pitched(node.address, node.pitch, Side::Device, given);
    let volume = Volume {
        width: element.times(node.width),
        rows: node.height,
        slices: 1,
    };
    Piece::fill(rows, node.value.into(), element, volume)
}
