# Reads a protobuf message where it lies.
#
# The protobuf runtime builds an object for every entry, used or not, and cannot be given a limit.
# This checks the same things, and allocates only what is asked of it.

from interop.formats import schema


cdef extern from "Python.h":
    object PyUnicode_DecodeUTF8Stateful(const char* text, Py_ssize_t size, const char* errors,
                                        Py_ssize_t* consumed)

cdef enum:
    FIELD_NUMBERS = 19  # One more than the schema's highest.
    TEXT_STEP = 4096
    ABSENT = -1

cdef struct Field:
    int wire_type
    bint may_be_packed
    bint is_text

cdef struct Found:
    int64_t count
    Py_ssize_t first       # Where the first entry's tag is.
    Py_ssize_t nbytes      # Of all the entries, with their tags.
    uint64_t last          # The last entry's value, or its length.
    Py_ssize_t last_end


@cython.final
@cython.internal
cdef class MessageType:
    cdef Field fields[FIELD_NUMBERS]
    cdef list nested  # For each number, the name of its message type, or None.
    cdef dict numbers

    def __cinit__(self, described):
        self.nested, self.numbers = [None] * FIELD_NUMBERS, {}
        for number in range(FIELD_NUMBERS):
            self.fields[number] = Field(ABSENT, False, False)
        for number, repeats, kind, name in described:
            self.numbers[name] = number
            self.nested[number] = kind if kind in schema.MESSAGES else None
            if self.nested[number] or kind in ("bytes", "string"):
                self.fields[number] = Field(DELIMITED, False, kind == "string")
            else:
                wire_type = {"fixed32": FIXED32, "fixed64": FIXED64}.get(kind, VARINT)
                self.fields[number] = Field(wire_type, repeats, False)


cdef dict types = {name: MessageType(schema.fields_of(name)) for name in schema.MESSAGES}


# Checks from the cursor to its end. As in protobuf, a field of the wrong wire type is unknown.
cdef int check(Cursor cursor, MessageType kind, int depth, Found* found) except -1:
    cdef int64_t tag, number
    cdef Py_ssize_t start
    cdef uint64_t value = 0
    cdef Field* field
    if depth > MAX_DEPTH:
        raise FormatError(f"messages nest more than {<int>MAX_DEPTH} deep")
    while cursor.position < cursor.size:
        start = cursor.position
        tag = cursor.read_varint32()
        number = tag >> 3
        field = &kind.fields[number if number < FIELD_NUMBERS else 0]
        if tag & 7 == DELIMITED and (field.wire_type == DELIMITED or field.may_be_packed):
            value = cursor.read_varint32()
            check_delimited(cursor, value, field, kind.nested[number], depth)
        elif tag & 7 == field.wire_type:
            value = read_number(cursor, field.wire_type)
        else:
            cursor.skip_value(tag, depth)
            continue
        if found != NULL:
            if found[number].count == 0:
                found[number].first = start
            found[number].count += 1
            found[number].nbytes += cursor.position - start
            found[number].last, found[number].last_end = value, cursor.position
    return 0


cdef inline int check_delimited(Cursor cursor, int64_t length, const Field* field, object nested,
                                int depth) except -1:
    cdef const uint8_t* start = cursor.take(length)
    if field.is_text:
        return check_text(<const char*>start, length)
    if nested is None and not field.may_be_packed:
        return 0
    if field.wire_type in (FIXED32, FIXED64):
        if length % (4 if field.wire_type == FIXED32 else 8):
            raise FormatError(f"the {length:,} bytes of a packed field end inside a value")
        return 0
    cdef Py_ssize_t size = cursor.size
    cursor.size, cursor.position = cursor.position, cursor.position - length
    if nested is not None:
        check(cursor, types[nested], depth + 1, NULL)
    while cursor.position < cursor.size:
        cursor.read_varint()
    cursor.size = size
    return 0


cdef int check_text(const char* text, Py_ssize_t length) except -1:
    cdef Py_ssize_t consumed = 0
    try:
        while length > TEXT_STEP:
            PyUnicode_DecodeUTF8Stateful(text, TEXT_STEP, NULL, &consumed)
            text, length = text + consumed, length - consumed
        PyUnicode_DecodeUTF8Stateful(text, length, NULL, NULL)
    except UnicodeDecodeError as error:
        raise FormatError(f"a string is not UTF-8: {error.reason}") from None
    return 0


cdef inline uint64_t read_number(Cursor cursor, int wire_type) except? 0:
    cdef uint64_t value = 0
    if wire_type == VARINT:
        return cursor.read_varint()
    if wire_type == FIXED32:
        memcpy(&value, cursor.take(4), 4)
    else:
        memcpy(&value, cursor.take(8), 8)
    return value


@cython.final
cdef class Message:
    """Bytes that have been checked against one of the schema's types. `what` names them."""

    cdef object data
    cdef MessageType kind
    cdef Found found[FIELD_NUMBERS]

    def __cinit__(self, str type_name, data, str what):
        self.data, self.kind = memoryview(data), types[type_name]
        try:
            check(Cursor(data), self.kind, 0, self.found)
        except FormatError as error:
            raise FormatError(f"the bytes of {what} are not valid protobuf: {error}") from None

    cdef Found* find(self, str name) except NULL:
        return &self.found[<int>self.kind.numbers[name]]

    def count(self, str name):
        return self.find(name).count

    def nbytes(self, str name):
        """What the field's entries take as they are encoded."""
        return self.find(name).nbytes

    def integer(self, str name, int bits=64):
        """The low bits of a varint field, signed."""
        return <int64_t>(self.find(name).last << (64 - bits)) >> (64 - bits)

    def view(self, str name):
        """A field of bytes or text."""
        cdef Found* found = self.find(name)
        return self.data[found.last_end - <Py_ssize_t>found.last:found.last_end]

    def entries(self, str name):
        """A view of each entry of a field of bytes or messages."""
        cdef Cursor cursor = self.cursor_at(name)
        cdef int64_t wanted = self.kind.numbers[name] << 3 | DELIMITED, tag, length
        cdef int64_t left = self.find(name).count
        while left:
            tag = cursor.read_varint32()
            if tag == wanted:
                length = cursor.read_varint32()
                cursor.take(length)
                left -= 1
                yield self.data[cursor.position - length:cursor.position]
            else:
                cursor.skip_value(tag, 0)

    def read_numbers(self, str name, target, int width, bint as_bool):
        """Fills `target` with the low `width` bytes of a field's values, and counts them."""
        cdef Cursor cursor = self.cursor_at(name), out = Cursor(target, True)
        cdef int number = self.kind.numbers[name]
        cdef int wire_type = self.kind.fields[number].wire_type
        cdef int64_t tag, length
        cdef Py_ssize_t end
        cdef uint64_t value
        while cursor.position < self.found[number].last_end and out.position < out.size:
            tag = cursor.read_varint32()
            if tag == number << 3 | wire_type:
                end = cursor.position + 1
            elif tag != number << 3 | DELIMITED:
                cursor.skip_value(tag, 0)
                continue
            else:
                length = cursor.read_varint32()
                end = cursor.position + length
                if wire_type != VARINT:
                    length = min(length, out.size - out.position)
                    memcpy(out.take(length), cursor.take(length), length)
            while cursor.position < end and out.position < out.size:
                value = read_number(cursor, wire_type)
                if as_bool:
                    value = value != 0
                memcpy(out.take(width), &value, min(width, 8))
        return out.position // width

    cdef Cursor cursor_at(self, str name):
        cdef Cursor cursor = Cursor(self.data)
        cursor.position = self.find(name).first
        return cursor
