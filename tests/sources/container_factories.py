"""Builders for the content of archives, workbooks and Parquet files."""

import io
import tarfile
import zipfile

import xlsxwriter


def make_zip(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def make_tar(mode, **members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(f"./week/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def make_parquet(rows):
    buffer = io.BytesIO()
    rows.write_parquet(buffer)
    return buffer.getvalue()


def make_workbook(**sheets):
    """Return a workbook in which each sheet has a title and a margin around its rows."""
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            sheet.write("B1", "Flows of March")
            rows.write_excel(workbook, sheet, position="B3")
    return buffer.getvalue()
