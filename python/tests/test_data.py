"""Values and frames, on their way in and out."""

import collections
import dataclasses
import datetime
import enum
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import pytest

import verger


def shown(value: Any) -> Any:
    return verger.eval("(pr-str x)", {"x": value})


@dataclasses.dataclass
class Point:
    a: int


class Pair(NamedTuple):
    a: int


class Way(enum.Enum):
    north = 1


@pytest.mark.parametrize(
    ("value", "edn"),
    [
        ([None, True, False], "[nil true false]"),
        ([3, 2.5, 2**70, Fraction(-1, 3)], "[3 2.5 1180591620717411303424N -1/3]"),
        ("é", '"é"'),
        ({"a": (1, 2), 3: {4}}, "{3 #{4}, :a [1 2]}"),
        (np.arange(4).reshape(2, 2).T, "[[0 2] [1 3]]"),
        (np.array([0.5, np.nan], np.float32), "[0.5 nil]"),
        (np.ma.array([1, 2], mask=[False, True]), "[1 nil]"),
        ([np.int8(1), np.bool_(True), np.float64(0.5), np.str_("a"), pd.NA, pd.NaT], '[1 true 0.5 "a" nil nil]'),
        (np.array([(1, 0.5)], [("a", int), ("b", float)]), "[{:a 1, :b 0.5}]"),
        (np.array(["2024-03-01T08:00"], "datetime64[ns]"), '["2024-03-01 08:00:00"]'),
        ([pd.Series([1, 2], ["p", "q"]), pl.Series([3]), range(2)], "[[1 2] [3] [0 1]]"),
        ([Point(1), Pair(2), collections.Counter("aa")], "[{:a 1} {:a 2} {:a 2}]"),
        ([Way.north, datetime.timedelta(minutes=1)], '["north" 60.0]'),
        ({"rows": pd.DataFrame({"a": [1]})}, "{:rows [{:a 1}]}"),
        (pd.DataFrame({"a": []}), "[]"),
        (pd.DataFrame({"b": [1]}, pd.Index([7], name="a")), "[{:a 7, :b 1}]"),
        (pd.DataFrame({"a": [[1, 2], [3]], "b": [1, 1.5]}).iloc[::-1], "[{:a [3], :b 1.5} {:a [1 2], :b 1.0}]"),
        (pd.DataFrame({"a": np.array([2**63], np.uint64)}), "[{:a 9223372036854775808N}]"),
    ],
)
def test_values_go_in(value: Any, edn: str) -> None:
    assert shown(value) == edn


def test_values_come_out() -> None:
    value = verger.eval('{:a [1 2.5 nil] [1 2] #{:b} 3 (/ 1 3) "s" (*\' 99999999999 99999999999)}')
    assert value == {"a": [1, 2.5, None], (1, 2): {"b"}, 3: Fraction(1, 3), "s": 99999999999**2}
    assert repr(verger.eval("(normal 0 1)")).startswith("(normal 0")
    with pytest.raises(ValueError, match="keys that Python takes for one"):
        verger.eval("{1 :a, 1.0 :b}")


CSV = """\
Day,Rain Fall,count,wet,place,move,cell
1,0.5,3,true,north bank,:up,[0 1]
2,,,false,,:down,[1 1]
3,2.25,4,,weir,:up,[1 2]
"""


@pytest.mark.parametrize(
    "read",
    [
        pd.read_csv,
        lambda path: pd.read_csv(path).convert_dtypes(),
        lambda path: pd.read_csv(path, dtype={"place": "category"}),
        pl.read_csv,
        lambda path: pl.read_csv(path, schema_overrides={"place": pl.Categorical}),
    ],
)
def test_a_frame_is_what_its_file_is(read: Any, tmp_path: Path) -> None:
    path = tmp_path / "rain.csv"
    path.write_text(CSV)
    assert shown(read(path)) == shown(path)
    assert ":cell [1 1], :count nil, :day 2, :move :down, :place nil, :rain-fall nil, :wet false" in shown(path)


@pytest.mark.parametrize(
    "given", [pd.DataFrame, pl.DataFrame, lambda columns: pd.DataFrame(columns).to_dict("records")]
)
def test_data_gets_the_checks_of_files(given: Any) -> None:
    rows = given({"light": [1, 0, 1], "level": [0.5, None, 2.5]})
    for program, complaint in [
        ("(mapv :lihgt rows)", "did you mean :light"),
        ("(filterv :light rows)", "0 counts as true"),
        ("(reduce + (map :level rows))", "nil"),
    ]:
        with pytest.raises(verger.Fault, match=complaint):
            verger.eval(program, {"rows": rows})


def test_a_stray_cell_is_shown_with_its_row() -> None:
    with pytest.raises(verger.Fault, match=r'(?s)holds numbers, but this is "\?".*y\[2\] = "\?"'):
        verger.eval("(reduce + (map :y rows))", {"rows": pd.DataFrame({"y": [1.5, 2.5, "?"]})})


def test_a_name_is_whatever_it_is_compared_with() -> None:
    moves = pd.DataFrame({"move": ["north", "south", "north"]})
    for north in [":north", '"north"']:
        assert verger.eval(f"(count (filter #(= {north} (:move %)) moves))", {"moves": moves}) == 2
    costs = {"north": 1, "south": 10}
    for program in ["(costs (:move %))", "(costs (keyword (:move %)))"]:
        assert verger.eval(f"(reduce + (map #{program} moves))", {"moves": moves, "costs": costs}) == 12
    assert verger.eval('[(get costs "north") (:south costs)]', {"costs": costs}) == [1, 10]
    # Neither a label nor a column makes a keyword of a text that happens to match it.
    assert verger.eval('(str (:move (first rows)) "!")', {"rows": pd.DataFrame({"move": ["move"]})}) == "move!"
    assert shown([":a", verger.Keyword("b"), {verger.String("c"): "d"}]) == '[:a :b {"c" "d"}]'
    assert shown(verger.eval('[:a "b"]')) == '[:a "b"]'


def test_what_cannot_be_data_is_refused() -> None:
    endless: list[Any] = []
    endless.append(endless)
    for value, error in [
        (endless, ValueError),
        (object(), TypeError),
        (iter([1]), TypeError),
        ({"a": 1, ":a": 2}, ValueError),
    ]:
        with pytest.raises(error) as caught:
            shown(value)
        assert caught.value.__notes__ == ["in the argument 'x'"]
    with pytest.raises(verger.Fault, match="two columns are named :a"):
        shown(pd.DataFrame([[1, 2]], columns=["a", "A"]))
    with pytest.raises(TypeError, match="dict from names"):
        verger.eval("1", pd.DataFrame())  # type: ignore[arg-type]


@pytest.mark.parametrize(("rows", "advice"), [("rows.csv", "pathlib.Path"), ({"y": [1, 2]}, "pandas.DataFrame")])
def test_a_fault_says_what_was_probably_meant_as_a_table(rows: object, advice: str) -> None:
    model = verger.compile("(defquery q [rows] (doseq [row rows] (observe (poisson 1) (+ 1 (:y row)))))")
    with pytest.raises(verger.Fault, match=advice):
        model.run({"rows": rows})


def test_a_function_cannot_take_the_name_of_a_built_in() -> None:
    with pytest.raises(verger.Fault, match="is built in"):
        verger.compile("(erf 1)", functions={"erf": abs}).run()
