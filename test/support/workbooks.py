"""Reads the .xlsx files that tensortap writes."""

import zipfile
from xml.etree import ElementTree


def sheet(path):
    """Returns the first sheet's rows as dicts by title. A cell is a float, a str or None."""

    def value(cell):
        text = "".join(cell.itertext())
        return text if cell.get("t") else float(text) if text else None

    with zipfile.ZipFile(path) as archive:
        document = ElementTree.fromstring(archive.read("xl/worksheets/sheet1.xml"))
    titles, *rows = ([value(cell) for cell in row] for row in document.findall(".//{*}row"))
    return [dict(zip(titles, row, strict=True)) for row in rows]
