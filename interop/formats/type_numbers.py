"""The three numberings of element types: TensorFlow's, TFLite's and the .tflite file's."""

from enum import IntEnum
from typing import NoReturn, Self

from interop.core.native import DType, as_dtype
from interop.errors import DTypeError

_DTYPE_NAMES = {"FLOAT": "float32", "DOUBLE": "float64", "HALF": "float16"}


def _dtype_name(member: IntEnum) -> str:
    return _DTYPE_NAMES.get(member.name, member.name.lower())


class _TypeNumber(IntEnum):
    @classmethod
    def of(cls, dtype: object) -> Self:
        """Find the member for a dtype.

        Parameters
        ----------
        dtype : dtype
            A name, any framework's dtype, or a member of another numbering.

        Returns
        -------
        TfDataType, TfLiteType or FlatbufferType

        Raises
        ------
        DTypeError
            If this numbering lacks the type.

        Examples
        --------
        >>> interop.formats.TfLiteType.of(interop.formats.TfDataType.HALF)
        <TfLiteType.FLOAT16: 10>
        """
        wanted = dtype.dtype if isinstance(dtype, _TypeNumber) else as_dtype(dtype)
        for member in cls:
            if _dtype_name(member) == wanted.name:
                return member
        raise DTypeError(f"{cls.__name__} has no {wanted}; cast it or view it as another type")

    @property
    def dtype(self) -> DType:
        """The `DType` that this member stands for.

        Raises
        ------
        DTypeError
            For `INVALID` and `NOTYPE`.

        Examples
        --------
        >>> interop.formats.TfDataType.HALF.dtype
        DType('float16')
        """
        if self.name in ("INVALID", "NOTYPE"):
            raise DTypeError(f"{type(self).__name__}.{self.name} stands for no dtype")
        return as_dtype(_dtype_name(self))

    @classmethod
    def _missing_(cls, value: object) -> NoReturn:
        raise DTypeError(f"{value!r} is not a {cls.__name__}")


class TfDataType(_TypeNumber):
    """TensorFlow's element types: `TF_DataType` in the C API, and `DataType` in protos.

    Examples
    --------
    >>> interop.formats.TfDataType.of(torch.bfloat16)
    <TfDataType.BFLOAT16: 14>
    """

    INVALID = 0
    FLOAT = 1
    DOUBLE = 2
    INT32 = 3
    UINT8 = 4
    INT16 = 5
    INT8 = 6
    STRING = 7
    COMPLEX64 = 8
    INT64 = 9
    BOOL = 10
    QINT8 = 11
    QUINT8 = 12
    QINT32 = 13
    BFLOAT16 = 14
    QINT16 = 15
    QUINT16 = 16
    UINT16 = 17
    COMPLEX128 = 18
    HALF = 19
    RESOURCE = 20
    VARIANT = 21
    UINT32 = 22
    UINT64 = 23
    FLOAT8_E5M2 = 24
    FLOAT8_E4M3FN = 25
    FLOAT8_E4M3FNUZ = 26
    FLOAT8_E4M3B11FNUZ = 27
    FLOAT8_E5M2FNUZ = 28
    INT4 = 29
    UINT4 = 30
    INT2 = 31
    UINT2 = 32
    FLOAT4_E2M1FN = 33


class TfLiteType(_TypeNumber):
    """The TFLite runtime's types. A member's name is what `TfLiteTypeGetName` gives.

    Examples
    --------
    >>> interop.formats.TfLiteType(1).name
    'FLOAT32'
    """

    NOTYPE = 0
    FLOAT32 = 1
    INT32 = 2
    UINT8 = 3
    INT64 = 4
    STRING = 5
    BOOL = 6
    INT16 = 7
    COMPLEX64 = 8
    INT8 = 9
    FLOAT16 = 10
    FLOAT64 = 11
    COMPLEX128 = 12
    UINT64 = 13
    RESOURCE = 14
    VARIANT = 15
    UINT32 = 16
    UINT16 = 17
    INT4 = 18
    BFLOAT16 = 19
    INT2 = 20
    UINT4 = 21
    FLOAT8_E4M3FN = 22
    FLOAT8_E5M2 = 23

    @property
    def flex_name(self) -> str:
        """The name that the flex delegate gives the matching TensorFlow type.

        Examples
        --------
        >>> interop.formats.TfLiteType.FLOAT32.flex_name
        'float'
        """
        return {"NOTYPE": "invalid", "FLOAT32": "float"}.get(self.name, self.name.lower())


class FlatbufferType(_TypeNumber):
    """The element types of a .tflite file: `TensorType` in its schema.

    Examples
    --------
    >>> interop.formats.FlatbufferType(0).dtype
    DType('float32')
    """

    FLOAT32 = 0
    FLOAT16 = 1
    INT32 = 2
    UINT8 = 3
    INT64 = 4
    STRING = 5
    BOOL = 6
    INT16 = 7
    COMPLEX64 = 8
    INT8 = 9
    FLOAT64 = 10
    COMPLEX128 = 11
    UINT64 = 12
    RESOURCE = 13
    VARIANT = 14
    UINT32 = 15
    UINT16 = 16
    INT4 = 17
    BFLOAT16 = 18
    INT2 = 19
    UINT4 = 20
    FLOAT8_E4M3FN = 21
    FLOAT8_E5M2 = 22
