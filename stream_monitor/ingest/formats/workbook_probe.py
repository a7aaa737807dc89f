"""Print the size of each sheet of the workbook on standard input, under a limit on memory.

The workbook library allocates a sheet's whole used range at once, and aborts the process if it
cannot. So this file runs as a script, in its own process, and imports nothing from the package.

Arguments: the memory limit in bytes, and optionally the name of the only sheet to measure. For each
sheet it prints a JSON line with the name and then, if the sheet could be loaded, one with the size.
"""

import json
import sys
from contextlib import suppress


def print_sheet_sizes(memory_limit: int, selected_sheets: list[str]) -> None:
    import fastexcel

    with suppress(ImportError, ValueError):  # Windows has no limits; a lower one may be set already
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_DATA, (memory_limit, memory_limit))
    with suppress(fastexcel.FastExcelError):  # the caller gets the same error, and reports it
        workbook = fastexcel.read_excel(sys.stdin.buffer.read())
        for name in selected_sheets or workbook.sheet_names:
            print(json.dumps({"sheet": name}), flush=True)
            sheet = workbook.load_sheet(name, header_row=None, skip_rows=0, n_rows=0)
            size = {"sheet": name, "rows": sheet.total_height, "columns": sheet.width}
            print(json.dumps(size), flush=True)


if __name__ == "__main__":
    print_sheet_sizes(int(sys.argv[1]), sys.argv[2:])
