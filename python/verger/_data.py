"""Python's many kinds of data as the few that the native module reads. numpy and pandas are imported only on use."""

from __future__ import annotations

import dataclasses
import datetime
import enum
import sys
from collections.abc import Collection, Iterator, Mapping, Set
from decimal import Decimal
from fractions import Fraction as Fraction
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    from numpy.typing import NDArray

    # An array of doubles, integers or bytes that stand for booleans; or one of codes, with the values that they index.
    Cells = tuple[NDArray[Any], list[Any] | None]


class Keyword(str):
    """A keyword, such as `:north`. It equals the string "north", and stays a keyword if it is given to a program."""

    __slots__ = ()


class String(str):
    """A string that a program is to see as one, even as the key of a dict."""

    __slots__ = ()


@dataclasses.dataclass(frozen=True)
class Opaque:
    """A function, distribution or policy of a program's, which Python can only show."""

    text: str

    def __repr__(self) -> str:
        return self.text


@dataclasses.dataclass
class Table:
    rows: int
    columns: list[tuple[str, NDArray[Any], list[Any] | None]]


def is_instance(value: object, module: str, name: str) -> bool:
    """Whether `value` is of a library's class. It cannot be unless the library has been imported."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def simplify(value: Any) -> object:
    """Something simpler that stands for `value`."""
    if is_instance(value, "pandas", "DataFrame"):
        return _pandas_table(value)
    if is_instance(value, "polars", "DataFrame"):
        return Table(value.height, [(column.name, *_polars_cells(column)) for column in value.get_columns()])
    if is_instance(value, "polars", "Series"):
        return value.to_list()
    if is_instance(value, "pandas", "Series") or is_instance(value, "pandas", "Index"):
        return value.tolist()
    if "pandas" in sys.modules and any(value is getattr(sys.modules["pandas"], name) for name in ("NA", "NaT")):
        return None
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple):
        return value._asdict() if hasattr(value, "_asdict") else list(value)
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, datetime.date | datetime.time):
        return str(value)
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, Opaque):
        raise TypeError(f"{value} has a meaning only in the call that made it")
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "__array__"):
        return _simplify_array(value)
    if isinstance(value, Collection) and not isinstance(value, bytes | bytearray):
        return set(value) if isinstance(value, Set) else list(value)
    advice = "; make a list of it" if hasattr(value, "__next__") else ""
    raise TypeError(f"Verger has no value like a {type(value).__name__}{advice}")


def _simplify_array(value: Any) -> object:
    import numpy as np

    array = np.asanyarray(value)
    if array.dtype.names and array.ndim == 0:
        return {name: array[name] for name in array.dtype.names}
    if array.dtype.names and array.ndim == 1:
        import pandas as pd

        return pd.DataFrame(array)
    if array.dtype.kind == "M":
        # Finer times than these would become integers.
        array = array if np.datetime_data(array.dtype)[0] == "D" else array.astype("datetime64[us]")
    elif array.dtype.kind == "m":
        array = array / np.timedelta64(1, "s")
    elif array.dtype.kind == "f":
        array = array.astype(np.float64, copy=False)
    return array.tolist()


def _pandas_table(frame: pd.DataFrame) -> Table:
    # An index with a name is data, unless a column has that name too.
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    columns: list[tuple[Any, Any]] = [(name, frame.index.get_level_values(str(name))) for name in levels]
    columns.extend(frame.items())
    return Table(len(frame), [(_column_name(name), *_pandas_cells(column)) for name, column in columns])


def _column_name(name: object) -> str:
    return " ".join(map(str, name)) if isinstance(name, tuple) else str(name)


def _numbers(array: NDArray[Any]) -> Cells:
    import numpy as np

    types = {"b": np.uint8, "i": np.int64, "u": np.int64, "f": np.float64}
    if array.dtype.kind == "u" and array.size and array.max() > np.iinfo(np.int64).max:
        return _listed(array.tolist())
    return np.require(array, types[array.dtype.kind], ["C", "A"]), None


def _listed(values: list[Any]) -> Cells:
    import numpy as np

    return np.arange(len(values), dtype=np.int64), values


def _pandas_cells(column: pd.Series[Any] | pd.Index[Any]) -> Cells:
    import numpy as np
    import pandas as pd

    if column.dtype.kind == "f":
        return _numbers(column.to_numpy(np.float64, na_value=np.nan))
    if column.dtype.kind in "biu" and isinstance(column.dtype, np.dtype):
        return _numbers(column.to_numpy())
    # Python takes 1, 1.0 and True for one value, and cannot hash a list.
    if column.dtype.kind == "O" and not isinstance(column.dtype, pd.CategoricalDtype | pd.StringDtype):
        if pd.api.types.infer_dtype(column) != "string":
            return _listed(column.tolist())
    codes, values = pd.factorize(column)
    return codes.astype(np.int64, copy=False), values.tolist()


def _polars_cells(column: pl.Series) -> Cells:
    import polars as pl

    is_whole = column.dtype in (pl.Boolean, pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32)
    if column.dtype.is_float() or is_whole and not column.has_nulls():
        return _numbers(column.to_numpy())
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return _listed(column.to_list())
    texts = column.cast(pl.String)
    values = texts.drop_nulls().unique(maintain_order=True)
    codes = texts.cast(pl.Enum(values)).to_physical().cast(pl.Int64).fill_null(-1)
    return _numbers(codes.to_numpy())[0], values.to_list()


def likely_slips(args: Mapping[str, Any]) -> Iterator[str]:
    """Advice on those of `args` that were probably meant as tables, for when they have led to a fault."""
    for name, value in args.items():
        if isinstance(value, str) and value.endswith((".csv", ".tsv", ".json", ".jsonl", ".edn")):
            yield f"`{name}` was given as a string. To give the file's contents, pass pathlib.Path({value!r})."
        elif isinstance(value, dict) and value:
            lengths = {len(cells) if _is_column(cells) else 0 for cells in value.values()}
            if len(lengths) == 1 and lengths != {0}:
                yield f"`{name}` was given as one map. If its entries are columns, pass pandas.DataFrame({name})."


def _is_column(cells: Any) -> bool:
    return isinstance(cells, list) or getattr(cells, "ndim", None) == 1


def as_mapping(value: Any) -> Any:
    """A Series as a dict, where one row or one map is meant."""
    return value if type(value) is dict or not is_instance(value, "pandas", "Series") else value.to_dict()


def to_frame(columns: Mapping[str, Any]) -> pd.DataFrame:
    """The frame of the native module's columns, each of which is an array or a list."""
    import pandas as pd

    return pd.DataFrame({name: to_array(cells) for name, cells in columns.items()}, copy=False)


def to_array(cells: Any) -> NDArray[Any]:
    import numpy as np

    if not isinstance(cells, list):
        return np.asarray(cells)
    are_bools = all(isinstance(cell, bool) for cell in cells)
    return np.fromiter(cells, bool if are_bools else object, len(cells))


def to_index(values: list[Any], name: str | None = None) -> pd.Index[Any]:
    import pandas as pd

    is_plain = len({type(value) for value in values}) == 1 and isinstance(values[0], int | float)
    index: pd.Index[Any] = pd.Index(values) if is_plain else pd.Index(to_array(values), dtype=object)
    return index.rename(name)
