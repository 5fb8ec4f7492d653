"""What a CSV file leaves open."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from dqr.data.files import Location


@dataclass(frozen=True)
class Csv:
    """CSV files with the options that they need. Pass it wherever a path would go.

    Parameters
    ----------
    path : str or path
        A file, a folder, a glob or a URL.
    encoding : str
        Such as "cp1252" or "utf-16". The default is UTF-8.
    decimal, thousands : str
        The marks in numbers, such as "," and ".".
    date_format : str
        Such as "%d/%m/%Y". The default is ISO 8601.
    na : list of str
        What marks a missing value, besides an empty cell. The default is "NA".
    delimiter : str
    skip : int
        The lines above the header. This and the delimiter are detected by default.

    Examples
    --------
    >>> _ = pathlib.Path("sales.csv").write_text("area;price\\n1,5;3\\n2,5;5\\n")
    >>> sales = dqr.Csv("sales.csv", decimal=",")
    >>> dqr.QuantileRegression().fit(sales, "price").coef_.round(6)
    array([2.])
    """

    path: Location
    _: KW_ONLY
    encoding: str | None = None
    decimal: str | None = None
    thousands: str = ""
    date_format: str | None = None
    na: Sequence[str] | None = None
    delimiter: str | None = None
    skip: int | None = None
