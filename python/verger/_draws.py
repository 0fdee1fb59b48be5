"""The native module's arrays of draws, in the containers of numpy, pandas and ArviZ."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ._data import to_array
from ._faults import warn

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import NDArray

    from ._native import _Variable

# ArviZ summarises only numbers, so a category gets an indicator of each value, if it has no more than these.
MOST_CATEGORIES = 100


@dataclasses.dataclass
class Variable:
    name: str
    coordinates: list[list[Any]]
    """For each dimension after the chain and the draw."""
    kind: str
    categories: list[Any]
    cells: NDArray[Any]
    """Doubles, with NaN where a draw has no value. Those of categories are places among `categories`."""

    @classmethod
    def of_statistic(cls, name: str, cells: NDArray[Any], chains: int) -> Variable:
        import numpy as np

        kind = "bool" if name == "diverging" else "int" if name in ("tree_depth", "n_steps") else "float"
        # A step that had no trajectory has not diverged.
        return cls(name, [], kind, [], (np.nan_to_num(cells) if kind == "bool" else cells).reshape(chains, -1))

    @classmethod
    def joined(cls, name: str, parts: list[Variable]) -> Variable:
        import numpy as np

        cells = np.concatenate([part.flat(part.cells) for part in parts], axis=2)
        names = np.array([name for part in parts for name in part.names()])
        # The labels of a family, such as [:y 1] and [:y 2], may have unequal numbers of observations.
        made = ~np.isnan(cells[0, 0])
        return cls(name, [names[made].tolist()], "float", [], cells[:, :, made])

    def names(self) -> list[str]:
        places = itertools.product(*self.coordinates)
        return [f"{self.name}[{', '.join(map(str, place))}]" if place else self.name for place in places]

    def flat(self, cells: NDArray[Any]) -> NDArray[Any]:
        return cells.reshape(*self.cells.shape[:2], -1)

    def values(self) -> NDArray[Any]:
        """The cells, in the type that suits them."""
        import numpy as np

        if self.kind == "category":
            return np.asarray(to_array([*self.categories, None])[np.nan_to_num(self.cells, nan=-1).astype(np.intp)])
        if self.kind == "float" or np.isnan(self.cells).any():
            return self.cells
        return self.cells.astype(bool if self.kind == "bool" else np.int64)

    def indicators(self, categories: list[Any]) -> NDArray[Any]:
        import numpy as np

        codes = [self.categories.index(value) if value in self.categories else -1 for value in categories]
        matches: NDArray[Any] = np.equal.outer(self.cells, codes).astype(np.int8)
        absent = np.isnan(self.cells)
        return np.where(absent[..., None], np.nan, matches) if absent.any() else matches


def variables(chains: int, raw: list[_Variable]) -> list[Variable]:
    import numpy as np

    def by_chain(cells: NDArray[Any]) -> NDArray[Any]:
        return np.moveaxis(cells.reshape(*cells.shape[:-1], chains, -1), (-2, -1), (0, 1))

    return [Variable(name, axes, kind, categories, by_chain(cells)) for name, axes, kind, categories, cells in raw]


def draws_frame(found: list[Variable]) -> pd.DataFrame:
    import pandas as pd

    if not found:
        return pd.DataFrame()
    chains, length = found[0].cells.shape[:2]
    index = pd.MultiIndex.from_product([range(chains), range(length)], names=["chain", "draw"])
    parts = [pd.DataFrame(one.values().reshape(len(index), -1), columns=one.names(), copy=False) for one in found]
    return pd.concat(parts, axis=1).set_axis(index)


def _coordinate(values: list[Any]) -> list[Any]:
    """xarray indexes by numbers or by plain strings."""
    return values if all(isinstance(value, int | float) for value in values) else [str(value) for value in values]


def inference_data(
    groups: dict[str, list[Variable]],
    dims: Mapping[str, Sequence[str]],
    coords: Mapping[str, Any],
    about: dict[str, str],
) -> Any:
    try:
        import arviz
        import xarray
    except ImportError as error:
        raise ImportError("to_arviz() needs ArviZ: pip install arviz") from error

    # The data and their replicates share the dimension of their categories.
    categories: dict[str, dict[Any, None]] = {}
    for variable in itertools.chain(*groups.values()):
        categories.setdefault(variable.name, {}).update(dict.fromkeys(variable.categories))
    if unknown := dims.keys() - categories.keys():
        raise KeyError(f"`dims` names {sorted(unknown)}, but the variables are {list(categories)}")

    def array(variable: Variable, group: str) -> Any:
        axes = [f"{variable.name}_dim_{number}" for number in range(len(variable.coordinates))]
        named = dims.get(variable.name, [])
        named = [named] if isinstance(named, str) else named[: len(axes)]
        axes[: len(named)] = named
        own = {axis: coords.get(axis, _coordinate(each)) for axis, each in zip(axes, variable.coordinates, strict=True)}
        if variable.kind == "category":
            own[f"{variable.name}_value"] = _coordinate(list(categories[variable.name]))
            values = variable.indicators(list(categories[variable.name]))
        else:
            values = variable.values()
            values = values.astype("int8") if values.dtype == bool and group != "sample_stats" else values
        if group == "observed_data":
            return xarray.DataArray(values[0, 0], own, list(own))
        own = {"chain": range(values.shape[0]), "draw": range(values.shape[1])} | own
        return xarray.DataArray(values, own, list(own))

    too_many = [name for name, values in categories.items() if len(values) > MOST_CATEGORIES]
    warn(
        f"`{name}` has over {MOST_CATEGORIES} values that are no numbers, so ArviZ does not get it" for name in too_many
    )
    datasets = {}
    for group, found in groups.items():
        arrays = {one.name: array(one, group) for one in found if one.kind != "category" or one.name not in too_many}
        if arrays:
            datasets[group] = xarray.Dataset(arrays, attrs=about)
    return (
        arviz.InferenceData(**datasets) if arviz.__version__.startswith("0.") else xarray.DataTree.from_dict(datasets)
    )
