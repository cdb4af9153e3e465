"""XML that is read, edited and written back with all that we do not know left as it was."""

from xml.etree.ElementTree import Element, TreeBuilder, tostring
from xml.parsers import expat


def parse(xml: str) -> Element:
    # Without namespace processing, so that other programs' prefixes stay where they are.
    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler = builder.start
    parser.EndElementHandler = builder.end
    parser.CharacterDataHandler = builder.data
    parser.Parse(xml, True)
    return builder.close()


def render(root: Element) -> str:
    return tostring(root, encoding="unicode")


def element(tag: str, /, *content: Element | str | int | None, **attributes: str | int | None) -> Element:
    made = Element(tag, {name: str(value) for name, value in attributes.items() if value is not None})
    for item in content:
        if isinstance(item, Element):
            made.append(item)
        elif item is not None:
            made.text = str(item)
    return made


def attribute(parent: Element, path: str, name: str) -> str | None:
    found = parent.find(path)
    return None if found is None else found.get(name)


def child(parent: Element, tag: str) -> Element:
    """Made if it is missing."""
    found = parent.find(tag)
    if found is None:
        parent.append(found := Element(tag))
    return found


def drop(parent: Element, *paths: str) -> None:
    for path in paths:
        for found in parent.findall(path):
            parent.remove(found)
