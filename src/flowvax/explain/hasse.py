"""Laying out a Hasse diagram and rendering it as SVG. Lengths are in pixels."""

import re
from dataclasses import dataclass
from statistics import fmean
from xml.etree.ElementTree import Element, SubElement, tostring

_CHARACTER_WIDTH = 6.9
_LINE_HEIGHT = 15
_BOX_PADDING = 8
_CORNER_RADIUS = 6
_HORIZONTAL_GAP = 14
_VERTICAL_GAP = 64
_MARGIN = 20
_TITLE_BASELINE = 26
_LEGEND_BASELINE = 46
_HEADER_HEIGHT = 70
_MIN_CONTENT_WIDTH = 680

# In characters. A longer name than the maximum keeps its head and its tail.
_MAX_LINE_LENGTH = 15
_MAX_NAME_LENGTH = 48
_NAME_HEAD_LENGTH = 24
_NAME_TAIL_LENGTH = 20
# After an underscore or a space, except the space between a comparison operator and its operand.
_LINE_BREAK_PATTERN = re.compile(r"(?<=[^<>=][_ ])")
# XML cannot contain these characters, even escaped.
_INVALID_XML_PATTERN = re.compile("[\x00-\x1f\ufffe\uffff]")

_BENIGN_RGB = (158, 202, 240)
_NEUTRAL_RGB = (244, 244, 240)
_ATTACK_RGB = (246, 160, 130)
_TEXT_COLOR = "#1c2430"
_EDGE_COLOR = "#8793a3"
_BORDER_COLOR = "#5b6778"
_TITLE_STYLE = {"font-size": "16", "font-weight": "bold"}
_ATTRIBUTE_STYLE = {"font-weight": "bold", "font-size": "11"}


@dataclass(frozen=True)
class Node:
    """What the diagram shows of one concept."""

    intent: tuple[str, ...]
    support: float
    attack_fraction: float | None


@dataclass
class _Box:
    """The text of a node, and its position: `x` is the center and `y` is the top."""

    attribute_lines: list[str]
    statistic_lines: list[str]
    x: float = 0
    y: float = 0
    height: float = 0

    @property
    def lines(self) -> list[str]:
        return self.attribute_lines + self.statistic_lines

    @property
    def width(self) -> float:
        return _CHARACTER_WIDTH * max(map(len, self.lines)) + 2 * _BOX_PADDING


def render_svg(nodes: list[Node], edges: list[tuple[int, int]], concept_count: int) -> str:
    """Render `nodes`, which are the largest of `concept_count` concepts, in topological order.

    `edges` has the (upper, lower) indices of neighbors. Each attribute is written only in the
    highest node that has it.
    """
    parent_indices: list[list[int]] = [[] for _ in nodes]
    for upper, lower in edges:
        parent_indices[lower].append(upper)
    boxes = [
        _build_box(node, [nodes[index] for index in indices])
        for node, indices in zip(nodes, parent_indices, strict=True)
    ]
    width, height = _position_boxes(boxes, parent_indices)

    svg = _create_canvas(width, height)
    _add_header(svg, nodes, concept_count)
    for upper, lower in edges:
        _add_edge(svg, boxes[upper], boxes[lower])
    for node, box in zip(nodes, boxes, strict=True):
        _add_node(svg, node, box)
    return tostring(svg, encoding="unicode")


def _build_box(node: Node, parents: list[Node]) -> _Box:
    inherited_names = {name for parent in parents for name in parent.intent}
    attribute_lines = []
    for name in node.intent:
        if name not in inherited_names:
            attribute_lines.extend(_wrap_name(name))
    statistic_lines = [f"{node.support:.0%} of rows"]
    if node.attack_fraction is not None:
        statistic_lines.append(f"{node.attack_fraction:.0%} attack")
    return _Box(attribute_lines, statistic_lines)


def _wrap_name(name: str) -> list[str]:
    """Wrap an attribute name into short lines, so that a layer of many boxes stays legible.

    >>> _wrap_name("dst_host_same_src_port_rate <= 0")
    ['dst_host_same_', 'src_port_rate', '<= 0']
    """
    if len(name) > _MAX_NAME_LENGTH:
        name = f"{name[:_NAME_HEAD_LENGTH]}…{name[-_NAME_TAIL_LENGTH:]}"
    lines = [""]
    for word in _LINE_BREAK_PATTERN.split(name):
        if lines[-1] and len(lines[-1] + word.rstrip()) > _MAX_LINE_LENGTH:
            lines.append("")
        lines[-1] += word
    return [line.rstrip() for line in lines]


def _assign_layers(parent_indices: list[list[int]]) -> list[list[int]]:
    """Group the node indices by the length of their longest path from the top."""
    depths: list[int] = []
    for indices in parent_indices:
        depths.append(1 + max((depths[index] for index in indices), default=-1))
    layers: list[list[int]] = [[] for _ in range(max(depths) + 1)]
    for index, depth in enumerate(depths):
        layers[depth].append(index)
    return layers


