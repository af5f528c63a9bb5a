"""Writing Parquet, whose one schema must suit every row, a block at a time."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from types import NoneType
from typing import IO, Any

from msgspec import UNSET

from foretell.errors import InputError
from foretell.files.in_memory import columns_of, is_frame
from foretell.files.output import Block, Blocks, Row, Types, as_text
from foretell.files.tables import Source, paths_of, suffix_of

_ROW_GROUP_BYTES = 2**24
# Arrow's errors are among these.
_MISFITS = ValueError, TypeError, OverflowError, NotImplementedError


def types_in(source: Source) -> Row:
    """Return the Arrow type of each column of a frame, or of Parquet files that agree on it."""
    import pyarrow.parquet

    types, disputed = dict[str, Any](), set[str]()
    for path in paths_of(source):
        if suffix_of(path) != ".parquet" or not path.is_file():
            return {}
        with path.open("rb") as stream:
            for field in pyarrow.parquet.read_schema(stream):
                if types.setdefault(field.name, field.type) != field.type:
                    disputed.add(field.name)
    if types:
        return {name: kind for name, kind in types.items() if name not in disputed}
    for name, column in columns_of(source).items() if is_frame(source) else ():
        empty = getattr(column, "iloc", column)[:0]
        empty = empty.to_arrow() if hasattr(empty, "to_arrow") else empty
        with suppress(*_MISFITS):
            types[name] = (pyarrow.array(empty) if hasattr(empty, "iloc") else empty).type
    return {name: kind for name, kind in types.items() if kind != pyarrow.null()}


class Parquet:
    """Blocks wait with their own types. A column whose types have none in common becomes text."""

    rows_at_once = 8192

    def __init__(self) -> None:
        try:
            import pyarrow.parquet
        except ImportError:
            raise InputError("Writing Parquet needs pyarrow: pip install pyarrow") from None
        self._arrow = pyarrow
        self._known: dict[str, Any] = {}  # the types and examples that were given
        self._types: dict[str, set[Any]] = {}  # those of each column's blocks

    def encode(self, block: Block, rows: int, types: Types) -> bytes:
        arrow = self._arrow
        if block.keys() - self._types.keys():
            self._known |= types()
            self._types |= {name: set() for name in block if name not in self._types}
        table = arrow.table({name: self._array(name, values) for name, values in block.items()})
        for field in table.schema:
            self._types[field.name].add(field.type)
        sink = arrow.BufferOutputStream()
        with arrow.ipc.new_stream(sink, table.schema) as stream:
            stream.write(table)
        return bytes(sink.getvalue())

    def write(self, blocks: Blocks, file: IO[bytes]) -> None:
        arrow = self._arrow

        def tables() -> Iterator[Any]:
            return (arrow.ipc.open_stream(block).read_all() for block in blocks())

        schema = arrow.schema({name: self._common_type(name, tables()) for name in self._types})
        with arrow.parquet.ParquetWriter(file, schema) as writer:
            group, size = [], 0
            for table in tables():
                columns = [self._converted(table, field.name, field.type) for field in schema]
                group.append(arrow.table(columns, schema=schema))
                size += table.nbytes
                if size > _ROW_GROUP_BYTES:
                    writer.write(arrow.concat_tables(group))
                    group, size = [], 0
            if group:
                writer.write(arrow.concat_tables(group))

    def _array(self, name: str, column: Sequence[Any]) -> Any:
        arrow, values = self._arrow, [None if value is UNSET else value for value in column]
        with suppress(*_MISFITS):
            if isinstance(self._known.get(name), arrow.DataType):
                return arrow.array(values, self._known[name])
            kinds = set(map(type, values)) - {NoneType}
            if len(kinds) < 2 or kinds == {int, float}:  # Arrow would make 1.0 of True beside 1.5
                array = arrow.array(values)
                if name in self._known and "null" in str(array.type):
                    self._types[name].add(arrow.infer_type([self._known[name]]))
                return array
        return self._texts(values)

    def _common_type(self, name: str, tables: Iterator[Any]) -> Any:
        arrow = self._arrow
        with suppress(*_MISFITS):
            schemas = [arrow.schema({name: kind}) for kind in sorted(self._types[name], key=str)]
            common = arrow.unify_schemas(schemas, promote_options="permissive").field(0).type
            if len(schemas) > 1:
                for table in tables:
                    self._converted(table, name, common)  # which refuses to round a large integer
            if "struct<>" not in str(common):  # Parquet has no object without keys
                return common
        return arrow.string()

    def _converted(self, table: Any, name: str, kind: Any) -> Any:
        if name not in table.column_names:
            return self._arrow.nulls(len(table), kind)
        if table[name].type == kind:
            return table[name]
        values = table[name].to_pylist()
        return (
            self._texts(values) if kind == self._arrow.string() else self._arrow.array(values, kind)
        )

    def _texts(self, values: Sequence[Any]) -> Any:
        texts = map(as_text, values)
        whole = [text and text.encode(errors="backslashreplace").decode() for text in texts]
        return self._arrow.array(whole, self._arrow.string())
