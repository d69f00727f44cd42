"""A table as an Excel workbook. Text is always written as text, never as a formula or a link."""

import io

from recallboard_store.errors import InputError
from recallboard_store.export.sheet import Sheet, cell_text, is_number

_EXCEL_ROWS = 1_048_576
_EXCEL_CELL_CHARACTERS = 32_767
_WIDEST_COLUMN = 60


def xlsx(sheet: Sheet) -> bytes:
    import xlsxwriter

    if len(sheet.rows) >= _EXCEL_ROWS:
        raise InputError(
            f"The table has {len(sheet.rows):,} rows, more than Excel holds. "
            "Export it as CSV or Parquet."
        )
    output = io.BytesIO()
    with xlsxwriter.Workbook(output, {"in_memory": True}) as book:
        bold = book.add_format({"bold": True})
        table = book.add_worksheet("Table")
        cut = 0
        for column, name in enumerate(sheet.header):
            table.write_string(0, column, name, bold)
            width = len(name)
            for row, cell in enumerate(sheet.column(column), 1):
                if is_number(cell):
                    table.write_number(row, column, cell)
                elif isinstance(cell, bool):
                    table.write_boolean(row, column, cell)
                elif text := cell_text(cell):
                    table.write_string(row, column, text[:_EXCEL_CELL_CHARACTERS])
                    cut += len(text) > _EXCEL_CELL_CHARACTERS
                    width = max(width, len(text))
            table.set_column(column, column, min(max(width, 8) + 3, _WIDEST_COLUMN))
        if sheet.header:
            table.freeze_panes(1, 0)
            table.autofilter(0, 0, len(sheet.rows), len(sheet.header) - 1)
        caveats = list(sheet.caveats)
        if cut:
            caveats.append(f"Cells cut to Excel's {_EXCEL_CELL_CHARACTERS:,} characters: {cut:,}.")
        if caveats:
            notes = book.add_worksheet("Caveats")
            notes.set_column(0, 0, 120, book.add_format({"text_wrap": True}))
            notes.write_string(0, 0, sheet.title or "Caveats", bold)
            for row, caveat in enumerate(caveats, 1):
                notes.write_string(row, 0, caveat)
    return output.getvalue()
