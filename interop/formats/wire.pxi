# The loops over raw bytes: varints, and three layouts of byte strings.
#
# Every read and write is checked against the end of its buffer, in each pass, since the bytes may
# change between passes.

cdef enum:
    VARINT = 0
    FIXED64 = 1
    DELIMITED = 2
    GROUP_START = 3
    GROUP_END = 4
    FIXED32 = 5

    MAX_DEPTH = 100  # Of groups and messages, as in the protobuf runtimes.


cdef enum:
    STRING_TAG = 8 << 3 | DELIMITED
    BYTES_HEADER = 33  # What a bytes object takes besides its payload.


@cython.final
cdef class Cursor:
    """A position in contiguous bytes."""

    cdef Py_buffer view
    cdef uint8_t* data
    cdef Py_ssize_t size
    cdef readonly Py_ssize_t position

    def __cinit__(self, data, bint writable=False):
        PyObject_GetBuffer(data, &self.view, PyBUF_WRITABLE if writable else PyBUF_SIMPLE)
        self.data, self.size = <uint8_t*>self.view.buf, self.view.len

    def __dealloc__(self):
        PyBuffer_Release(&self.view)

    cpdef uint64_t read_varint(self) except? 0:
        """The next varint. As in protobuf, bits past the 64th are dropped."""
        cdef uint64_t value = 0
        cdef uint8_t byte
        cdef int shift
        for shift in range(0, 70, 7):
            if self.position == self.size:
                raise FormatError(f"the bytes are truncated inside a varint, at {self.size}")
            byte = self.data[self.position]
            self.position += 1
            value |= <uint64_t>(byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise FormatError(f"the varint at byte {self.position - 10} is longer than 10 bytes")

    cdef int64_t read_varint32(self) except -1:
        cdef Py_ssize_t start = self.position
        if start < self.size and self.data[start] < 0x80:
            self.position += 1
            return self.data[start]
        cdef uint64_t value = self.read_varint()
        if value >> 32 or self.position - start > 5:
            raise FormatError(f"the tag or length at byte {start} does not fit in 32 bits")
        return value

    cdef int64_t read_int32(self) except? -1:
        cdef int32_t value
        memcpy(&value, self.take(4), 4)
        return value

    cdef uint8_t* take(self, int64_t count) except NULL:
        if not 0 <= count <= self.size - self.position:
            raise FormatError(f"the bytes are truncated: {count:,} are needed at "
                              f"{self.position:,}, but {self.size - self.position:,} remain")
        self.position += count
        return self.data + self.position - count if self.data != NULL else <uint8_t*>&self.view

    cdef bytes read_bytes(self, int64_t count):
        return PyBytes_FromStringAndSize(<char*>self.take(count), count)

    cdef int skip_value(self, int64_t tag, int depth) except -1:
        cdef int kind = tag & 7
        if tag < 8 or kind == GROUP_END or kind > FIXED32:
            raise FormatError(f"field {tag >> 3} of wire type {kind}, before byte {self.position}, "
                              "is not valid protobuf")
        if kind == VARINT:
            self.read_varint()
        elif kind == GROUP_START:
            self.skip_group(tag - GROUP_START + GROUP_END, depth + 1)
        else:
            self.take(8 if kind == FIXED64 else 4 if kind == FIXED32 else self.read_varint32())
        return 0

    cdef int skip_group(self, int64_t end_tag, int depth) except -1:
        if depth > MAX_DEPTH:
            raise FormatError(f"protobuf groups nest more than {<int>MAX_DEPTH} deep")
        cdef int64_t tag = self.read_varint32()
        while tag != end_tag:
            self.skip_value(tag, depth)
            tag = self.read_varint32()
        return 0

    cdef int write_varint(self, uint64_t value) except -1:
        cdef uint8_t* out = self.take(varint_size(value))
        while value >= 0x80:
            out[0] = value & 0x7F | 0x80
            out += 1
            value >>= 7
        out[0] = value
        return 0

    cdef int write_int32(self, int value) except -1:
        memcpy(self.take(4), &value, 4)
        return 0

    cdef int write_bytes(self, bytes item) except -1:
        memcpy(self.take(len(item)), <const char*>item, len(item))
        return 0


cdef inline int varint_size(uint64_t value) noexcept:
    cdef int size = 1
    while value >= 0x80:
        value >>= 7
        size += 1
    return size


def varint(value):
    """The varint of an integer. A negative one takes ten bytes."""
    cdef uint64_t bits = value % 2**64
    encoded = bytearray(varint_size(bits))
    Cursor(encoded, True).write_varint(bits)
    return bytes(encoded)


# The memory of a bytes object, with its allocator's rounding. Python shares the shortest ones.
cdef inline int64_t footprint(int64_t length) noexcept:
    if length <= 1:
        return length
    length = (BYTES_HEADER + length + 15) & -16
    return length + length // 32 if length <= 512 else length + 16


# Moves to the payload of the next `string_val` entry, and returns its length.
cdef inline int64_t next_string(Cursor cursor) except -1:
    cdef int64_t tag = cursor.read_varint32()
    while tag != STRING_TAG:
        cursor.skip_value(tag, 0)
        tag = cursor.read_varint32()
    return cursor.read_varint32()


def measure_string_fields(data, int64_t count):
    """The memory that the first `count` entries of `string_val` need, and the last's length."""
    cdef Cursor cursor = Cursor(data)
    cdef int64_t total = 0, length = 0, _i
    for _i in range(count):
        length = next_string(cursor)
        cursor.take(length)
        total += footprint(length)
    return total, length


def read_string_fields(data, int64_t given, int64_t count):
    """The first `given` entries of `string_val`, with the last repeated up to `count`."""
    cdef Cursor cursor = Cursor(data)
    cdef list items = [None] * count
    cdef bytes item = b""
    cdef int64_t i
    for i in range(count):
        if i < given:
            item = cursor.read_bytes(next_string(cursor))
        items[i] = item
    return items


def write_string_fields(target, list items):
    cdef Cursor cursor = Cursor(target, True)
    cdef bytes item
    for item in items:
        cursor.write_varint(STRING_TAG)
        cursor.write_varint(len(item))
        cursor.write_bytes(item)


def list_size(list items):
    """The size of the list coding. As `string_val` entries, each item takes one byte more."""
    cdef int64_t total = 0
    cdef bytes item
    for item in items:
        total += varint_size(len(item)) + len(item)
    return total


def measure_list(data, int64_t count):
    """Checks a list coding of `count` items. Returns their total length, and the memory needed."""
    cdef Cursor lengths = Cursor(data)
    cdef int64_t total = 0, needed = 0, length, _i
    if count > lengths.size:
        raise FormatError(f"the list is truncated: {lengths.size:,} bytes cannot hold the lengths "
                          f"of {count:,} items")
    for _i in range(count):
        length = lengths.read_varint32()
        total += length
        needed += footprint(length)
        if total > lengths.size:
            raise FormatError(f"the list's lengths add up to more than its {lengths.size:,} bytes")
    if total != lengths.size - lengths.position:
        raise FormatError(f"the list's lengths add up to {total:,} bytes, but "
                          f"{lengths.size - lengths.position:,} follow them")
    return total, needed


def read_list(data, int64_t count, int64_t payload_size):
    """The items of a list coding that `measure_list` has checked."""
    cdef Cursor lengths = Cursor(data), payloads = Cursor(data)
    cdef list items = [None] * count
    cdef int64_t i
    payloads.take(payloads.size - payload_size)
    for i in range(count):
        items[i] = payloads.read_bytes(lengths.read_varint32())
    return items


def view_list(data, int64_t count, int64_t payload_size):
    """As `read_list`, but yields a slice of `data` for each item."""
    cdef Cursor lengths = Cursor(data)
    cdef int64_t start, end = lengths.size - payload_size, _i
    for _i in range(count):
        start = end
        end += lengths.read_varint32()
        yield data[start:end]


def write_list(target, list items):
    cdef Cursor cursor = Cursor(target, True)
    cdef bytes item
    for item in items:
        if len(item) >> 32:
            raise FormatError(f"a list's lengths have 32 bits, but an item has {len(item):,} bytes")
        cursor.write_varint(len(item))
    for item in items:
        cursor.write_bytes(item)


def measure_offset_table(data):
    """Checks TFLite's string layout, and returns the count and the memory that they need."""
    cdef Cursor table = Cursor(data)
    cdef int64_t count = table.read_int32(), first = 4 * (count + 2), offset, previous, i
    cdef int64_t needed = 0
    if count < 0 or first > table.size:
        raise FormatError(f"{table.size:,} bytes cannot hold the offsets of {count:,} strings")
    previous = table.read_int32()
    if previous != first:
        raise FormatError(f"the first string's offset is {previous:,}, not {first:,}")
    for i in range(count):
        offset = table.read_int32()
        if offset < previous:
            raise FormatError(f"string {i} starts at offset {previous:,} but ends at {offset:,}")
        needed += footprint(offset - previous)
        previous = offset
    if previous != table.size:
        raise FormatError(f"the strings end at offset {previous:,}, but there are "
                          f"{table.size:,} bytes")
    return count, needed


def read_offset_table(data, int64_t count):
    """The strings of a table that `measure_offset_table` has checked."""
    cdef Cursor table = Cursor(data), payloads = Cursor(data)
    cdef list items = [None] * count
    cdef int64_t i
    table.take(8)
    payloads.take(4 * (count + 2))
    for i in range(count):
        items[i] = payloads.read_bytes(table.read_int32() - payloads.position)
    return items


def write_offset_table(target, list items):
    cdef Cursor cursor = Cursor(target, True)
    cdef int64_t offset = 4 * (len(items) + 2)
    cdef bytes item
    cursor.write_int32(len(items))
    cursor.write_int32(offset)
    for item in items:
        offset += len(item)
        cursor.write_int32(offset)
    for item in items:
        cursor.write_bytes(item)