def _position_boxes(boxes: list[_Box], parent_indices: list[list[int]]) -> tuple[float, float]:
    """Set the position and height of each box. Return the width and height of the diagram."""

    def compute_barycenter(index: int) -> float:
        return fmean([boxes[parent].x for parent in parent_indices[index]] or [0])

    layers = _assign_layers(parent_indices)
    layer_widths = [
        sum(boxes[index].width + _HORIZONTAL_GAP for index in layer) for layer in layers
    ]
    diagram_width = max(_MIN_CONTENT_WIDTH, *layer_widths) + 2 * _MARGIN
    y = float(_HEADER_HEIGHT)
    for layer, layer_width in zip(layers, layer_widths, strict=True):
        # Ordering by the mean position of the parents reduces edge crossings.
        layer_boxes = [boxes[index] for index in sorted(layer, key=compute_barycenter)]
        layer_height = _LINE_HEIGHT * max(len(box.lines) for box in layer_boxes) + _BOX_PADDING
        spacing = (diagram_width - 2 * _MARGIN - layer_width) / (len(layer) + 1)
        x = _MARGIN + spacing
        for box in layer_boxes:
            box.x = x + (box.width + _HORIZONTAL_GAP) / 2
            box.y = y
            box.height = layer_height
            x += box.width + _HORIZONTAL_GAP + spacing
        y += layer_height + _VERTICAL_GAP
    return diagram_width, y - _VERTICAL_GAP + _MARGIN


def _create_canvas(width: float, height: float) -> Element:
    attributes = {
        "xmlns": "http://www.w3.org/2000/svg",
        "role": "img",
        "width": f"{width:.0f}",
        "height": f"{height:.0f}",
        "viewBox": f"0 0 {width:.0f} {height:.0f}",
        "font-family": "sans-serif",
        "font-size": "12",
        "fill": _TEXT_COLOR,
    }
    svg = Element("svg", attributes)
    SubElement(svg, "rect", width="100%", height="100%", fill="white")
    return svg


def _add_header(svg: Element, nodes: list[Node], concept_count: int) -> None:
    if concept_count > len(nodes):
        title = f"Concept lattice: the {len(nodes)} largest of {concept_count:,} concepts"
    else:
        title = f"Concept lattice: {concept_count} concepts"
    legend = "A box holds the rows that meet every condition in it and above it."
    if nodes[0].attack_fraction is not None:
        legend += " Red is attack, blue is benign."
    _add_text(svg, _MARGIN, _TITLE_BASELINE, title, _TITLE_STYLE)
    _add_text(svg, _MARGIN, _LEGEND_BASELINE, legend, {})


def _add_edge(svg: Element, upper: _Box, lower: _Box) -> None:
    geometry = _format_lengths(x1=upper.x, y1=upper.y + upper.height, x2=lower.x, y2=lower.y)
    SubElement(svg, "line", geometry, stroke=_EDGE_COLOR)


def _add_node(svg: Element, node: Node, box: _Box) -> None:
    group = SubElement(svg, "g", {"text-anchor": "middle"})
    tooltip = SubElement(group, "title")
    tooltip.text = _sanitize_text(" and ".join(node.intent) or "all rows")
    geometry = _format_lengths(
        x=box.x - box.width / 2, y=box.y, width=box.width, height=box.height, rx=_CORNER_RADIUS
    )
    fill = _compute_fill_color(node.attack_fraction)
    SubElement(group, "rect", geometry, fill=fill, stroke=_BORDER_COLOR)
    for line_number, line in enumerate(box.lines, 1):
        style = _ATTRIBUTE_STYLE if line_number <= len(box.attribute_lines) else {}
        _add_text(group, box.x, box.y + line_number * _LINE_HEIGHT, line, style)


def _add_text(parent: Element, x: float, y: float, text: str, style: dict[str, str]) -> None:
    element = SubElement(parent, "text", style | _format_lengths(x=x, y=y))
    element.text = _sanitize_text(text)


def _compute_fill_color(attack_fraction: float | None) -> str:
    """Interpolate from the neutral color, at 50% attacks, to the benign or the attack color."""
    imbalance = 0.0 if attack_fraction is None else 2 * attack_fraction - 1
    extreme_rgb = _ATTACK_RGB if imbalance > 0 else _BENIGN_RGB
    red, green, blue = (
        round(neutral + abs(imbalance) * (extreme - neutral))
        for neutral, extreme in zip(_NEUTRAL_RGB, extreme_rgb, strict=True)
    )
    return f"#{red:02x}{green:02x}{blue:02x}"


def _format_lengths(**lengths: float) -> dict[str, str]:
    return {name: f"{length:.1f}" for name, length in lengths.items()}


def _sanitize_text(text: str) -> str:
    return _INVALID_XML_PATTERN.sub("?", text)
