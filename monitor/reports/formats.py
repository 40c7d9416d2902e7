"""A report as files: the document first, then any pictures that it refers to."""

import io
import re
import zipfile
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2

from monitor.contracts import require
from monitor.core.blocks import Block, Chart, Facts, Heading, Table, Text, show
from monitor.core.errors import InputError
from monitor.reports.building import Report
from monitor.reports.drawing import TEMPLATES, for_xml, picture, templates

Files = dict[str, bytes]
UNDRAWN = "(This chart could not be drawn.)"


def render(report: Report, kind: str, name: str, template: str | None = None) -> Files:
    """`name` is the document's file name."""
    if kind == "docx":
        if template:
            raise InputError("Templates are for html and md reports.")
        return {name: _word(report)}
    files: Files = {name: b""}

    def markdown(block: Block) -> str:
        return _markdown(block, f"{Path(name).stem}_files", files)

    path = Path(template) if template else TEMPLATES / f"report.{kind}"
    try:
        page = templates(path.parent).get_template(path.name)
        files[name] = page.render(report=report, markdown=markdown, escape=_escape).encode()
    except jinja2.TemplateError as error:
        raise InputError(f"The template {path} failed: {type(error).__name__}: {error}") from error
    return files


def save(report: Report, path: Path, kind: str | None = None, template: Path | None = None) -> None:
    kind = kind or path.suffix.lstrip(".").lower()
    if kind not in ("html", "md", "docx"):
        raise InputError(f"Cannot infer the format from {path.name}. End it in .html, .md or .docx.")
    for name, content in render(report, kind, path.name, str(template) if template else None).items():
        (path.parent / name).parent.mkdir(parents=True, exist_ok=True)
        (path.parent / name).write_bytes(content)


def as_one_file(files: Files) -> tuple[str, bytes]:
    """Its name and content: the document, or a zip archive if it has pictures beside it."""
    name, *pictures = files
    if not pictures:
        return name, files[name]
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for path, data in files.items():
            archive.writestr(path, data)
    return f"{name}.zip", content.getvalue()


def _escape(value: Any) -> str:
    text = " ".join(show(value).split()).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"([\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|^[#+=-](?!\d))", r"\\\1", text)


def _markdown(block: Block, folder: str, files: Files) -> str:
    match block:
        case Heading(text):
            return f"### {_escape(text)}"
        case Text(text, note):
            return f"*{_escape(text)}*" if note else _escape(text)
        case Facts(facts):
            return _markdown(Table([name for name, _ in facts], [[v for _, v in facts]]), folder, files)
        case Table(columns, rows, title):
            lines = ["| " + " | ".join(map(_escape, row)) + " |" for row in (columns, *rows)]
            lines.insert(1, "|---" * len(columns) + "|")
            return (f"**{_escape(title)}**\n\n" if title else "") + "\n".join(lines)
        case Chart(title, _, caption):
            image = UNDRAWN
            if content := picture(block, "png"):
                files[path := f"{folder}/{len(files):02}.png"] = content
                image = f"![{_escape(title)}]({quote(path)})"
            return f"**{_escape(title)}**\n\n{image}" + (f"\n\n*{_escape(caption)}*" if caption else "")


def _word(report: Report) -> bytes:
    docx = require("docx", "docx")
    document = docx.Document()
    document.core_properties.title = for_xml(report.title)
    document.core_properties.author = ""
    document.core_properties.comments = ""
    document.styles["Normal"].font.name = "Calibri"
    document.styles["Normal"].font.size = docx.shared.Pt(10)
    page = document.sections[0]
    page.left_margin = page.right_margin = page.top_margin = page.bottom_margin = docx.shared.Inches(0.9)
    document.add_heading(for_xml(report.title), 0)
    document.add_paragraph(report.subtitle)
    for part in report.parts:
        document.add_heading(for_xml(part.title), 1)
        pair: list[Any] = []  # The free cell beside a half-width chart.
        for block in part.blocks:
            if isinstance(block, Chart) and block.half:
                if not pair:
                    row = document.add_table(1, 2).rows[0]
                    row._tr.get_or_add_trPr().append(docx.oxml.OxmlElement("w:cantSplit"))
                    pair = list(row.cells)
                _add_to_word(pair.pop(0), block, docx.shared.Inches(3.2))
            else:
                pair = []
                _add_to_word(document, block, docx.shared.Inches(6.7))
    document.save(content := io.BytesIO())
    return content.getvalue()


def _add_to_word(place: Any, block: Block, width: Any) -> None:
    def paragraph(text: str, bold: bool = False, italic: bool = False) -> None:
        if text:
            added = place.add_paragraph()
            run = added.add_run(for_xml(text))
            run.bold, run.italic, added.paragraph_format.keep_with_next = bold, italic, bold

    match block:
        case Heading(text):
            place.add_heading(for_xml(text), 2)
        case Text(text, note):
            paragraph(text, italic=note)
        case Facts(facts):
            _add_to_word(place, Table([name for name, _ in facts], [[v for _, v in facts]]), width)
        case Table(columns, rows, title):
            paragraph(title, bold=True)
            texts = [[for_xml(show(value)) for value in row] for row in (columns, *rows)]
            # A header can wrap, so only its longest word counts.
            needs = [
                min(max(map(len, [*header.split(), *cells, ""])), 60) + 4
                for header, *cells in zip(*texts, strict=True)
            ]
            table = place.add_table(0, len(columns), "Light List Accent 1")
            table.autofit = False
            for column, need in zip(table.columns, needs, strict=True):
                column.width = int(width * need / sum(needs))
            for row in texts:
                for cell, text in zip(table.add_row().cells, row, strict=True):
                    cell.text = text
            place.add_paragraph()
        case Chart(title, _, caption):
            paragraph(title, bold=True)
            if content := picture(block, "png"):
                place.add_paragraph().add_run().add_picture(io.BytesIO(content), width=width)
            paragraph(caption if content else UNDRAWN, italic=True)
