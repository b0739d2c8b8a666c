from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Optional as _Optional

DESCRIPTOR: _descriptor.FileDescriptor

class Request(_message.Message):
    __slots__ = ("method", "settings_json", "columns")
    METHOD_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_JSON_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    method: str
    settings_json: str
    columns: bytes
    def __init__(self, method: _Optional[str] = ..., settings_json: _Optional[str] = ..., columns: _Optional[bytes] = ...) -> None: ...

class Reply(_message.Message):
    __slots__ = ("columns", "mass", "size", "nbytes", "is_full")
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    MASS_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    NBYTES_FIELD_NUMBER: _ClassVar[int]
    IS_FULL_FIELD_NUMBER: _ClassVar[int]
    columns: bytes
    mass: float
    size: int
    nbytes: int
    is_full: bool
    def __init__(self, columns: _Optional[bytes] = ..., mass: _Optional[float] = ..., size: _Optional[int] = ..., nbytes: _Optional[int] = ..., is_full: bool = ...) -> None: ...
