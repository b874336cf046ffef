"""A network as GraphML, which Cytoscape, Gephi, igraph and NetworkX read."""

import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import polars as pl

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_EDGE_COLUMNS = {"probability": "double", "beta": "double", "sd": "double", "sign": "int"}


def write_graphml(path: Path, marks: Sequence[str], edges: pl.DataFrame, blocks: pl.DataFrame | None) -> None:
    """Write an undirected graph with a node for each mark, and an edge for each row of `edges` that is `selected`.

    `edges` names an edge's ends in `mark1` and `mark2`, and its `_EDGE_COLUMNS` become attributes. `blocks`, if given,
    has a row for each mark, in the order of `marks`. A mark's name is an attribute, since a GraphML ID cannot hold
    arbitrary text. Characters that XML forbids are replaced by U+FFFD.
    """
    root = Element("graphml", xmlns="http://graphml.graphdrawing.org/xmlns")
    node_columns = {"name": "string"} | ({} if blocks is None else {"block": "int"})
    for owner, columns in (("node", node_columns), ("edge", _EDGE_COLUMNS)):
        for name, kind in columns.items():
            SubElement(root, "key", {"id": name, "for": owner, "attr.name": name, "attr.type": kind})
    graph = SubElement(root, "graph", id="marks", edgedefault="undirected")
    ids = {mark: f"n{number}" for number, mark in enumerate(marks)}
    for number, mark in enumerate(marks):
        node = SubElement(graph, "node", id=ids[mark])
        SubElement(node, "data", key="name").text = _NOT_IN_XML.sub("\ufffd", mark)
        if blocks is not None:
            SubElement(node, "data", key="block").text = str(blocks["block"][number])
    for row in edges.filter("selected").iter_rows(named=True):
        edge = SubElement(graph, "edge", source=ids[row["mark1"]], target=ids[row["mark2"]])
        for name in _EDGE_COLUMNS:
            SubElement(edge, "data", key=name).text = f"{row[name]:.10g}"
    indent(root)
    ElementTree(root).write(path, "utf-8", xml_declaration=True)
